"""Tests for a Windows Python, and one file for Linux beside Wine. See with_wine.sh."""

import os
import sys
import tempfile
from pathlib import Path

import pytest

ACROSS = "test_across_systems.py"


def pytest_ignore_collect(collection_path):
    if collection_path.name == ACROSS:
        return sys.platform == "win32" or "CUDAGEN_TEST_WINE" not in os.environ or None
    return sys.platform != "win32" or None


@pytest.fixture
def other_drive():
    """A folder on another drive than `tmp_path`."""
    if not (drive := os.environ.get("CUDAGEN_TEST_DRIVE")):
        pytest.skip("CUDAGEN_TEST_DRIVE names no second drive")
    with tempfile.TemporaryDirectory(dir=f"{drive}/") as folder:
        yield Path(folder)
