"""Runs the checks on one call, in the order in which faults are reported.

*Poison* is the byte pattern that fills memory which nothing has written. A *twin* is
another member that accepts the same call, or the untuned kernel. It must give the same
results.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ... import emulator
from ...runtime.arrays.dtypes import is_inexact
from ...runtime.contracts.batches import splits_of
from ...runtime.contracts.member import Member
from ...runtime.types.signature import Kwargs
from ..harness.comparing import (
    Index,
    Values,
    differs_at,
    element,
    fields_of,
    first_of,
    jittered,
    mismatch_at,
    spread_of,
)
from ..harness.references import Reference
from . import halves
from .findings import (
    MISMATCH,
    UNINITIALISED,
    UNWRITTEN,
    BackwardRefusedError,
    Finding,
    UncheckedError,
)
from .gradients import check_gradients
from .running import FaultedError, RefusedError, Run, Runner, TooLongError, as_step
from .subject import Subject

# Read as floats, these are zero, a NaN and a huge negative number. The usual poison is
# huge and positive.
_OTHER_POISONS = b"\x00", b"\xff", b"\xfb"

Results = Mapping[str, Values]


class Standard(NamedTuple):
    """The user's reference, tolerances and seed."""

    reference: Reference | None = None
    rtol: float | None = None
    atol: float | None = None
    seed: int = 0


