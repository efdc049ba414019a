"""How the generator speaks to whoever runs it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

DETAIL, NOTE, WARNING, ERROR, SILENT = range(5)


class Report:
    """Plain lines on stderr."""

    def __init__(self, least: int = NOTE) -> None:
        self.least = least

    def say(self, level: int, text: str) -> None:
        if level >= self.least:
            self.show(text)

    def show(self, text: str) -> None:
        print(text, file=sys.stderr)

    def warn(self, text: str) -> None:
        self.say(WARNING, f"cudagen: warning: {text}")

    def error(self, text: str) -> None:
        self.say(ERROR, f"cudagen: error: {text}")

    @contextmanager
    def compiling(self, total: int) -> Iterator[None]:
        self._total, self._done = total, 0
        yield

    def compiled(self, name: str) -> None:
        self._done += 1
        self.say(NOTE, f"[{self._done}/{self._total}] {name}")


def shown(path: Path) -> str:
    """A path as someone in the working folder would type it, with forward slashes."""
    with suppress(FileNotFoundError):  # A checkout may delete the working folder.
        if path.is_relative_to(Path.cwd()):
            return os.path.relpath(path).replace(os.sep, "/")
    return path.as_posix()


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


# MERGED: The two ways in which a run fails.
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
