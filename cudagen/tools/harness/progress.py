"""One line on a terminal that tells how far a long job has come."""

import shutil
import sys
import time
from typing import Self

_SECONDS_BEFORE_SHOWING = 1.0


class Progress:
    """A progress line. It stays hidden for a quick job, and in a file or a pipe."""

    def __init__(self, title: str) -> None:
        self._title, self._shown = title, ""
        self._due = time.monotonic() + _SECONDS_BEFORE_SHOWING

    def __enter__(self) -> Self:
        return self

    def show(self, text: str) -> None:
        if time.monotonic() >= self._due and sys.stderr and sys.stderr.isatty():
            line = f"{self._title} {text}"[: shutil.get_terminal_size().columns - 1]
            print(f"\r{line:{len(self._shown)}}", end="", file=sys.stderr, flush=True)
            self._shown = line

    def clear(self) -> None:
        """Erase the line, so that other output can be printed."""
        if self._shown:
            print(f"\r{'':{len(self._shown)}}\r", end="", file=sys.stderr, flush=True)
            self._shown = ""

    def __exit__(self, *_: object) -> None:
        self.clear()
