"""Checks candidates on calls that the user did not make.

The user's values may hide a fault, as zeros hide a skipped term. And a winner will also
run at every other size that its contract admits.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import gcd
from typing import Any

import numpy as np

from ...runtime.arrays.dtypes import DTYPES, is_inexact, item_size
from ...runtime.backends.cuda.device import Gpu
from ...runtime.contracts.binding import Binding
from ...runtime.dispatch.function import Function
from ...runtime.dispatch.tuned import sizes_of
from ...runtime.schema.contracts import as_bound, conjuncts, starred
from ..harness.arguments import UnmakeableError, make_arguments, make_elements
from ..harness.cases import Cases, elements_of
from ..harness.comparing import jittered, spread_of
from ..harness.solver import solved
from ..harness.space import DTYPE, IS_PASSED, NORMAL, POSITIVE, RANK, Case, Space, Trial
from ..sandbox.calls import CopiedCall
from ..sandbox.copier import Copier, as_if_on_gpu
from ..sandbox.memory import Region
from ..sandbox.probing import Judge, Misconduct, Probe, Results, UnstableError
from ..sandbox.process import Sandbox, fault_in
from .bench import BASELINE
from .race import FAILURES, describe_failure
from .report import IS_WRONG, Progress, Values
from .requirements import Diagnosis, circumstances

_PATTERN_LENGTH = 1_000_003  # A prime, so that no two rows or tiles are alike.
_HOME_ELEMENTS = 1 << 16  # in an array of the user's call, once it is scaled down
_MOST_ELEMENTS = 1 << 20  # in an array of any call that is made up whole
_LARGEST_TILE = 3 * 4096  # Most tiles divide this, so scaling down keeps its factors.


class Vetting:
    """Made-up calls of the member that is being tuned.

    Attributes:
        obstacle: Why a winner could not be checked at other sizes, or "".
    """

    def __init__(
        self,
        function: Function,
        binding: Binding,
        call: CopiedCall,
        gpu: Gpu,
        sandbox: Sandbox,
        judge: Judge,
        trusted: int,
    ) -> None:
        """`trusted` is the candidate whose results count as right."""
        self._function, self._call, self._gpu = function, call, gpu
        self._sandbox, self._judge, self._trusted = sandbox, judge, trusted
        # These only guide the choice of sizes, so estimates will do.
        count = gpu.attribute("MULTIPROCESSOR_COUNT")
        device = {"SMS": count, "MAX_BLOCKS": 2 * count, "MAX_CLUSTER_BLOCKS": 8}
        self._space = Space(binding.member, device)
        self._own = _case_of(self._space, binding)
        self._expected: dict[object, Results | None] = {}
        self._failing: list[Case] = []  # They are tried first on later candidates.
        self._passed: set[int] = set()
        self.obstacle = ""

    # Other values, at the user's own sizes

    def refills(self) -> Iterator[Iterator[CopiedCall]]:
        """Yield ways to give the user's call made-up values, the most telling first.

        Integers may be indices or offsets, so they stay unless they are all equal.
        """
        regions = self._call.regions
        floats = {i for i, each in enumerate(regions) if is_inexact(each.dtype)}
        if blanks := {i for i, each in enumerate(regions) if _is_blank(each)} - floats:
            yield self._refilled_calls(floats | blanks)
        yield self._refilled_calls(floats)

    def _refilled_calls(self, refilled: set[int]) -> Iterator[CopiedCall]:
        for values in POSITIVE, NORMAL:
            trial = Trial(self._space, self._own._replace(values=values))
            with suppress(UnmakeableError):
                regions = [
                    self._refilled(region, trial) if index in refilled else region
                    for index, region in enumerate(self._call.regions)
                ]
                yield self._call._replace(regions=regions, references={})

    def _refilled(self, region: Region, trial: Trial) -> Region:
        if not (region.content and region.dtype in DTYPES):
            return region
        count = min(region.size // item_size(region.dtype), _PATTERN_LENGTH)
        values = make_elements(trial, region.name, region.dtype, count)
        return region._replace(content=values.tobytes())

    # Other sizes, layouts and scalars

    def problem_of(
        self, number: int, values: Values, default: Values, progress: Progress
    ) -> str | None:
        """Say how a candidate fails on some other call, and what it must require."""
        if number in self._passed or self.obstacle:
            return None
        space = self._space_of(number)
        home = solved(space, _scaled_down(space, self._own))
        if not (home and self._right_results(home) is not None):
            self.obstacle = "no other inputs could be made up"
            return None
        if self._problem_at(number, home) and (guessed := self._guessed_integers()):
            self.obstacle = f"no @assume bounds the values of {guessed[0]}"
            return None

        cases = [*self._failing, home, *self._around(space, home)]
        for done, case in enumerate(cases):
            progress.advance("vetting", done, len(cases))
            if problem := self._problem_at(number, case):
                self._failing += [case] * (case not in self._failing)
                diagnosis = Diagnosis(space, home, lambda c: self._passes(number, c))
                cure = diagnosis.requirement(case, values, default)
                advice = cure and f". It needs `@require {cure}`"
                return f"{problem}, when {circumstances(space, case)}{advice}"
        self._passed.add(number)
        return None

    def _space_of(self, number: int) -> Space:
        """Return a candidate's own space, which has its constants and requirements."""
        runnable = self._sandbox.runnables[number]
        members = runnable.function(runnable.code.module()).members
        return Space(runnable.variants(members)[0], self._space.device)

    def _around(self, space: Space, home: Case) -> Iterator[Case]:
        """Yield the cases near the user's own, and then those that `verify` tries."""
        small = space.plainest().choices
        for name in space.sizes:
            own, size = self._own.choices[name], home.choices[name]
            alone = home.changed({each: small[each] for each in space.sizes})
            wishes = [home.changed({name: value}) for value in (size - 1, size + 1)]
            wishes += [alone.changed({name: value}) for value in (own, 4 * own + 3)]
            wishes.append(alone.changed({name: _MOST_ELEMENTS // 64 + 1}))
            for wish in wishes:
                case = solved(space, wish, [name])
                if case and elements_of(space, case) <= _MOST_ELEMENTS:
                    yield case
        dtypes = {k: v for k, v in home.choices.items() if k[0] == DTYPE}
        for case in Cases(space, lambda _: True).usual():
            yield case.changed(dtypes)  # A record is for its own dtypes.

    def _guessed_integers(self) -> list[str]:
        """Return the integer inputs whose valid values the contract does not give."""
        member = self._space.member
        conditions = (c for each in member.contract.assumes for c in conjuncts(each))
        bounds = filter(None, (as_bound(each, member.operands) for each in conditions))
        bounded = {bound.array for bound in bounds}
        return [
            region.name
            for region in self._call.regions
            if region.content and not is_inexact(region.dtype)
            if region.name not in bounded
        ]

    def _passes(self, number: int, case: Case) -> bool | None:
        """Return None if the case tells nothing."""
        is_valid = self._right_results(case) is not None
        return not self._problem_at(number, case) if is_valid else None

    def _problem_at(self, number: int, case: Case) -> str | None:
        if (expected := self._right_results(case)) is None:
            return None
        try:
            actual = self._probe(number, self._arguments(case)).results()
        except Misconduct as misconduct:
            return f"{IS_WRONG}: it {misconduct.problem}"
        except UnstableError as error:
            return f"{IS_WRONG}: {error}"
        except FAILURES as error:
            # A call leaves a winner out if its contract or the GPU would refuse it.
            is_fault = fault_in(error) or isinstance(error, TimeoutError)
            return describe_failure(error) if is_fault else None
        difference = self._judge.difference(actual, expected)
        if difference:
            slack = self._slack(case, expected)
            difference = self._judge.difference(actual, expected, slack)
        return difference and f"{IS_WRONG}: {difference}"

    def _right_results(self, case: Case) -> Results | None:
        """Return None if the case cannot be made, or even the default fails on it."""
        if case.key not in self._expected:
            self._expected[case.key] = None
            with suppress(UnmakeableError, Misconduct, UnstableError, *FAILURES):
                kwargs = self._arguments(case)
                results = self._probe(BASELINE, kwargs).results()
                if self._trusted != BASELINE:
                    results = self._probe(self._trusted, kwargs).run()
                self._expected[case.key] = results
        return self._expected[case.key]

    def _slack(self, case: Case, expected: Results) -> Mapping[str, Any]:
        """Return how far rounding may move each element, as in a sum near zero."""
        rng, kwargs = np.random.default_rng(0), self._arguments(case)
        probes = (self._probe(self._trusted, jittered(kwargs, rng)) for _ in range(3))
        with suppress(Misconduct, *FAILURES):
            samples = [expected, *(probe.run() for probe in probes)]
            return {n: spread_of([each[n] for each in samples]) for n in expected}
        return {}

    def _arguments(self, case: Case) -> dict[str, Any]:
        arguments = make_arguments(self._space, case, seed=0)
        if arguments.guessed:  # Such an integer may be a size that no case varies.
            raise UnmakeableError(f"{arguments.guessed[0]} cannot be chosen")
        return arguments.kwargs

    def _probe(self, number: int, kwargs: Mapping[str, Any]) -> Probe:
        function, member = self._function, self._space.member
        kwargs = as_if_on_gpu(dict(kwargs), self._gpu.ordinal)
        call = function.read((), kwargs, has_driver=True)
        binding = call.choose(Binding)
        if binding.member.overload is not member.overload:
            raise ValueError("another member takes this call")
        copied = Copier(function, binding, (), kwargs, self._gpu).copy(
            self._call.variables
        )
        return Probe(self._sandbox, number, copied, self._judge)


def _case_of(space: Space, binding: Binding) -> Case:
    """Return the case that has a real call's sizes, scalars, dtypes and ranks."""
    plainest, arrays = space.plainest(), binding.arrays
    choices: dict[Any, Any] = {n: int(size) for n, size in sizes_of(binding).items()}
    for name in *space.integers, *space.reals, *space.options:
        if isinstance(name, str) and name in binding.given:
            choices.setdefault(name, binding.lookup(name))
    for operand in space.arrays:
        name, array = operand.name, arrays.get(operand.name)
        choices[IS_PASSED, name] = bool(array) or name in binding.made
        if (DTYPE, name) in space.options and choices[IS_PASSED, name]:
            choices[DTYPE, name] = binding.ask("dtype", name)
        axes = operand.shape or ()
        for axis in filter(starred, axes if array else ()):
            choices[RANK, axis[1]] = max(len(arrays[name].shape) - len(axes) + 1, 1)
    known = {*plainest.choices, *space.integers, *space.reals}
    return plainest.changed({k: v for k, v in choices.items() if k in known})


def _scaled_down(space: Space, case: Case) -> Case:
    """Halve a case's largest size until it is small, and keep it as round as it was."""
    while elements_of(space, case) > _HOME_ELEMENTS and space.sizes:
        name = max(space.sizes, key=case.choices.__getitem__)
        if (half := case.choices[name] // 2) == 0:
            break
        step = gcd(case.choices[name], _LARGEST_TILE)
        case = case.changed({name: half - half % step or half})
    return case


def _is_blank(region: Region) -> bool:
    """Return whether an array has several elements, and they are all the same."""
    if not (region.content and region.dtype in DTYPES):
        return False
    size, content = item_size(region.dtype), memoryview(region.content)
    return region.size > size and content[size:] == content[:-size]
