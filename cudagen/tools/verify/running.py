"""Emulates one call of one member, on copies of its arguments."""

from collections.abc import Collection, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import cached_property
from io import StringIO
from typing import Any, NamedTuple

import numpy as np

from ... import emulator
from ...runtime.arrays.array import Array
from ...runtime.arrays.readers import read
from ...runtime.arrays.views import unwrapped
from ...runtime.backends.emulated import arrays as host
from ...runtime.backends.emulated.kernel import EmulatedLaunch, Pointed
from ...runtime.config import ANYWHERE
from ...runtime.contracts.binding import Binding
from ...runtime.contracts.evaluator import Slice
from ...runtime.contracts.member import Member
from ...runtime.contracts.sizes import Sizes
from ...runtime.contracts.steps import Values as StepValues
from ...runtime.contracts.steps import Walk
from ...runtime.dispatch import calls
from ...runtime.dispatch.function import Function
from ...runtime.dispatch.rehearsal import in_full, rehearse
from ...runtime.errors import CudaError
from ...runtime.schema.contracts import INPUT, Operand, Step
from ...runtime.types.signature import Kwargs
from ..harness.arguments import copied
from ..harness.comparing import Values

POISON = emulator.Options().poison

# Work is counted in the emulator's steps, which are unrelated to a composite's. One is
# about one instruction of a wave of threads, and takes some microseconds.
_STEPS_OF_A_CALL = 250  # the cost that a call is charged besides its launch
_MOST_STEPS = 3_000_000
_REFUSALS = TypeError, ValueError, OverflowError, CudaError


class RefusedError(Exception):
    """A real call with these arguments would raise before launching anything."""


class OverLimitError(RefusedError):
    """The contract allows a call, but a parameter or the GPU cannot take its launch."""


class TooLongError(Exception):
    """A launch was abandoned, because it exceeded its limit of work."""


@dataclass
class Run:
    """One call, with what its launch did.

    Attributes:
        kwargs: The arguments as they were before the call.
        arrays: Each array operand, as the kernel got it.
        launch: None if the grid is empty. For a composite, it is the last launch.
        steps: For a composite, each step that calls a function, and that call.
    """

    kwargs: Kwargs
    binding: Sizes
    arrays: dict[str, Array]
    launch: EmulatedLaunch | None
    trace: emulator.Trace = field(default_factory=lambda: emulator.Trace(0, {}))
    buffers: Sequence[emulator.Buffer] = ()
    steps: list[tuple[Step, "Run"]] = field(default_factory=list)

    @property
    def member(self) -> Member:
        return self.binding.member

    @property
    def outputs(self) -> list[str]:
        """The names of its outputs, without the optional ones that it did not make."""
        return [each.name for each in self.member.outputs if each.name in self.arrays]

    @property
    def has_work(self) -> bool:
        """Whether it launched a kernel, or is made only of copies."""
        steps = self.member.contract.steps
        return bool(self.launch or (steps and not any(each.function for each in steps)))

    def launches(self) -> list[EmulatedLaunch]:
        """Return its launch, or those of its steps."""
        if self.steps:
            return [launch for _, run in self.steps for launch in run.launches()]
        return [self.launch] if self.launch else []

    def values(self, name: str) -> Values:
        return host.values_of(self.arrays[name])

    @cached_property
    def results(self) -> dict[str, Values]:
        """What the caller can see: the outputs, and then the written inputs."""
        names = *self.outputs, *calls.written(self.binding)
        results = {name: self.values(name) for name in names}
        for name, held in self.binding.within.items():
            if not held.is_const:
                results[name] = host.values_of(host.adopt(read(held.value)))
        return results

    def memory_of(self, name: str) -> tuple[emulator.Buffer, emulator.Argument] | None:
        """Return the emulator's record of an array, if the kernel got its address."""
        pairs = ((b, a) for b in self.buffers for a in b.arguments if a.name == name)
        return next(pairs, None)

    def site_of_store(self, name: str) -> emulator.Site | None:
        """Return the site of the last store to an array, or the kernel's start."""
        for step, run in reversed(self.steps):
            for own, each in (*step.results.items(), *step.arguments.items()):
                if each == name and (own in step.results or own in run.results):
                    return run.site_of_store(own)
        found = self.memory_of(name)
        number = found[0].store_site if found else None
        return self.launch.kernel.translated.site_of(number) if self.launch else None


