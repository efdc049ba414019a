"""Searches the calls of one variant for a fault, and shrinks the call that has one.

A *variant* is a member, or one of its tuned winners. A *case* is one generated call.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from ... import emulator
from ...runtime.arrays.dtypes import integer_limits
from ...runtime.contracts.member import Member
from ...runtime.dispatch.tuned import sizes_of
from ...runtime.types.signature import Kwargs
from ..harness.arguments import (
    Arguments,
    Inputs,
    InputsError,
    UnmakeableError,
    make_arguments,
)
from ..harness.cases import Cases, elements_of
from ..harness.solver import solved
from ..harness.space import NORMAL, ZERO_INTEGERS, Case, Space
from . import large
from .checks import Checker
from .findings import BOUNDS, GRADIENT, Finding, UncheckedError, absent_arrays
from .running import (
    FaultedError,
    OverLimitError,
    RefusedError,
    Run,
    TooLongError,
    accepting,
    bound,
)
from .subject import Variant

# The budgets for each variant, in the emulator's steps of work
_BUDGET = 400_000
_GRADIENT_BUDGET = 150_000
_SHRINKING_BUDGET = 150_000
_MOST_GUIDED = 24  # the most extra calls made to reach uncovered instructions
_TINY = 17  # If no size or integer exceeds this, a correct kernel seldom runs long.

NO_CALL = "no call was found that meets its @require lines"
_OVER_LIMIT = "calls that cannot be launched"


class Failure(NamedTuple):
    """A finding, and the generated call that led to it."""

    finding: Finding
    call: Run
    arguments: Arguments | None  # None if its arrays were too large to allocate


class Search:
    """Runs the generated calls of one variant, for the target that is being emulated.

    Attributes:
        calls: How many have run.
        obstacle: Why the variant is not verified, if it is not.
    """

    def __init__(
        self,
        checker: Checker,
        variant: Variant,
        inputs: Inputs | None,
        search_of: Callable[[Variant], "Search"],
    ) -> None:
        """Prepare a search. `search_of` returns another member's search."""
        self._checker, self.variant, self._inputs = checker, variant, inputs
        self._search_of, self._member = search_of, variant.member
        self._space = Space(self._member, checker.subject.device_values(self._member))
        self.calls, self.obstacle, self._refusal = 0, "", ""
        self._gradient_steps, self._large_steps = 0, large.MOST_STEPS
        self._steps_run: dict[emulator.Kernel, None] = {}
        self._unmade: dict[object, str] = {}  # what `inputs` raised, by the case's key

    @cached_property
    def _cases(self) -> Cases:
        return Cases(self._space, self._is_accepted)

    @cached_property
    def _usual(self) -> list[Case]:
        record = self.variant.record
        if record and record.is_exact:
            case = solved(
                self._space, self._space.plainest().changed(record.sizes), record.sizes
            )
            return [case] if case and elements_of(self._space, case) <= 1 << 22 else []
        return self._cases.usual()

    def run(self) -> Failure | None:
        """Try calls until one fails, or the budget is spent."""
        runner, unchecked = self._checker.runner, self._checker.unchecked
        end = runner.steps + _BUDGET
        for case in self._all_cases():
            if runner.steps - self._gradient_steps > end and self.calls:
                unchecked["some larger calls, for lack of time"] = None
                break
            if failure := self._failure_of(case):
                if not (doubt := self._doubt(failure)):
                    return self._with_hint(*self._shrunk(case, failure))
                self.obstacle = self.obstacle or doubt
        if reason := next(iter(self._unmade.values()), None):
            unchecked[f"some sizes, as {reason}"] = None
            if len(self._unmade) > 2 * self.calls:
                self.obstacle = f"{reason}, and for most other sizes. Fix it"
        if not (self.calls or self.obstacle or self._is_exact):
            self.obstacle = self._refusal or NO_CALL
        return (
            self._large_failure()
            if self.calls and not (self._is_exact or self._inputs)
            else None
        )

    @property
    def _is_exact(self) -> bool:
        return bool(self.variant.record and self.variant.record.is_exact)

    def kernels(self) -> list[emulator.Kernel]:
        """Return the variant's kernel, or those that a composite's steps have run."""
        checker = self._checker
        if not self._member.contract.steps:
            return [checker.subject.kernel(self._member).translated]
        return list(self._steps_run)

    def _all_cases(self) -> Iterator[Case]:
        yield from self._usual
        if not self._is_exact:
            yield from islice(self._guided_cases(), _MOST_GUIDED)

    def _guided_cases(self) -> Iterator[Case]:
        """Yield cases that may flip a branch that has gone only one way so far."""
        kernels = self.kernels()
        tried = set[float]()
        while untried := [
            c
            for kernel in kernels
            for c in emulator.untried_constants(kernel)
            if c not in tried
        ]:
            tried.add(untried[0])
            yield from self._cases.near(untried[0])

    # One case

    def _arguments(self, case: Case, has_phantoms: bool = False) -> Arguments:
        seed = self._checker.standard.seed
        try:
            arguments = make_arguments(
                self._space, case, seed, self._inputs, has_phantoms
            )
        except UnmakeableError as error:
            if isinstance(error, InputsError):
                self._unmade[case.key] = str(error)
            raise RefusedError(error) from None
        # A tuned winner gets only the calls that its untuned member accepts.
        if self.variant.untuned:
            bound(self.variant.untuned, arguments.kwargs)
        return arguments

    def _is_accepted(self, case: Case) -> bool:
        try:
            self._checker.runner.bound(self._member, self._arguments(case).kwargs)
        except RefusedError:
            return False
        return True

    def _failure_of(self, case: Case, kind: str | None = None) -> Failure | None:
        """Run a case. With `kind`, only that kind of fault counts."""
        checker, run = self._checker, None
        try:
            arguments = self._arguments(case)
            run = checker.run(self._member, arguments.kwargs)
            self._steps_run |= {each.kernel.translated: None for each in run.launches()}
            before = checker.runner.steps
            has_time = (
                kind == GRADIENT if kind else self._gradient_steps < _GRADIENT_BUDGET
            )
            checker.check(run, self._twins(run), has_time)
        except RefusedError as error:
            reason = str(error).removeprefix(f"{self._member.display_name}: ")
            is_noted = any(each.startswith(_OVER_LIMIT) for each in checker.unchecked)
            if isinstance(error, OverLimitError) and not is_noted:
                checker.unchecked[f"{_OVER_LIMIT} ({reason})"] = None
            self._refusal = self._refusal or reason
        except TooLongError:
            self._refusal = "its smallest call takes too long to emulate"
            checker.unchecked["some larger calls, for lack of time"] = None
            if not run and not kind:
                self.obstacle = self.obstacle or self._seems_endless(case)
        except Finding as finding:
            if kind in (None, finding.kind):
                return Failure(finding, run or finding.run, arguments)
        else:
            self.calls += run.has_work
            if has_time and self._member.contract.backward:
                self._gradient_steps += checker.runner.steps - before
            for name in arguments.shapeless:
                checker.unchecked[f"the bounds of {name}, which has no shape"] = None
        return None

    def _seems_endless(self, case: Case) -> str:
        """Describe an abandoned call, if it is too small to have needed so long."""
        space = self._space
        numbers = {n: case.choices[n] for n in space.integers if n in case.choices}
        is_tiny = all(abs(each) <= _TINY for each in numbers.values())
        if not is_tiny or elements_of(space, case) > _TINY**3:
            return ""
        when = ", ".join(f"{name}={value}" for name, value in numbers.items())
        return (
            f"it was still running after {self._checker.runner.most_steps:,}"
            f" instructions{when and f', when {when}'}. Look for a loop that never"
            " ends, or give verify() a call"
        )

    # Twins: other members, or the untuned kernel, that must give the same results

    def _twins(self, run: Run) -> list[Member]:
        """Return members to compare this call with, rotating between calls."""
        if self.variant.untuned:
            return [self.variant.untuned]
        if len(self._checker.subject.function.members) == 1:
            return []
        chosen, *others = self._accepting(run.kwargs) or [self._member]
        others = [each for each in others if _takes_same_types(each, self._member)]
        if chosen is not self._member:
            return []
        others = [
            each for each in others if self._search_of(Variant(each)).is_reachable
        ]
        return (
            list(dict.fromkeys([others[self.calls % len(others)], others[-1]]))
            if others
            else []
        )

    def _accepting(self, kwargs: Kwargs) -> list[Member]:
        function = self._checker.subject.function
        with suppress(RefusedError):
            return accepting(
                function, with_dtype(function.takes_dtype, self._member, kwargs)
            )
        return []

    @cached_property
    def is_reachable(self) -> bool:
        """Whether its family chooses this member for some call."""
        for case in self._usual:
            with suppress(RefusedError):
                if self._accepting(self._arguments(case).kwargs)[:1] == [self._member]:
                    return True
        return False

    def is_chosen_for(self, kwargs: Kwargs) -> bool:
        """Return whether its family would run this member for a call."""
        is_only = bool(self._member.contract.steps)
        return is_only or self._accepting(kwargs)[:1] == [self._member]

    # After a failure

    def _doubt(self, failure: Failure) -> str | None:
        """Say why the generated call, and not the kernel, may be to blame."""
        finding, arguments = failure.finding, failure.arguments
        assert arguments
        if finding.kind in ("alignment", "const"):
            return None
        it = f"it {finding.problem}. That may be because"
        if finding.array in arguments.shapeless:
            return f"{it} its contract gives {finding.array} no shape; give it one"
        if arguments.guessed:
            return f"{it} {arguments.guessed[0]} was a guess; give verify() inputs="
        if variable := self._checker.subject.unset_variable(self._member):
            return f"{it} {variable} is not set; set that variable, then verify()"
        if (
            finding.kind == BOUNDS
            and "null" in finding.problem
            and not absent_arrays(failure.call)
        ):
            return f"{it} the caller must set that pointer; give verify() a call"
        return None

    def _shrunk(self, case: Case, failure: Failure) -> tuple[Case, Failure]:
        """Return the smallest and plainest case that has the same kind of fault."""
        runner, tried = self._checker.runner, {case.key}
        end, pending = runner.steps + _SHRINKING_BUDGET, self._simpler(case)
        while runner.steps < end and (simpler := next(pending, None)):
            if simpler.key not in tried:
                tried.add(simpler.key)
                if found := self._failure_of(simpler, failure.finding.kind):
                    case, failure, pending = simpler, found, self._simpler(simpler)
        return case, failure

    def _simpler(self, case: Case) -> Iterator[Case]:
        space, plainest = self._space, self._space.plainest()
        if self._is_exact:
            return
        wishes = [case._replace(values=NORMAL)]
        wishes += [
            case.changed({key: plainest.choices[key]})
            for key in space.options
            if key in plainest.choices
        ]
        for name in space.integers:
            now = case.choices.get(name, 0)
            smaller = {
                *range(1, 6),
                *(now - (now >> n) for n in range(1, now.bit_length())),
            }
            smaller |= {2**n + 1 for n in range(now.bit_length())}
            wishes += [
                case.changed({name: value}) for value in sorted(smaller) if value < now
            ]

        def weight(each: Case) -> int:
            return sum(abs(each.choices.get(name, 0)) for name in space.integers)

        for wish in wishes:
            found = solved(space, wish)
            is_empty = found and any(
                case.choices[n] > found.choices[n] == 0 for n in space.sizes
            )
            if found and weight(found) <= weight(case) and not is_empty:
                yield found

    def _with_hint(self, case: Case, failure: Failure) -> Failure:
        """Name `@assume` in the cure, if the values of integer inputs are to blame."""
        finding, call, _ = failure
        arrays = [o.name for o in call.member.inputs if o.name in call.arrays]
        arrays = [
            name for name in arrays if integer_limits(call.arrays[name].dtype or "")
        ]
        scalars = [
            n
            for n in self._space.integers
            if n not in sizes_of(call.binding) and case.choices.get(n)
        ]
        wishes = [(arrays, case._replace(values=ZERO_INTEGERS))] if arrays else []
        wishes += [([name], case.changed({name: 0})) for name in scalars]
        if strided := [n for n, array in call.arrays.items() if not array.contiguous]:
            finding.cure = f"Check how it uses the strides of {' and '.join(strided)}"
        for names, wish in wishes:
            calls = self.calls
            if (
                solved(self._space, wish) == wish
                and not self._failure_of(wish)
                and self.calls > calls
            ):
                listed = " or ".join(names)
                finding.cure += f". The fault vanishes when {listed} is 0,"
                finding.cure += " so an @assume on it may be missing or too wide"
                return failure
        if arrays and finding.kind != BOUNDS:
            finding.cure += (
                f". If {arrays[0]} must be distinct or sorted, give verify() inputs="
            )
        return failure

    # Past 32 bits

    def _large_failure(self) -> Failure | None:
        if self._member.contract.steps:
            self._checker.unchecked["arrays past 2^31 elements (verify each step)"] = (
                None
            )
            return None
        controls = dict(self._cases.just_past(1 << large.CONTROL))
        for power in large.POWERS:
            outcomes = set()
            for label, case in self._cases.just_past(1 << power):
                try:
                    finding = self._large_finding(case, power, controls.get(label))
                except RefusedError:
                    continue
                except (UncheckedError, TooLongError, FaultedError):
                    outcomes.add(False)
                    continue
                if finding:
                    return Failure(finding, finding.run, None)
                outcomes.add(True)
            if outcomes == {False}:
                self._checker.unchecked[f"arrays past 2^{power} elements"] = None
                break
        return None

    def _large_finding(
        self, case: Case, power: int, control: Case | None
    ) -> Finding | None:
        """Return what goes wrong in a huge call, and not in the smaller `control`."""
        stray = None
        try:
            if not (wraps := self._run_ends(case, power)):
                return None
        except Finding as finding:
            stray, wraps = finding, {}
        if not control:
            raise UncheckedError
        try:
            usual = self._run_ends(control, large.CONTROL)
        except (Finding, RefusedError):
            raise UncheckedError from None
        odd = wraps.keys() - usual.keys()
        return stray or (wraps[max(odd)] if odd else None)  # Prefer a write.

    def _run_ends(self, case: Case, power: int) -> large.Wraps:
        arguments = self._arguments(case, has_phantoms=True)
        bound(self._member, arguments.kwargs)
        if arguments.shapeless or arguments.guessed:
            raise UncheckedError
        runner = self._checker.runner
        try:
            return large.run_ends(
                runner, self._member, arguments.kwargs, power, self._large_steps
            )
        except TooLongError:
            # The variant's other large calls would take as long.
            self._large_steps = large.FEWER_STEPS
            raise


def with_dtype(takes_dtype: bool, member: Member, kwargs: Kwargs) -> Kwargs:
    """Add the `dtype=` by which a family's call would ask for a member's outputs."""
    stated = (member.stated_dtype(each) for each in member.outputs)
    dtype = next(filter(None, stated), None) if takes_dtype else None
    return {**kwargs, "dtype": kwargs.get("dtype", dtype)} if dtype else kwargs


def _takes_same_types(one: Member, other: Member) -> bool:
    """Return whether two members take the same types, and so must agree.

    Overloads for other types may differ on purpose, as integer and float division do.
    """

    def types(member: Member) -> list[object]:
        operands = [*member.inputs, *member.outputs]
        return [
            (o.name, member.stated_dtype(o) if o.is_array else member.is_floating(o))
            for o in operands
        ]

    return types(one) == types(other)
