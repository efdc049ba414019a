"""What tuning shows its user: a progress bar while it runs, and a report at the end."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, Self

from ...generator.report import SILENT, Report, shown
from ...runtime.schema.contracts import Value

Values = dict[str, Value]  # one value for each name of a `@tune` line

NOT_ALLOWED = "is not allowed"  # the problem of values that `@require` rules out
IS_WRONG = "is wrong"

_MOST_ROWS = 10  # for each kind of problem
_BAR_WIDTH = 30

_Row = tuple[list[str], str]  # the cells of a table's row, and a note after them


class Outcome(NamedTuple):
    """How one combination of tuned values fared.

    Attributes:
        values: The value of each name in the `@tune` line.
        seconds: The median time of a launch, or None if there is a `problem`.
        problem: Why it was not timed, or None. It starts with `does not compile`,
            `does not launch`, `faults`, `hangs`, `is not allowed` or `is wrong`.

    Example:
        ```python
        for values, seconds, problem in cudagen.tune(ops.square, x).candidates:
            print(values, problem or f"{seconds * 1e6:.1f} us")
        ```
    """

    values: Values
    seconds: float | None
    problem: str | None


class TuningReport(NamedTuple):
    """The results of `cudagen.tune`. It prints as a table.

    Attributes:
        title: The function, the GPU and the sizes of the call.
        best: The values that were recorded. They are the default ones, unless a
            candidate beat those by more than the noise.
        default: The values that an untuned call uses.
        candidates: Every combination's `Outcome`: the fastest first, and those with a
            problem last.
        verdict: One sentence that compares the best with the default.
        path: The tuned file, which you should commit.
        others: The reports of later steps, or with `backward=True` of later kernels.

    Example:
        ```python
        report = cudagen.tune(ops.square, x)
        print(report)
        assert ops.square.explain(x).block[0] == report.best["BLOCK"]
        ```
    """

    title: str
    best: Values
    default: Values
    candidates: Sequence[Outcome]
    verdict: str
    path: Path | None
    others: Sequence["TuningReport"] = ()

    def __repr__(self) -> str:
        rows: list[_Row] = [([*self.default, "us"], "")]
        for kind, outcomes in groupby(self.candidates, kind_of_problem):
            if kind == NOT_ALLOWED:
                rows += _ruled_out_rows(outcomes)
            else:
                rows += self._rows(outcomes, kind or "slower")
        columns = zip(*(cells for cells, _ in rows if cells), strict=True)
        widths = [max(map(len, column)) + 2 for column in columns]
        table = [
            f"{''.join(map(str.rjust, cells, widths))}  {note}".rstrip()
            for cells, note in rows
        ]
        recorded = f" Recorded in {shown(self.path)}." if self.path else ""
        return "\n".join(
            [self.title, *table, self.verdict + recorded, *map(repr, self.others)]
        )

    def _rows(self, outcomes: Iterable[Outcome], kind: str) -> Iterator[_Row]:
        """Yield the first few outcomes of one kind, and the best and default ones."""
        special = {"best": self.best, "default": self.default}
        hidden = 0
        for place, (values, seconds, problem) in enumerate(outcomes):
            notes = [label for label in special if values == special[label]]
            if place >= _MOST_ROWS and not notes:
                hidden += 1
                continue
            if problem:
                notes.append(problem)
            time = "" if seconds is None else f"{seconds * 1e6:.1f}"
            yield [*(str(values[n]) for n in self.default), time], ", ".join(notes)
        if hidden:
            yield [], f"and {hidden} more in .candidates ({kind})"


def kind_of_problem(outcome: Outcome) -> str:
    """Return the start of an outcome's problem, such as "hangs", or else ""."""
    return (outcome.problem or "").partition(":")[0]


def _ruled_out_rows(outcomes: Iterable[Outcome]) -> Iterator[_Row]:
    reasons = Counter(str(each.problem).partition(": ")[2] for each in outcomes)
    for reason, count in reasons.items():
        yield [], f"{count} ruled out, as {reason}"


class Progress(Report):
    """A progress bar on stderr, which only a terminal or a notebook gets."""

    def __init__(self, display_name: str) -> None:
        super().__init__(SILENT)
        self._display_name, self._line = display_name, ""
        is_terminal = sys.stderr and sys.stderr.isatty()
        self._is_visible = is_terminal or "ipykernel" in sys.modules

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._draw("")

    def compiled(self, name: str) -> None:
        super().compiled(name)
        self.advance("building", self._done, self._total)

    def advance(self, phase: str, done: int, total: int) -> None:
        """Show how far a phase of tuning has come."""
        bar = ("#" * (_BAR_WIDTH * done // total)).ljust(_BAR_WIDTH, "-")
        self._draw(f"{self._display_name}: {phase:8} [{bar}] {done}/{total}")

    def _draw(self, line: str) -> None:
        if self._is_visible:
            print(line.ljust(len(self._line)), end="\r", file=sys.stderr, flush=True)
            self._line = line
