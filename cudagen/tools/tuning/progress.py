"""One line on stderr that is drawn again and again, in a terminal or a notebook."""

import sys
from typing import Self

from ...generator.report import SILENT, Report

_WIDTH = 30


class Progress(Report):
    def __init__(self, display_name: str) -> None:
        super().__init__(SILENT)
        self._display_name, self._drawn = display_name, ""
        self._is_seen = "ipykernel" in sys.modules or (
            sys.stderr and sys.stderr.isatty()
        )

    def compiled(self, name: str) -> None:
        super().compiled(name)
        self.advance("building", self._done, self._total)

    def advance(self, doing: str, done: int, total: int) -> None:
        bar = ("#" * (_WIDTH * done // total)).ljust(_WIDTH, "-")
        self._draw(f"{self._display_name}: {doing:8} [{bar}] {done}/{total}")

    def _draw(self, line: str) -> None:
        if self._is_seen:
            print(line.ljust(len(self._drawn)), end="\r", file=sys.stderr, flush=True)
            self._drawn = line

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._draw("")
