"""The two ways in which a run fails."""

import os

# Stands for the source root in a diagnostic, which other checkouts may replay.
SOURCE_ROOT = "{source}/"


class UsageError(Exception):
    """Wrong usage, settings or toolchain. The exit status is 2."""


class BuildError(Exception):
    """A source did not build. The exit status is 1."""


def message_of(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{str(error.filename).replace(os.sep, '/')}: {error.strerror}"
    return str(error)
