"""Collects what is wrong with a module's contracts, so that one run shows it all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ..model.module import Position
from ..reporting.errors import SOURCE_ROOT, BuildError
from ..reporting.report import shown

_MOST_SHOWN = 200


class MistakeError(Exception):
    """What is wrong with a line, and its cure."""


class Line(NamedTuple):
    position: Position
    text: str


class Mistakes:
    def __init__(self, reworded: Callable[[str], str] = str) -> None:
        """Problems are told in CUDA's words, unless `reworded` has a language's own."""
        self._reworded = reworded
        self.count = 0  # Each member of a family repeats them.
        self._errors: set[tuple[Line, str]] = set()
        self._warnings: set[tuple[Line, str]] = set()

    def add(self, line: Line, problem: str) -> None:
        """`problem` ends with its cure."""
        self.count += 1
        self._errors.add((line, f"error: {self._reworded(problem)}"))

    def warn(self, line: Line, problem: str) -> None:
        """Of what is allowed, but most likely not meant."""
        self._warnings.add((line, f"warning: {self._reworded(problem)}"))

    @contextmanager
    def on(self, line: Line) -> Iterator[None]:
        try:
            yield
        except MistakeError as error:
            self.add(line, str(error))

    def warnings(self) -> list[str]:
        return [_diagnostic(*each) for each in sorted(self._warnings)]

    def raise_any(self) -> None:
        """With the warnings, since one may explain an error."""
        if self._errors:
            found = sorted(self._errors | self._warnings)
            raise BuildError("\n".join(_diagnostic(*each) for each in found))


def _diagnostic(line: Line, message: str) -> str:
    file, number = line.position
    if Path(file).is_absolute():
        file = shown(Path(file))
    elif not file.startswith("{"):
        file = SOURCE_ROOT + file
    text = line.text.strip()
    if len(text) > _MOST_SHOWN:
        text = text[:_MOST_SHOWN] + "..."
    return f"{file}:{number}: {message}\n    {text}"
