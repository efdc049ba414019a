"""Checks every candidate's results, and times the correct ones against each other."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from statistics import median, quantiles

from ...runtime.errors import CudaError
from ..sandbox.calls import CopiedCall
from ..sandbox.process import fault_in
from .bench import BASELINE, Bench
from .report import IS_WRONG, Progress

_WARM_UP_SECONDS = 0.1  # for the GPU's clocks to rise
_FEWEST_ROUNDS, _MOST_ROUNDS = 7, 30
_ENOUGH_SECONDS = 1.0  # the total time of timed launches that ends a race
_LEAST_MARGIN = 0.03  # A candidate this close to the leader always stays in the race.
_LEAST_NOISE = 0.02  # A smaller gain over the baseline never counts.

# What a failed launch raises.
FAILURES = CudaError, TimeoutError, TypeError, ValueError, OverflowError


class Race:
    """The state of a race between candidates, which are known by their numbers."""

    def __init__(self, bench: Bench, count: int, progress: Progress) -> None:
        self._bench, self._progress = bench, progress
        self.samples: dict[int, list[float]] = {number: [] for number in range(count)}
        # Failed candidates have no entry in `samples`.
        self.failures: dict[int, str] = {}
        self._finalists: list[int] = []

    def check(self) -> None:
        """Run each candidate once, which also warms it up, and drop those that fail."""
        for number, problem in self._problems(list(self.samples)).items():
            self._drop(number, problem)

    def check_also(self, calls: Iterable[CopiedCall], trusted: int) -> bool:
        """Drop the candidates that differ from `trusted` on every one of these calls.

        One mismatch is not enough: rounding may spoil a long sum for one distribution
        of values, but hardly for all. A call that the trusted candidate fails is
        skipped. Return whether any call was not skipped.
        """
        suspects = [number for number in self.samples if number != trusted]
        problems: dict[int, str] | None = None
        for call in calls:
            with suppress(*FAILURES):
                self._bench.use(call, trusted)
                if not self._bench.check(trusted):
                    problems = self._problems(suspects, trusted)
                    if not (suspects := list(problems)):
                        break
        for number, problem in (problems or {}).items():
            self._drop(number, f"{problem}, on generated inputs of the same sizes")
        return problems is not None

    def _problems(
        self, numbers: list[int], correct: int | None = None
    ) -> dict[int, str]:
        """Check some candidates, and return the problem of each that has one.

        A faulty candidate may overwrite the inputs, and so make later ones look wrong.
        After a wrong result, therefore:

        1. Check the first correct candidate again.
        2. If that is now wrong too, retry the suspect on fresh copies.
        """
        problems = {}
        for done, number in enumerate(numbers):
            self._progress.advance("checking", done, len(numbers))
            problem = self._problem(number)
            is_wrong = problem and problem.startswith(IS_WRONG)
            if is_wrong and correct is not None and self._problem(correct):
                self._bench.discard_worker()
                problem = self._problem(number)
            if problem:
                problems[number] = problem
            elif correct is None:
                correct = number
        return problems

    def _problem(self, number: int) -> str | None:
        self._bench.prepare()
        try:
            problem = self._bench.check(number)
        except FAILURES as error:
            return describe_failure(error)
        return problem and f"{IS_WRONG}: {problem}"

    def run_until(self, problem_of: Callable[[int], str | None]) -> None:
        """Time the candidates, until the leader is the baseline or passes a check.

        `problem_of` checks only the leader. If the leader is dropped, the race is run
        again, since others may have been retired early for being slower than it.
        """
        while True:
            self.run()
            count = len(self.samples)
            while (leader := self.winner()) not in (None, BASELINE):
                assert leader is not None
                if not (problem := problem_of(leader)):
                    break
                self._drop(leader, problem)
            if len(self.samples) == count:
                return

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
            self._time(next(iter(self.samples)))

        self.samples = {number: [] for number in self.samples}
        self._finalists, measured = list(self.samples), 0.0
        for round_ in range(1, _MOST_ROUNDS + 1):
            self._progress.advance("timing", round_, _MOST_ROUNDS)
            for number in self._finalists if round_ % 2 else self._finalists[::-1]:
                seconds = self._time(number)
                if seconds is not None:
                    self.samples[number].append(seconds)
                    measured += seconds
            self._retire_slow(margin=max(1 / round_**2, _LEAST_MARGIN))
            if round_ >= _FEWEST_ROUNDS and measured > _ENOUGH_SECONDS:
                break

    def fastest(self) -> int | None:
        """Return the candidate with the lowest median, or None if all have failed.

        Candidates that ran every round are preferred, as the rest have too few samples.
        """
        is_intact = self._finalists and self.samples.keys() >= set(self._finalists)
        running = self._finalists if is_intact else self.samples
        return min(running, key=lambda n: median(self.samples[n]), default=None)

    def winner(self) -> int | None:
        """Return the fastest candidate, or the baseline if that is nearly as fast."""
        best = self.fastest()
        return BASELINE if best and self.is_within_noise(best) else best

    def is_within_noise(self, number: int) -> bool:
        """Return whether a candidate's gain over the baseline could be chance.

        A real gain exceeds both 2% and the interquartile range of either's times.
        """
        if BASELINE not in self.samples:
            return False
        own, baseline = self.samples[number], self.samples[BASELINE]
        spreads = [
            q[2] - q[0]
            for each in (own, baseline)
            if each[1:] and (q := quantiles(each))
        ]
        noise = max([_LEAST_NOISE * median(baseline), *spreads])
        return median(baseline) - median(own) <= noise

    def _retire_slow(self, margin: float) -> None:
        running = {n: self.samples[n] for n in self._finalists if n in self.samples}
        limit = min(map(median, running.values()), default=0) * (1 + margin)
        self._finalists = [
            number
            for number, times in running.items()
            if number == BASELINE or min(times) <= limit
        ]

    def _time(self, number: int) -> float | None:
        """Time one launch. If it fails, drop the candidate and return None."""
        self._bench.prepare()
        try:
            return self._bench.time(number)
        except FAILURES as error:
            self._drop(number, describe_failure(error))
            return None

    def _drop(self, number: int, reason: str) -> None:
        del self.samples[number]
        self.failures[number] = reason


def describe_failure(error: Exception) -> str:
    """Say in one line how a candidate failed: it hangs, faults or does not launch."""
    text = str(error).partition("\n")[0]
    if isinstance(error, TimeoutError):
        return f"hangs: {text}"
    if fault := fault_in(error):
        return f"faults: {fault}"
    if not isinstance(error, CudaError):  # A refusal starts with the kernel's name.
        text = text.partition(": ")[2]
    return f"does not launch: {text}"
