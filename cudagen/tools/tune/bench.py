"""Checks and times candidates, by their numbers, on one call at a time."""

from ..compile.artifact import Artifact
from ..sandbox.calls import CopiedCall
from ..sandbox.probing import Judge
from ..sandbox.process import Sandbox

BASELINE = 0  # the number of the candidate that has the default values

# By default, a candidate has hung if it takes this many times as long as the baseline.
_TIMEOUT_FACTOR = 50
_LEAST_TIMEOUT_SECONDS = 5.0


class Bench:
    """The call that is on the GPU, in a sandbox whose worker is a `TuningWorker`."""

    def __init__(self, sandbox: Sandbox, judge: Judge, kernels: Artifact) -> None:
        """Make a bench. `kernels` is the compiled source of `comparison.py`."""
        self._sandbox, self._judge, self._kernels = sandbox, judge, kernels

    def use(self, call: CopiedCall, trusted: int = BASELINE) -> None:
        """Switch to a call, taking the results of candidate `trusted` as correct."""
        self._call, self._trusted = call, trusted
        self._staged_in: int | None = None  # the worker generation that holds the call
        self.prepare()

    def prepare(self) -> None:
        """Upload the call again if the worker died. Do so before `check` and `time`.

        It is a separate step so that its errors are not blamed on the next candidate.
        """
        sandbox, judge = self._sandbox, self._judge
        sandbox.revive()
        if self._staged_in == sandbox.generation:
            return
        sandbox.call("stage", self._call, judge.rtol, judge.atol)
        seconds, self._variables = sandbox.run("expect", self._trusted, self._kernels)
        self._staged_in = sandbox.generation
        if sandbox.timeout is None:
            sandbox.timeout = max(_TIMEOUT_FACTOR * seconds, _LEAST_TIMEOUT_SECONDS)

    @property
    def written_variables(self) -> list[str]:
        """The variables that the trusted candidate changes."""
        return list(self._variables)

    def discard_worker(self) -> None:
        """Have `prepare` start a new worker, with fresh copies of the arguments."""
        self._sandbox.discard_worker()

    def check(self, number: int) -> str | None:
        """Run a candidate, and say what is wrong with its results, if anything."""
        problem, variables = self._sandbox.run("check", number)
        if problem:
            return str(problem)
        if variables != self._variables:
            actual, expected = (
                self._judge.variables_of(self._call, each)
                for each in (variables, self._variables)
            )
            return self._judge.difference(actual, expected)
        if number == self._trusted and (
            name := self._sandbox.run("left_unwritten", number)
        ):
            return f"it leaves part of {name} unwritten, or reads what nothing wrote"
        return None

    def time(self, number: int) -> float:
        """Return the seconds of one launch of a candidate."""
        return float(self._sandbox.run("time", number))
