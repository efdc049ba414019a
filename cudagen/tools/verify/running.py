"""Emulates one call of one member, on copies of its arguments."""

from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import cached_property
from io import StringIO
from typing import Any

import numpy as np

from ... import emulator
from ...runtime.arrays.array import Array
from ...runtime.arrays.readers import read
from ...runtime.backends.emulated import arrays as host
from ...runtime.backends.emulated.kernel import EmulatedLaunch, Pointed
from ...runtime.config import ANYWHERE
from ...runtime.contracts.binding import Binding
from ...runtime.contracts.member import Member
from ...runtime.dispatch import calls
from ...runtime.dispatch.function import Function
from ...runtime.errors import CudaError
from ...runtime.schema.contracts import Operand
from ...runtime.types.signature import Kwargs
from ..harness.arguments import copied
from ..harness.comparing import Values

POISON = emulator.Options().poison

# A step is one instruction of a wave of threads, and takes some microseconds.
_STEPS_OF_A_CALL = 250  # the cost that a call is charged besides its launch
_MOST_STEPS = 3_000_000
_REFUSALS = TypeError, ValueError, OverflowError, CudaError


class RefusedError(Exception):
    """A real call with these arguments would raise before launching anything."""


class OverLimitError(RefusedError):
    """The contract allows a call, but a parameter or the GPU cannot take its launch."""


class TooLongError(Exception):
    """A launch was abandoned, because it exceeded its limit of steps."""


@dataclass
class Run:
    """One call, with what its launch did.

    Attributes:
        kwargs: The arguments as they were before the call.
        arrays: Each array operand, as the kernel got it.
        launch: None if the grid is empty.
    """

    kwargs: Kwargs
    binding: Binding
    arrays: dict[str, Array]
    launch: EmulatedLaunch | None
    trace: emulator.Trace = field(default_factory=lambda: emulator.Trace(0, {}))
    buffers: Sequence[emulator.Buffer] = ()

    @property
    def member(self) -> Member:
        return self.binding.member

    def values(self, name: str) -> Values:
        return host.values_of(self.arrays[name])

    @cached_property
    def results(self) -> dict[str, Values]:
        """What the caller can see: the outputs, and then the written inputs."""
        outputs = [each.name for each in self.member.outputs]
        results = {n: self.values(n) for n in [*outputs, *calls.written(self.binding)]}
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
        found = self.memory_of(name)
        number = found[0].store_site if found else None
        return self.launch.kernel.translated.site_of(number) if self.launch else None


class FaultedError(Exception):
    """The emulator stopped a call."""

    def __init__(self, run: Run, fault: emulator.Fault) -> None:
        super().__init__(fault.problem)
        self.run, self.fault = run, fault


class Runner:
    """Runs calls, each from the same state of the module's variables.

    Attributes:
        steps: The work done so far. Unlike time, it is the same in every run.
        most_steps: The steps after which a launch is abandoned.
    """

    def __init__(self) -> None:
        self.steps = 0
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
        binding = bound(member, copied(kwargs))
        for operand in member.outputs:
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
    names = {leaf.field.offset: v.name for leaf, v in pairs if isinstance(v, Operand)}
    pointed = [
        Pointed(offset, argument._replace(name=names.get(offset, argument.name)))
        for offset, argument in launch.pointed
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