class Checker:
    """Runs calls of one function, and raises the first `Finding` of each.

    Attributes:
        unchecked: The checks that were inconclusive, each listed once.
        compared: How many calls were compared with the reference.
        backward_calls: How many backward passes were tried.
        backward_refusals: How many of those a backward kernel refused.
    """

    def __init__(self, subject: Subject, standard: Standard) -> None:
        self.subject, self.standard, self.runner = (
            subject,
            standard,
            Runner(subject.function),
        )
        self.unchecked: dict[str, None] = {}
        self.compared = self.backward_calls = self.backward_refusals = 0
        self._batch_checks = 0

    def run(self, member: Member, kwargs: Kwargs) -> Run:
        """Make a call, with only the checks of the emulator."""
        try:
            return self.runner.run(member, kwargs)
        except FaultedError as error:
            raise Finding.of(error) from None

    def check(self, run: Run, twins: Sequence[Member], has_time: bool = True) -> None:
        """Check a call that has run. Skip its gradients unless `has_time`."""
        self._check_written(run)
        if run.trace.blind_reads:
            self._check_initialised(run)
        if run.member.contract.backward and run.has_work and has_time:
            with self._noting():
                self._check_gradients(run)
        if self.standard.reference:
            self._check_reference(run, self.standard.reference)
        for twin in twins:
            with self._noting():
                self._check_twin(run, twin)
        for source, written in run.member.contract.inplace:
            with self._noting():
                self._check_in_place(run, source, written)
        if run.member.contract.batch and run.has_work:
            with self._noting():
                self._check_batch(run)

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except UncheckedError as error:
            self.unchecked[str(error)] = None
        except (RefusedError, TooLongError):
            pass  # A smaller or plainer call gets the same check.

    def _check_gradients(self, run: Run) -> None:
        rng = np.random.default_rng([self.standard.seed, 2])
        self.backward_calls += 1
        try:
            check_gradients(self.subject.function, self.runner, run, rng)
        except BackwardRefusedError:
            self.backward_refusals += 1
            raise

    def _check_written(self, run: Run) -> None:
        for step, part in run.steps:
            try:
                self._check_written(part)
            except Finding as finding:
                finding.problem = as_step(step, finding.problem)
                raise
        for name in run.outputs:
            array, found = run.arrays[name], run.memory_of(name)
            if not array.is_new or array.fill is not None:
                continue
            unstored = (
                found[0].unstored(found[1]) if found else np.ones(array.shape, bool)
            )
            if (index := first_of(unstored)) is None:
                continue
            others = int(unstored.sum()) - 1
            more = f" and {others:,} more" if others else ""
            problem = f"leaves {element(name, index)}{more} unwritten"
            cure = (
                "Store every element"
                if run.launch
                else "Its grid is empty. Add a @require"
            )
            cure += f", or fill the output, as in `-> {run.member.operands[name]} = 0`"
            raise Finding(UNWRITTEN, problem, cure, run, site=run.site_of_store(name))

    def _check_initialised(self, run: Run) -> None:
        """Rerun with other poisons, to see if uninitialised memory affects results."""
        reads = run.trace.blind_reads
        culprit = reads.get(True) or reads[False]
        for poison in _OTHER_POISONS:
            try:
                results = self.runner.run(
                    run.member, run.kwargs, poison, finds_races=False
                ).results
                changed = _first_difference(run.results, results)
            except FaultedError:
                changed = "an address or a loop"
            if changed:
                problem = f"{culprit.action}, which nothing wrote,"
                problem += f" and {changed} depends on it"
                cure = "Write that memory first, or give it a fill, such as `= 0`"
                if True not in reads:
                    cure = "Write that memory first, or leave it out of the result"
                raise Finding(UNINITIALISED, problem, cure, run, [culprit])

    def _check_reference(self, run: Run, reference: Reference) -> None:
        actual = run.results
        if (expected := reference.results(run.binding, run.kwargs)) is None:
            for keyword in sorted(reference.untaken):
                calls = f"the results of calls with {keyword}"
                self.unchecked[f"{calls}, which the reference does not take"] = None
            return
        self.compared += run.has_work
        for name in (
            o.name for o in run.member.outputs if o.name in actual.keys() - expected
        ):
            self.unchecked[f"{name}, which the reference does not return"] = None
        for name, values in expected.items():
            if values.shape != actual[name].shape:
                problem = f"gives {name} the shape {actual[name].shape},"
                problem += f" but the reference gives {values.shape}"
                raise Finding(
                    MISMATCH,
                    problem,
                    "Correct the reference, or the @call line",
                    run,
                    site=run.site_of_store(name),
                )
        if not self._mismatch(actual, expected):
            return
        # In a narrow dtype the reference may be the less exact of the two.
        expected = (
            reference.results(run.binding, run.kwargs, is_widened=True) or expected
        )

        def nearby(rng: np.random.Generator) -> Results | None:
            return reference.results(run.binding, run.kwargs, is_widened=True, rng=rng)

        if found := self._mismatch(actual, expected, nearby):
            cure = "Correct the kernel or the reference, or widen rtol= or atol="
            raise self._differs(run, found, "the reference gives", cure)

    def _check_twin(self, run: Run, twin: Member) -> None:
        try:
            other = self.runner.run(twin, run.kwargs, finds_races=False)
        except (FaultedError, NotImplementedError):
            return  # The twin's own search will report this.
        if not self._mismatch(run.results, other.results) or not _is_whole(other):
            return
        self._require_fixed_order(run, other)
        if found := self._mismatch(run.results, other.results, self._rerun(run)):
            name = twin.name if twin.name != run.member.name else "another overload"
            name = (
                "the untuned kernel"
                if twin.overload.info == run.member.overload.info
                else name
            )
            cure = "A call may run either. Make them agree, or give each a @require"
            raise replace(
                self._differs(run, found, f"{name} gives", cure), needs_twin=True
            )

    def _check_in_place(self, run: Run, source: str, written: str) -> None:
        operands, arrays = run.member.operands, run.binding.arrays
        given = run.kwargs.get(operands[source].keyword)
        apart = run.results.get(written)
        if source not in arrays or apart is None or not arrays[source].contiguous:
            return
        if not (
            isinstance(given, np.ndarray)
            and (given.shape, given.dtype) == (apart.shape, apart.dtype)
        ):
            return
        kwargs = {**run.kwargs, operands[written].keyword: given}
        if operands[written] in run.member.inputs:  # Its old values are read too.
            run = self.runner.run(
                run.member,
                kwargs | {operands[written].keyword: given.copy()},
                finds_races=False,
            )
        cure = f"Remove `@inplace`, so that a call copies {source} where it must"
        try:
            joined = self.runner.run(run.member, kwargs)
        except FaultedError as error:
            problem = f"is @inplace, but if {written} is {source}, it {error.problem}"
            raise Finding(
                MISMATCH, problem, cure, error.run, error.fault.culprits
            ) from None
        results = {written: joined.results[written]}
        if found := self._mismatch(results, run.results, self._rerun(run)):
            self._require_fixed_order(run)
            finding = self._differs(joined, found, "out of place it gives", cure)
            finding.problem = (
                f"is @inplace, but if {written} is {source}, it {finding.problem}"
            )
            raise finding

    def _check_batch(self, run: Run) -> None:
        """Cut a call in two. The halves together must give what the whole did."""
        shapes = {name: array.shape for name, array in run.arrays.items()}
        splits = splits_of(run.member.contract, shapes)
        possible = [each for each in splits if halves.can_cut(run, each)]
        if not possible:
            return
        self._batch_checks += 1  # The splits take turns.
        split = possible[self._batch_checks % len(possible)]
        try:
            parts = [
                self.runner.run(run.member, kwargs, finds_races=False).results
                for kwargs in halves.cut(run, split)
            ]
        except FaultedError:
            return  # A call of that size gets its own report.
        joined = halves.joined(run, split, parts)
        if found := self._mismatch(run.results, joined, self._rerun(run)):
            name, axis = next(iter(split.items()))
            is_sum = found[0] not in split
            if not is_sum:  # A sum is right in any order.
                self._require_fixed_order(run)
            whole = "the sum of its halves is" if is_sum else "its halves give"
            finding = self._differs(run, found, whole, "Remove that size from @batch")
            finding.problem = (
                f"is @batch along axis {axis} of {name}, but it {finding.problem}"
            )
            raise finding

    def _require_fixed_order(self, *runs: Run) -> None:
        launches = (launch for run in runs for launch in run.launches())
        if any(
            emulator.is_order_dependent(each.kernel.translated) for each in launches
        ):
            raise UncheckedError(
                "that two runs agree, as atomics decide the order of results"
            )

    def _rerun(self, run: Run) -> Callable[[np.random.Generator], Results | None]:
        def nearby(rng: np.random.Generator) -> Results | None:
            with suppress(RefusedError, FaultedError):
                return self.runner.run(
                    run.member, jittered(run.kwargs, rng), finds_races=False
                ).results
            return None

        return nearby

    def _mismatch(
        self,
        actual: Results,
        expected: Results,
        nearby: Callable[[np.random.Generator], Results | None] | None = None,
    ) -> tuple[str, Index, Any, Any] | None:
        """Return the first element that is too far off, with both its values.

        `nearby` recomputes the results with slightly perturbed inputs. The tolerance
        grows by however much they change, since a sum that cancels, or a tie, has no
        single correct answer.
        """
        _, rtol, atol, seed = self.standard
        rng, others = np.random.default_rng([seed, 3]), list[Results | None]()
        for whole in (name for name in actual if name in expected):
            if (actual[whole].shape, actual[whole].dtype.names) != (
                expected[whole].shape,
                expected[whole].dtype.names,
            ):
                continue
            right = fields_of(whole, expected[whole])
            for name, values in fields_of(whole, actual[whole]).items():
                index = mismatch_at(values, right[name], rtol, atol)
                if index is not None and nearby and rtol is None and atol is None:
                    # Integer results need more samples: a result such as an argmax
                    # changes only if a sample happens to break a tie the other way.
                    count = 4 if is_inexact(values.dtype.name) else 24
                    others += [nearby(rng) for _ in range(count - len(others))]
                    samples = [
                        fields_of(whole, each[whole])[name] for each in others if each
                    ]
                    index = mismatch_at(
                        values, right[name], rtol, atol, spread_of(samples)
                    )
                if index is not None:
                    return name, index, values[index], right[name][index]
        return None

    def _differs(
        self, run: Run, found: tuple[str, Index, Any, Any], other: str, cure: str
    ) -> Finding:
        name, index, value, right = found
        problem = f"gives {element(name, index)} = {value!s}, but {other} {right!s}"
        return Finding(
            MISMATCH, problem, cure, run, site=run.site_of_store(name.partition(".")[0])
        )


def _is_whole(run: Run) -> bool:
    """Return whether a call stored to every element of its outputs."""
    found = filter(None, (run.memory_of(each.name) for each in run.member.outputs))
    return not any(
        argument.is_new and buffer.unstored(argument).any()
        for buffer, argument in found
    )


def _first_difference(a: Results, b: Results) -> str | None:
    for whole in a:
        others = fields_of(whole, b[whole])
        for name, values in fields_of(whole, a[whole]).items():
            if (index := differs_at(values, others[name])) is not None:
                return element(name, index)
    return None
