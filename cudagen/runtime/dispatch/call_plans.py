"""Turns a call that took the slow path into a plan, for C or Python to replay.

1. Bind the call once more, with tracers in the place of its numbers and shapes. That
   records a program, which computes every size and guards every branch.
2. Record steps, which copy inputs, allocate outputs and make the kernel's arguments.
3. Make a launch plan, which checks and packs those arguments as it would any others.

`native/call.h` tells how the result is replayed.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial

from ..arrays.array import Array
from ..arrays.tiling import Tiling
from ..backends.protocol import Device
from ..config import NOTHING
from ..contracts.binding import Binding
from ..contracts.evaluator import Slice
from ..contracts.tracer import value_of
from ..modules.module import lock
from ..native import encoding
from ..native.slots import ANY_RANK, slots_for
from ..native.specs import PlanSpec, ProgramSpec
from ..native.target import Target
from ..types.numbers import plain_number
from ..types.signature import Args, Kwargs
from . import plans
from .calls import Call, Outcome, library_wanting_determinism, written
from .recorder import Recorder, can_be_read, is_traceable

_MOST_PLANS = 64  # the most plans that one function keeps
_MOST_KINDS = 256  # the most kinds of call that one function tries to plan
# The most traces of one kind of call, whose sizes may take different branches.
_MOST_TRACES = 16


class CallPlans:
    """The call plans of one function.

    Attributes:
        made: The plans, the most recently used first. The C extension reads this list,
            so it is changed in place.
    """

    def __init__(self, returns: Sequence[str] | None, autocast: str) -> None:
        """Start with no plans, for a function with this `@autocast`.

        `returns` names arrays to return instead of the outputs.
        """
        self._returns, self._autocast = returns, autocast
        self.made: list[object] = []
        self._traces = Counter[object]()  # by kind of call
        self._offered = set[Hashable]()  # the keys that `learn_once` has seen

    def learn(self, args: Args, kwargs: Kwargs, call: Call, outcome: Outcome) -> None:
        """Add a plan for calls like this one, if they can have one."""
        binding = outcome.binding
        if _is_plannable(call, outcome) and self.may_trace(
            call, binding.member, *binding.copied
        ):
            self.keep(
                _Planner(call, args, kwargs, outcome).record(
                    self._returns, self._autocast
                )
            )

    def may_trace(self, call: Call, *details: Hashable) -> bool:
        """Count a call that had no plan, and return whether to make one.

        Tracing costs more than a call, so each kind is traced only a few times.
        """
        types = (len(v.shape) if type(v) is Array else type(v) for v in call.values)
        kind = details, *call.kwargs, *types
        if kind in self._traces or len(self._traces) < _MOST_KINDS:
            self._traces[kind] += 1
        return 0 < self._traces[kind] <= _MOST_TRACES and not plans.profiler

    def learn_once(self, key: Hashable, plan: Callable[[], object]) -> None:
        """Add a plan that a framework makes for its own calls, once for each `key`."""
        is_new = key not in self._offered and len(self._offered) < _MOST_KINDS
        if is_new and not plans.profiler:
            self._offered.add(key)
            self.keep(plan())

    def forget(self) -> None:
        """Drop the plans, as a reload or a profile must."""
        with lock:
            self.made.clear()
        self._traces.clear()
        self._offered.clear()

    def keep(self, plan: object) -> None:
        """Add a plan, unless it is None."""
        with lock:
            plans.holders.add(self)
            # A profile may have begun since the launch.
            if plan and not plans.profiler:
                self.made.insert(0, plan)
                del self.made[_MOST_PLANS:]


def _is_plannable(call: Call, outcome: Outcome) -> bool:
    """Return whether a plan can do all that this call did.

    A plan cannot warn, cannot copy an array that is inside a struct, and can read the
    arrays of only one library.
    """
    binding, arrays = outcome.binding, list(outcome.arrays.values())
    target = outcome.submission and outcome.submission.loaded
    if not (isinstance(target, Target) and call.is_repeatable):
        return False
    if library_wanting_determinism(binding):
        return False
    if not binding.arrays.keys() >= set(binding.copied):
        return False
    arrays += [binding.arrays[name] for name in binding.copied]
    if binding.has_asked_device and target.is_confined(arrays):
        return False
    computed_with = set[str]().union(*(m.computed_with for m in call.candidates))
    for name, value in binding.given.items():
        needs_tracer = name in computed_with or plain_number(value) is not None
        if needs_tracer and not is_traceable(value):
            return False
    return can_be_read(arrays)


class _Planner(Recorder):
    """Records the plan of a call that launches one kernel."""

    def __init__(
        self, call: Call, args: Args, kwargs: Kwargs, outcome: Outcome
    ) -> None:
        super().__init__(call, args, kwargs, next(iter(outcome.arrays.values())))
        self._outcome = outcome
        self._operands: dict[str, int] = {}  # the index of each operand's object

    def record(self, returns: Sequence[str] | None, autocast: str) -> object | None:
        """Return the plan, or None if this call cannot be replayed."""
        assert self._outcome.submission
        target = self._outcome.submission.loaded
        assert isinstance(target, Target)

        binding = self.call.choose(Binding)
        self._operands = self.operands(binding.member)
        self.guard_modes(returns is None, autocast)
        # Guard the stream. Another one may belong to a green context, which has only a
        # share of the GPU, and so other values for names such as `SMS`.
        if binding.has_asked_device:
            stream = partial(self.library.raw_stream, target.ordinal)
            self.step("expect", (stream, stream()))
        for name in binding.copied:
            self._operands[name] = self._copy(name)
        for name in binding.made:
            self._operands[name] = self._allocate(binding, name)
        arguments = self._arguments(binding)
        names = (
            [each.name for each in binding.member.outputs]
            if returns is None
            else returns
        )
        objects = [
            self._operands[n] if n in self._outcome.arrays else None for n in names
        ]
        result = self.returned(objects, as_tuple=returns is not None)
        first_effect = len(self.steps)
        self._add_effects(binding)

        launch = self._launch_plan(target, arguments)
        if not launch:
            return None
        config = binding.config
        shared = -1 if value_of(config.shared) is None else config.shared
        shape = *config.grid, *config.block, *(config.cluster or NOTHING), shared
        shape_registers = tuple(map(self.program.register_of, shape))
        return self.plan(
            first_effect,
            result,
            launch=launch,
            arguments=tuple(arguments),
            shape_registers=shape_registers,
        )

    def _arguments(self, binding: Binding) -> list[int]:
        """Return the index of the object for each of the kernel's arguments."""
        arguments = []
        for leaf, value in zip(binding.member.leaves, binding.leaves, strict=True):
            name = binding.source_of(leaf, value)
            index = self._operands[name] if name else self.value(value)
            is_slice = type(value) is Slice
            arguments.append(self.sliced(index, value.position) if is_slice else index)
        for index, (name, tiling) in binding.maps.items():
            arguments[index] = self._tensor_map(self.call.device(), name, tiling)
        return arguments

    def _add_effects(self, binding: Binding) -> None:
        """Tell the library which of the caller's arrays change, and fill outputs."""
        library, operands = self.library, self._operands
        changed = [operands[name] for name in written(binding)]
        if changed and library.note_write:
            self.step("call", library.note_write, [self.tuple_of(changed)])
        for name, source in binding.member.contract.copies.items():
            self.step("call", library.assign, [operands[name], operands[source]])
        for name, value in binding.fills.items():
            self.step("call", library.fill, [operands[name], self.value(value)])

    def _launch_plan(self, target: Target, arguments: list[int]) -> PlanSpec | None:
        samples = [self.samples[index] for index in arguments]
        fields = target.signature.fields
        slots = slots_for(fields, target.ordinal, samples)
        if slots is None or any(slot.rank != ANY_RANK for slot in slots):
            return None
        # A plan would hide the arrays inside a struct from torch and JAX.
        if any(slot.library for slot in slots[len(arguments) :]):
            return None
        # Drop these two checks, which are slow. The inputs' slots have made both, and
        # a new array is neither negated nor tracked by autograd.
        settled = "negated", "writable"
        for index, slot in enumerate(slots):
            ranges = [each for each in slot.ranges if each[0] not in settled]
            slots[index] = slot._replace(ranges=ranges)
        binding = self._outcome.binding
        spec = encoding.launch_spec(target, slots, ProgramSpec(), binding.config)
        return spec._replace(fills_gpu=binding.has_asked_device)

    def _copy(self, name: str) -> int:
        made = self._outcome.arrays[name].source
        return self.step("call", self.library.copy, [self._operands[name]], made)

    def _allocate(self, binding: Binding, name: str) -> int:
        shape, dtype = binding.made[name]
        made = self._outcome.arrays[name].source
        allocate, *arguments = self.library.allocation(self.like, shape, dtype)
        return self.step("call", allocate, list(map(self.value, arguments)), made)

    def _tensor_map(self, device: Device, name: str, tiling: Tiling) -> int:
        encode = device.tensor_map_encoder(tiling.dtype)
        address = self.step("call", self.library.address_of, [self._operands[name]])
        numbers = self.value(tiling.numbers())
        return self.step("call", encode, [address, numbers], sample=b"")
