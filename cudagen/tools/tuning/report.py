"""What `tune` returns."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from ...generator.report import shown
from .space import Values

NOT_ALLOWED = "is not allowed"
_MOST_ROWS = 10  # of each kind


class Outcome(NamedTuple):
    values: Values
    seconds: float | None  # the median, if it was timed
    problem: str | None  # why it was not


class TuningReport(NamedTuple):
    display_name: str
    best: Values
    default: Values
    candidates: Sequence[Outcome]  # the fastest first, and then those with a problem
    verdict: str
    path: Path | None  # of the tuned file

    def __repr__(self) -> str:
        names = list(self.default)
        rows = [([*names, "us"], ""), *self._rows(names)]
        columns = zip(*(cells for cells, _ in rows if cells), strict=True)
        widths = [max(map(len, column)) + 2 for column in columns]
        lines = (
            f"{''.join(map(str.rjust, cells, widths))}  {note}".rstrip()
            for cells, note in rows
        )
        where = [f"Recorded in {shown(self.path)}."] if self.path else []
        return "\n".join([self.display_name, *lines, " ".join([self.verdict, *where])])

    def _rows(self, names: list[str]) -> Iterator[tuple[list[str], str]]:
        for kind, group in groupby(self.candidates, kind_of):
            if kind == NOT_ALLOWED:
                counts = Counter(str(each.problem).partition(": ")[2] for each in group)
                yield from (
                    ([], f"{n} ruled out, as {why}") for why, n in counts.items()
                )
                continue
            hidden = 0
            for place, (values, seconds, problem) in enumerate(group):
                marks = ["best"] * (values == self.best)
                marks += ["default"] * (values == self.default)
                if place >= _MOST_ROWS and not marks:
                    hidden += 1
                    continue
                time = "" if seconds is None else f"{seconds * 1e6:.1f}"
                cells = [*(str(values[name]) for name in names), time]
                yield cells, ", ".join(filter(None, [*marks, problem]))
            if hidden:
                yield [], f"and {hidden} more in .candidates ({kind or 'slower'})"


def kind_of(outcome: Outcome) -> str:
    return (outcome.problem or "").partition(":")[0]
