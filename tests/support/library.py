"""Lets the library's numeric tests run on a GPU or, at smaller sizes, in the emulator."""

import pytest

from cudagen.generator.project.targets import installed_gpus

HAS_GPU = bool(installed_gpus())
DEVICE = "cuda" if HAS_GPU else "cpu"

# The marks of a test that runs either way.
gpu_or_emulator = [pytest.mark.gpu] if HAS_GPU else []
emulator_only = pytest.mark.skipif(HAS_GPU, reason="the full sizes cover this on a GPU")


def sized(full, emulated):
    """Return the size, or the list of cases, that suits this machine."""
    return full if HAS_GPU else emulated
