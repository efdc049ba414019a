"""Checks every candidate's results, and times the correct ones against each other."""

import re
import time
from collections.abc import Callable
from statistics import median, quantiles
from typing import TypeVar

from ...runtime.errors import CudaError
from .bench import Bench
from .report import Progress
from .worker import BASELINE

_WARM_UP_SECONDS = 0.1  # for the GPU's clocks to rise
_FEWEST_ROUNDS, _MOST_ROUNDS = 7, 30
_ENOUGH_SECONDS = 1.0  # of timed launches in all
_LEAST_MARGIN = 0.03  # A candidate this close to the leader always stays in the race.
_LEAST_NOISE = 0.02  # A smaller gain over the baseline never counts.

_Result = TypeVar("_Result")


class Race:
    """The state of a race between candidates, which are known by their numbers."""

    def __init__(self, bench: Bench, count: int, progress: Progress) -> None:
        self._bench, self._progress = bench, progress
        self.samples: dict[int, list[float]] = {number: [] for number in range(count)}
        self.failures: dict[int, str] = {}  # These have no entry in `samples`.
        self._finalists: list[int] = []

    def check(self) -> None:
        """Run each candidate once, which also warms it up, and drop those that fail.

        A faulty candidate may overwrite the inputs, and so make later ones look wrong.
        After a wrong result, therefore:

        1. Check the first correct candidate again.
        2. If that is now wrong too, retry the suspect on fresh copies.
        """
        numbers, first_correct = list(self.samples), None
        for done, number in enumerate(numbers):
            self._progress.advance("checking", done, len(numbers))
            problem = self._attempt(self._bench.check, number)
            if problem and first_correct is not None and self._fails(first_correct):
                self._bench.discard_worker()
                problem = self._attempt(self._bench.check, number)
            if problem:
                self._drop(number, f"is wrong: {problem}")
            elif first_correct is None and number in self.samples:
                first_correct = number

    def run(self) -> None:
        """Time the candidates in rounds.

        1. Warm the GPU up.
        2. In each round, launch every remaining candidate once. The order alternates,
           so that a drifting clock favours none.
        3. After round r, retire each candidate whose best time is more than 1/r² over
           the leader's median. The baseline stays, as the winner is compared with it.
        4. Stop once there are enough rounds and enough measured time.
        """
        warm_at = time.perf_counter() + _WARM_UP_SECONDS
        while self.samples and time.perf_counter() < warm_at:
            self._attempt(self._bench.time, next(iter(self.samples)))

        self._finalists, measured = list(self.samples), 0.0
        for round_ in range(1, _MOST_ROUNDS + 1):
            self._progress.advance("timing", round_, _MOST_ROUNDS)
            for number in self._finalists if round_ % 2 else self._finalists[::-1]:
                seconds = self._attempt(self._bench.time, number)
                if seconds is not None:
                    self.samples[number].append(seconds)
                    measured += seconds
            self._retire_slow(margin=max(1 / round_**2, _LEAST_MARGIN))
            if round_ >= _FEWEST_ROUNDS and measured > _ENOUGH_SECONDS:
                break

    def fastest(self) -> int | None:
        """Return the candidate with the lowest median, or None if all have failed.

        Finalists are preferred, since a retired candidate has too few samples.
        """
        numbers = self._finalists or self.samples
        return min(numbers, key=lambda n: median(self.samples[n]), default=None)

    def is_within_noise(self, number: int) -> bool:
        """Return whether a candidate's gain over the baseline could be chance.

        A real gain exceeds both 2% and the interquartile range of either's times.
        """
        if BASELINE not in self.samples:
            return False
        own, baseline = self.samples[number], self.samples[BASELINE]
        spreads = [high - low for low, _, high in map(quantiles, (own, baseline))]
        noise = max(_LEAST_NOISE * median(baseline), *spreads)
        return median(baseline) - median(own) <= noise

    def _retire_slow(self, margin: float) -> None:
        running = {n: self.samples[n] for n in self._finalists if n in self.samples}
        limit = min(map(median, running.values()), default=0) * (1 + margin)
        self._finalists = [
            number
            for number, times in running.items()
            if number == BASELINE or min(times) <= limit
        ]

    def _attempt(self, step: Callable[[int], _Result], number: int) -> _Result | None:
        """Run one step for a candidate. If it raises, drop that and return None."""
        self._bench.prepare()
        try:
            return step(number)
        except (CudaError, TimeoutError, TypeError, ValueError, OverflowError) as error:
            self._drop(number, describe_failure(error))
            return None

    def _drop(self, number: int, reason: str) -> None:
        del self.samples[number]
        self.failures[number] = reason

    def _fails(self, number: int) -> bool:
        try:
            return bool(self._bench.check(number))
        except (CudaError, TimeoutError):
            return True


def describe_failure(error: Exception) -> str:
    """Say in one line how a candidate failed: it hangs, faults or does not launch."""
    text = str(error).partition("\n")[0]
    if isinstance(error, TimeoutError):
        return f"hangs: {text}"
    if fault := re.match(r"running it failed with (\w+)", text):
        return f"faults: {fault[1]}"
    if not isinstance(
        error, CudaError
    ):  # A failed check starts with the kernel's name.
        text = text.partition(": ")[2]
    return f"does not launch: {text}"
