"""Checks every candidate, and times those that are right in turns."""

import re
import time
from collections.abc import Callable
from statistics import median, quantiles
from typing import TypeVar

from ...runtime.errors import CudaError
from .bench.bench import Bench
from .progress import Progress

UNTUNED = 0

_WARM_UP_SECONDS = 0.1  # for the GPU's clocks to rise
_FEWEST_ROUNDS, _MOST_ROUNDS, _ENOUGH_SECONDS = 7, 30, 1.0
_LEAST_NOISE = 0.02

_Result = TypeVar("_Result")


class Race:
    def __init__(self, bench: Bench, count: int, progress: Progress) -> None:
        self._bench, self._progress = bench, progress
        self.samples: dict[int, list[float]] = {n: [] for n in range(count)}
        self.dropped: dict[int, str] = {}  # and why

    def _attempt(self, work: Callable[[int], _Result], number: int) -> _Result | None:
        self._bench.prepare()
        try:
            return work(number)
        except (CudaError, TimeoutError, TypeError, ValueError, OverflowError) as error:
            self._drop(number, why_it_failed(error))
            return None

    def _drop(self, number: int, why: str) -> None:
        del self.samples[number]
        self.dropped[number] = why

    def check(self) -> None:
        """That launch is also each one's warm-up."""
        witness = None
        for done, number in enumerate(numbers := list(self.samples)):
            self._progress.advance("checking", done, len(numbers))
            wrong = self._attempt(self._bench.check, number)
            # An earlier one may have written over the inputs.
            if wrong and witness is not None and not self._is_right(witness):
                self._bench.discard()
                wrong = self._attempt(self._bench.check, number)
            if wrong:
                self._drop(number, f"is wrong: {wrong}")
            elif witness is None and number in self.samples:
                witness = number

    def _is_right(self, number: int) -> bool:
        try:
            return not self._bench.check(number)
        except (CudaError, TimeoutError):
            return False

    def run(self) -> None:
        """After each round, those that are too far behind to catch up leave."""
        start = time.perf_counter()
        while self.samples and time.perf_counter() < start + _WARM_UP_SECONDS:
            self._attempt(self._bench.time, next(iter(self.samples)))
        self.finalists, spent = list(self.samples), 0.0
        for round_ in range(1, _MOST_ROUNDS + 1):
            self._progress.advance("timing", round_, _MOST_ROUNDS)
            for number in self.finalists[:: 1 if round_ % 2 else -1]:
                if (seconds := self._attempt(self._bench.time, number)) is not None:
                    self.samples[number].append(seconds)
                    spent += seconds
            running = {n: self.samples[n] for n in self.finalists if n in self.samples}
            lead = min(map(median, running.values()), default=0)
            limit = lead * (1 + max(1 / round_**2, 0.03))
            self.finalists = [
                n for n in running if n == UNTUNED or min(running[n]) <= limit
            ]
            if round_ >= _FEWEST_ROUNDS and spent > _ENOUGH_SECONDS:
                break

    def fastest(self) -> int | None:
        """The finalists have the most samples, and so come first."""
        among = self.finalists or self.samples
        return min(among, key=lambda n: median(self.samples[n]), default=None)

    def is_within_noise(self, number: int) -> bool:
        """Of the untuned one: by the wider of their interquartile ranges, or 2%."""
        if UNTUNED not in self.samples:
            return False
        own, untuned = self.samples[number], self.samples[UNTUNED]
        ranges = (high - low for low, _, high in map(quantiles, (own, untuned)))
        noise = max(_LEAST_NOISE * median(untuned), *ranges)
        return median(untuned) - median(own) <= noise


def why_it_failed(error: Exception) -> str:
    text = str(error).partition("\n")[0]
    if isinstance(error, TimeoutError):
        return f"hangs: {text}"
    if fault := re.match(r"running it failed with (\w+)", text):
        return f"faults: {fault[1]}"
    without_display_name = (
        text if isinstance(error, CudaError) else text.partition(": ")[2]
    )
    return f"does not launch: {without_display_name}"
