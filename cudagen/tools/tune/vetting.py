"""Checks candidates on calls that the user did not make.

The user's values may hide a fault, as zeros hide a skipped term. And a winner will also
run at every other size that its contract admits.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import numpy as np

from ...runtime.api.emulate import emulate
from ...runtime.arrays.dtypes import DTYPES, integer_limits, is_inexact, item_size
from ...runtime.backends.cuda.device import Gpu
from ...runtime.contracts.binding import Binding
from ...runtime.contracts.member import Member
from ...runtime.dispatch.calls import Call
from ...runtime.dispatch.function import Function
from ...runtime.dispatch.tuned import can_start
from ...runtime.types.signature import Kwargs
from ..harness.arguments import Inputs, UnmakeableError, make_arguments, make_elements
from ..harness.comparing import jittered, spread_of
from ..harness.space import NORMAL, POSITIVE, ZERO_INTEGERS, Case, Space, Trial
from ..sandbox.calls import CopiedCall
from ..sandbox.copier import Copier, as_if_on_gpu
from ..sandbox.memory import Region
from ..sandbox.probing import Judge, Misconduct, Probe, Results, UnstableError
from ..sandbox.process import Sandbox
from . import neighbours
from .bench import BASELINE
from .race import FAILURES, describe_failure
from .report import IS_WRONG, Progress, Values
from .requirements import Diagnosis, circumstances

_PATTERN_LENGTH = 1_000_003  # A prime, so that no two rows or tiles are alike.


class Vetting:
    """Checks candidates on generated calls of the member that is being tuned.

    Attributes:
        obstacles: For each candidate that has passed, why it could not be checked at
            other sizes, or "" if it could.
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
        inputs: Inputs | None,
        written_variables: Collection[str],
    ) -> None:
        """Prepare the calls. The results of candidate `trusted` count as correct."""
        self._function, self._gpu, self._inputs = function, gpu, inputs
        self._sandbox, self._judge, self._trusted = sandbox, judge, trusted
        # These only guide the choice of sizes, so estimates will do.
        count = gpu.attribute("MULTIPROCESSOR_COUNT")
        device = {"SMS": count, "MAX_BLOCKS": 2 * count, "MAX_CLUSTER_BLOCKS": 8}
        self._space = Space(binding.member, device)
        self._own = neighbours.case_of(self._space, binding)
        variables = {
            name: data if name in written_variables else self._nonzero(name, data)
            for name, data in call.variables.items()
        }
        self._call = call._replace(variables=variables)
        self._expected: dict[object, Results | None] = {}
        self._failing: list[Case] = []  # They are tried first on later candidates.
        self.obstacles: dict[int, str] = {}
        self._guessed = ""
        if inputs:  # Let its errors surface now. Later they would only skip a case.
            with suppress(UnmakeableError):
                self._arguments(self._space.plainest())

    @property
    def has_guessed(self) -> bool:
        """Whether generating a call failed, as a struct's integer had to be guessed."""
        return bool(self._guessed)

    def _nonzero(self, name: str, data: bytes) -> bytes:
        """Fill a float variable with random values if it is all zeros, and so unset."""
        values = self._judge.variable(name, data)
        if not is_inexact(values.dtype.name) or any(data):
            return data
        trial = Trial(self._space, self._own._replace(values=POSITIVE))
        return make_elements(trial, name, values.dtype.name, values.size).tobytes()

    # Other values, at the user's own sizes

    def refills(self) -> Iterator[Iterator[CopiedCall]]:
        """Yield groups of copies of the user's call, refilled with random values.

        The caller uses the first group that runs. Integer arrays may hold indices or
        offsets, so one is refilled only if all its elements are equal, and never in the
        last group. With `inputs` this yields nothing, since only that function knows
        which values are valid.
        """
        if self._inputs:
            return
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
        """Say how a candidate fails on a generated call, and suggest a `@require`."""
        if number in self.obstacles:
            return None
        space, obstacle = self._space_of(number), ""
        home = neighbours.home_of(space, self._own)
        if home and self._right_results(home) is not None:
            cases = [*self._failing, home]
            cases += neighbours.at_other_sizes(space, home, self._own)
            cases += neighbours.at_same_sizes(space, home)
        else:
            # Zeros are nearly always valid indices, though they show little.
            obstacle, cases = self._obstacle(), []
            home = home and home._replace(values=ZERO_INTEGERS)
            if home and self._passes(number, home):
                cases += neighbours.at_same_sizes(space, home)

        for done, case in enumerate(cases):
            progress.advance("vetting", done, len(cases))
            if home and (problem := self._problem_at(number, case)):
                if case not in self._failing:
                    self._failing.append(case)
                diagnosis = Diagnosis(space, home, lambda c: self._passes(number, c))
                advice = self._advice(diagnosis.requirement(case, values, default))
                return f"{problem}, when {circumstances(space, case)}{advice}"
        self.obstacles[number] = obstacle
        return None

    def _obstacle(self) -> str:
        """Say why the home case, a small version of the user's call, could not run."""
        if self._guessed:
            return f"no value of {self._guessed} could be generated"
        if unbounded := self._unbounded_integers():
            return f"no @assume bounds the values of {unbounded[0]}"
        if shapeless := shapeless_arrays(self._space.member):
            return f"the contract gives {shapeless[0]} no shape"
        return "no other inputs could be generated"

    def _advice(self, requirement: str) -> str:
        if requirement:
            return f". It needs `@require {requirement}`"
        if unbounded := self._unbounded_integers():
            return (
                f". If {unbounded[0]} has a limited range, give it an @assume,"
                " or pass inputs="
            )
        return ""

    def _space_of(self, number: int) -> Space:
        """Return a candidate's own space, which has its constants and requirements."""
        runnable = self._sandbox.runnables[number]
        members = runnable.function(runnable.code.module()).members
        return Space(runnable.variants(members)[0], self._space.device)

    def _unbounded_integers(self) -> list[str]:
        """Return the integer inputs that neither `@assume` nor `inputs` constrains."""
        if self._inputs:
            return []
        bounded = {bound.array for bound in self._space.bounds}
        return [
            region.name
            for region in self._call.regions
            if region.content and integer_limits(region.dtype or "")
            if region.name not in bounded
        ]

    def _passes(self, number: int, case: Case) -> bool | None:
        """Return whether a candidate passes a case, or None if the case is invalid."""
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
            return describe_failure(error) if self._would_run(number, case) else None
        difference = self._judge.difference(actual, expected)
        if difference:
            slack = self._slack(case, expected)
            difference = self._judge.difference(actual, expected, slack)
        return difference and f"{IS_WRONG}: {difference}"

    def _would_run(self, number: int, case: Case) -> bool:
        """Return whether a real call would use a candidate, had it won."""
        _, call, untuned = self._bind(self._arguments(case))
        member = self._space_of(number).member
        try:
            binding = Binding(member, untuned.given, call.dtype, call.device)
        except (TypeError, ValueError, OverflowError):
            return False
        return can_start(binding, untuned.member, call.device())

    def _right_results(self, case: Case) -> Results | None:
        """Return the trusted results, or None if the case cannot be made or run."""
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
        with self._allowing_host_structs():
            nearby = [jittered(kwargs, rng) for _ in range(3)]
        probes = (self._probe(self._trusted, each) for each in nearby)
        with suppress(UnmakeableError, Misconduct, *FAILURES):
            samples = [expected, *(probe.run() for probe in probes)]
            return {n: spread_of([each[n] for each in samples]) for n in expected}
        return {}

    def _allowing_host_structs(self) -> AbstractContextManager[None]:
        """Turn emulation on, since only then may a struct hold NumPy arrays."""
        member = self._space.member
        values = (each.name for each in member.inputs if not each.is_array)
        ctypes = (ctype for name in values for ctype in member.ctypes[name])
        return emulate() if any(c.holds_pointers for c in ctypes) else nullcontext()

    def _arguments(self, case: Case) -> dict[str, Any]:
        with self._allowing_host_structs():
            arguments = make_arguments(self._space, case, 0, self._inputs)
        if arguments.guessed:  # A struct's integer may be a size, so a guess is unsafe.
            self._guessed = arguments.guessed[0]
            raise UnmakeableError(f"{self._guessed} cannot be chosen")
        kwargs, member = arguments.kwargs, self._space.member
        for source, written in member.contract.inplace:
            if case.choices.get((neighbours.IN_PLACE, written)) == source:
                array = kwargs.get(member.operands[source].keyword)
                kwargs[member.operands[written].keyword] = array
        return kwargs

    def _bind(self, kwargs: Kwargs) -> tuple[Kwargs, Call, Binding]:
        """Bind NumPy arguments to the member, adding `dtype=` if that selects it."""
        function, member = self._function, self._space.member
        kwargs = as_if_on_gpu(kwargs, self._gpu.ordinal)
        attempts = [kwargs]
        if function.takes_dtype:
            stated = filter(None, map(member.stated_dtype, member.outputs))
            attempts += ({"dtype": dtype, **kwargs} for dtype in stated)
        for attempt in attempts:
            with suppress(TypeError):
                call = function.read((), attempt, has_driver=True)
                binding = call.choose(Binding)
                if binding.member.overload is member.overload:
                    return attempt, call, binding
        raise UnmakeableError("this member does not take the call")

    def _probe(self, number: int, arguments: Kwargs) -> Probe:
        kwargs, _, binding = self._bind(arguments)
        copier = Copier(self._function, binding, (), kwargs, self._gpu)
        copied = copier.copy(self._call.variables)
        return Probe(self._sandbox, number, copied, self._judge)


def shapeless_arrays(member: Member) -> list[str]:
    """Return the arrays whose lengths the contract does not give."""
    operands = member.contract.operands
    return [each.name for each in operands if each.is_array and each.shape is None]


def _is_blank(region: Region) -> bool:
    """Return whether an array has several elements, and they are all the same."""
    if not (region.content and region.dtype in DTYPES):
        return False
    size, content = item_size(region.dtype), memoryview(region.content)
    return region.size > size and content[size:] == content[:-size]