def as_step(step: Step, problem: str) -> str:
    """Reword the problem of a step's function as a problem of the composite."""
    line = step.text.removeprefix("@run").strip()
    return f"has a step, `{line}`{step.place and f' at {step.place}'}, that {problem}"


class FaultedError(Exception):
    """The emulator stopped a call."""

    def __init__(self, run: Run, fault: emulator.Fault) -> None:
        super().__init__(fault.problem)
        self.run, self.fault, self.problem = run, fault, fault.problem


class Manner(NamedTuple):
    """How to make a call. `Runner.run` describes the fields."""

    poison: bytes
    finds_races: bool
    continues: bool


class Runner:
    """Runs calls, each from the same state of the module's variables.

    Attributes:
        steps: The work done so far. Unlike time, it is the same in every run.
        most_steps: The steps after which a launch is abandoned.
    """

    def __init__(self, function: Function) -> None:
        """Make a runner for a function, and for the other functions of its module."""
        self._function, self.steps = function, 0
        self.most_steps: float = _MOST_STEPS
        self._first_values: dict[emulator.Buffer, Values] = {}

    def run(
        self,
        member: Member,
        kwargs: Kwargs,
        poison: bytes = POISON,
        finds_races: bool = True,
        continues: bool = False,
    ) -> Run:
        """Make a call. With `continues`, variables keep the previous call's values."""
        binding = self.bound(member, copied(kwargs))
        return self.carry_out(binding, kwargs, Manner(poison, finds_races, continues))

    def bound(self, member: Member, kwargs: Kwargs) -> Sizes:
        """Bind a call to this member, even if its family would choose another."""
        if not member.contract.steps:
            return bound(member, kwargs)
        function = self.function_for(member.overload.family)
        try:
            call = function.read((), kwargs, has_driver=True)
            return rehearse(
                function, call._replace(candidates=[member]), None, _untuned
            ).sizes
        except _REFUSALS as error:
            raise RefusedError(error) from None

    def function_for(self, family: str) -> Function:
        return self._function.sibling(family)

    def carry_out(self, binding: Sizes, kwargs: Kwargs, manner: Manner) -> Run:
        """Make a call that has been bound, on its own arrays."""
        if not isinstance(binding, Binding):
            return _Steps(self, Run(kwargs, binding, {}, None), manner).take_all()
        poison, finds_races, continues = manner
        for operand in binding.member.outputs:
            _mark_as_new(binding, operand.name)
        try:
            _, arrays, submission = calls.made_ready(binding)
        except _REFUSALS as error:
            raise OverLimitError(error) from None
        run = Run(kwargs, binding, arrays, in_contracts_words(binding, submission))
        for array in arrays.values():
            if array.is_new and array.fill is None:
                items = host.memory_of(array)
                items[...] = np.frombuffer(poison * items.itemsize, items.dtype)[0]
        if run.launch and not continues:
            self._restore_variables(run.launch)
        finds_races &= bool(run.launch and run.launch.finds_races)
        self.start(run, emulator.Options(finds_races, poison, tracks_stores=True))
        return run

    def start(self, run: Run, options: emulator.Options, most_steps: float = 0) -> None:
        """Launch a run, and record in it what the launch did."""
        before = self.steps = self.steps + _STEPS_OF_A_CALL

        def count(blocks: int, steps: int) -> None:
            self.steps = before + steps
            if steps > (most_steps or self.most_steps):
                raise TooLongError

        if run.launch:
            try:
                with redirect_stdout(StringIO()):  # for a kernel's printf
                    run.trace, run.buffers = run.launch.run(
                        options._replace(report=count)
                    )
            except emulator.Fault as fault:
                raise FaultedError(run, fault) from None

    def _restore_variables(self, launch: EmulatedLaunch) -> None:
        for region, buffer in launch.kernel.module.buffers.items():
            if buffer.is_writable and region < emulator.FIRST_HELD:
                if buffer not in self._first_values:
                    self._first_values[buffer] = buffer.data.copy()
                buffer.data[...] = self._first_values[buffer]


