"""The generator's errors, and the messages that it prints while it runs."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

DETAIL, NOTE, WARNING, ERROR, SILENT = range(5)

# Diagnostics are cached and shown again in other checkouts, so they hold this marker in
# place of the source root.
SOURCE_ROOT = "{source}/"


class UsageError(Exception):
    """The command, settings or toolchain are wrong. The exit status is 2."""


class BuildError(Exception):
    """A source did not build. The exit status is 1."""


def message_of(error: Exception) -> str:
    """Return an error's message, with the file's name first for an `OSError`."""
    if isinstance(error, OSError) and error.filename:
        return f"{str(error.filename).replace(os.sep, '/')}: {error.strerror}"
    return str(error)


class Report:
    """Prints messages to stderr. Subclasses override `show` to send them elsewhere.

    Args:
        least: The lowest level that is shown, from `DETAIL` to `SILENT`.
    """

    def __init__(self, least: int = NOTE) -> None:
        self.least = least

    def say(self, level: int, text: str) -> None:
        """Show a message, unless its level is below `least`."""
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
        """Track the progress of `total` compiles for the duration of the block."""
        self._total, self._done = total, 0
        yield

    def compiled(self, name: str) -> None:
        """Report that the module `name` has finished compiling."""
        self._done += 1
        self.say(NOTE, f"[{self._done}/{self._total}] {name}")


def shown(path: Path) -> str:
    """Format a path for a message: relative if it is under the working folder."""
    with suppress(FileNotFoundError):  # git may have deleted the working folder.
        if path.is_relative_to(Path.cwd()):
            return os.path.relpath(path).replace(os.sep, "/")
    return path.as_posix()


def counted(number: int, noun: str) -> str:
    """Return a count with its noun, as in "1 file" or "2 files"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"