class _Steps(Walk):
    """Makes the call of a composite. Its arrays are NumPy's."""

    def __init__(self, runner: Runner, run: Run, manner: Manner) -> None:
        super().__init__(run.binding)
        self._runner, self._run, self._manner = runner, run, manner

    def take_all(self) -> Run:
        """Take the steps, and return the whole call."""
        run, sizes = self._run, self.sizes
        run.arrays |= sizes.arrays
        try:
            calls.check_assumptions(sizes, sizes.arrays)
        except ValueError as error:
            raise OverLimitError(error) from None
        passed = {n: getattr(v, "source", v) for n, v in sizes.given.items()}
        passed |= {name: calls.copy_of(sizes, name).source for name in sizes.copied}
        kept = [name for name, o in self.member.operands.items() if o.role != INPUT]
        for name, value in self.take_steps(passed, kept).items():
            if value is not None:
                run.arrays[name] = host.adopt(read(value))
        return run

    def call(
        self, step: Step, arguments: StepValues, wanted: tuple[str, ...]
    ) -> StepValues:
        run, function = self._run, self._runner.function_for(step.function)
        try:
            binding = _untuned(function.read((), arguments, has_driver=True), wanted)
        except _REFUSALS as error:
            raise RefusedError(error) from None
        try:
            part = self._runner.carry_out(binding, arguments, self._manner)
        except FaultedError as error:
            run.launch, error.run = error.run.launch, run
            error.problem = as_step(step, error.problem)
            raise
        run.steps.append((step, part))
        run.launch = part.launch or run.launch
        run.trace.blind_reads.update(part.trace.blind_reads | run.trace.blind_reads)
        if part.launch:  # Later steps see the variables as this one left them.
            self._manner = self._manner._replace(continues=True)
        return {name: part.arrays[name].source for name in wanted}

    def copy(self, step: Step, source: Any, target: Any) -> Any:
        if target is None:
            return unwrapped(source).copy()
        unwrapped(target)[...] = unwrapped(source)
        return target

    def sliced(self, array: Any, index: Any) -> Any:
        return unwrapped(array)[index, ...]


def _untuned(call: calls.Call, wanted: Collection[str]) -> Sizes:
    return in_full(call._replace(tuned=None), wanted)


def bound(member: Member, kwargs: Kwargs) -> Binding:
    """Bind a call to this member, even if its family would choose another."""
    backend, kwargs = member.overload.build.backend, dict(kwargs)
    dtype = None if "dtype" in member.operands else kwargs.pop("dtype", None)
    given: dict[str, Any] = {}
    try:
        for keyword, value in kwargs.items():
            array = backend.read(value)
            given[keyword] = (
                value if array is None or array is value else array.of(value)
            )
        return Binding(
            member, member.bind((), given), dtype, lambda: backend.place((), ANYWHERE)
        )
    except _REFUSALS as error:
        raise RefusedError(error) from None


def accepting(function: Function, kwargs: Kwargs) -> list[Member]:
    """Return the members that accept a call, starting with the one that would run."""
    try:
        call = function.read((), kwargs, has_driver=True)._replace(tuned=None)
        if function.dispatcher.is_composite:
            return [rehearse(function, call, None, _untuned).sizes.member]
        return [each.member for each in call.bindings(Binding)]
    except _REFUSALS as error:
        raise RefusedError(error) from None


def in_contracts_words(binding: Binding, submission: Any) -> EmulatedLaunch | None:
    """Return a submission's launch, with its arrays named as in the contract."""
    if not submission:
        return None
    launch: EmulatedLaunch = submission.prepared
    launch.kernel.translated  # noqa: B018 (It makes the variables that the kernel uses.)
    pairs = zip(binding.member.leaves, binding.leaves, strict=True)
    names = {
        leaf.field.offset: v.name
        for leaf, v in pairs
        if isinstance(v, (Operand, Slice))
    }
    pointed = [
        Pointed(offset, argument._replace(name=names.get(offset, argument.name)), shift)
        for offset, argument, shift in launch.pointed
    ]
    return launch._replace(pointed=pointed)


def _mark_as_new(binding: Binding, name: str) -> None:
    """Treat a passed output as an allocated one, unless it is also an input."""
    array = binding.arrays.get(name)
    sharers = [
        each
        for each in binding.arrays.values()
        if array and each.source is array.source
    ]
    if array and len(sharers) == 1 and binding.member.operands[name].shape is not None:
        array.is_new, array.fill = True, binding.fills.get(name)
