"""Turns a call that took the slow path into a plan, for C or Python to replay.

1. Bind the call once more, with tracers in the place of its numbers and shapes. That
   records a program, which computes every size and guards every branch.
2. Record steps, which copy inputs, allocate outputs and make the kernel's arguments.
3. Make a launch plan, which checks and packs those arguments as it would any others.

`native/call.h` tells how the result is replayed.
"""

import copy
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from numbers import Real
from typing import Any

from ..arrays.array import HOST, Array
from ..arrays.tiling import Tiling
from ..backends.protocol import Device
from ..config import NOTHING
from ..contracts.binding import Binding
from ..contracts.tracer import LEAST, MOST, Program, Tracer, value_of
from ..modules.module import lock
from ..native import encoding
from ..native.slots import ANY_RANK, FLOAT, INTEGER, SAME, WHOLE, Slot, slots_for
from ..native.specs import CallSpec, PlanSpec, ProgramSpec, Step
from ..native.target import Target
from ..types.base import NO, YES
from ..types.numbers import plain_number
from ..types.signature import Args, Kwargs
from . import plans
from .calls import Call, Outcome, library_wanting_determinism, written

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

    def __init__(self, returns: Sequence[str] | None) -> None:
        """Start with no plans. `returns` names arrays to return instead of outputs."""
        self._returns = returns
        self.made: list[object] = []
        self._traces = Counter[object]()  # by kind of call
        self._offered = set[Hashable]()  # the keys that `learn_once` has seen

    def learn(self, args: Args, kwargs: Kwargs, call: Call, outcome: Outcome) -> None:
        """Add a plan for calls like this one, if they can have one."""
        if not _is_plannable(call, outcome):
            return
        # Tracing costs more than a call, so each kind is traced only a few times.
        values = *call.args, *call.kwargs.values()
        types = (len(v.shape) if type(v) is Array else type(v) for v in values)
        copied = tuple(outcome.binding.copied)
        kind = outcome.binding.member, copied, *call.kwargs, *types
        if kind in self._traces or len(self._traces) < _MOST_KINDS:
            self._traces[kind] += 1
        if 0 < self._traces[kind] <= _MOST_TRACES:
            self._keep(_Planner(args, kwargs, outcome).plan(call, self._returns))

    def learn_once(self, key: Hashable, plan: Callable[[], object]) -> None:
        """Add a plan that a framework makes for its own calls, once for each `key`."""
        is_new = key not in self._offered and len(self._offered) < _MOST_KINDS
        if is_new and not plans.profiler:
            self._offered.add(key)
            self._keep(plan())

    def forget(self) -> None:
        """Drop the plans, as a reload or a profile must."""
        with lock:
            self.made.clear()
        self._traces.clear()
        self._offered.clear()

    def _keep(self, plan: object) -> None:
        with lock:
            plans.holders.add(self)
            # A profile may have begun since the launch.
            if plan and not plans.profiler:
                self.made.insert(0, plan)
                del self.made[_MOST_PLANS:]


def _is_plannable(call: Call, outcome: Outcome) -> bool:
    """Return whether a plan can do all that this call did.

    A plan warns of nothing, copies no array within a struct, and reads the arrays of
    one library.
    """
    binding, arrays = outcome.binding, list(outcome.arrays.values())
    target = outcome.submission and outcome.submission.loaded
    library = arrays[0].library if arrays else None
    if not (isinstance(target, Target) and library and call.is_repeatable):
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
        if needs_tracer and not _is_traceable(value):
            return False
    return all(
        array.library is library
        and array.memory is not HOST
        and array.writable
        and not array.negated
        and (array.contiguous or array.strides)
        and all(array.shape)
        and isinstance(array.source, library.array_class)
        and library.plannable(array.source)
        for array in arrays
    )


def _is_traceable(value: Any) -> bool:
    if hasattr(value, "__index__"):
        return bool(LEAST <= value <= MOST)
    return value is None or isinstance(value, (Array, Real))


class _Planner:
    """Traces one call, and records its steps.

    A replay builds a list of Python *objects*: the call's arguments, and then one
    result from each step. The methods that add a step return the index of its object.
    """

    def __init__(self, args: Args, kwargs: Kwargs, outcome: Outcome) -> None:
        """Start a plan. `args` and `kwargs` are as the caller passed them."""
        self._outcome, self._keywords = outcome, tuple(kwargs)
        first = next(iter(outcome.arrays.values()))
        self._library: Any = first.library
        self._like = first.source  # New arrays go on this one's device.
        self._program = Program()
        self._inputs: list[Slot] = []
        self._steps: list[Step] = []
        self._samples = [*args, *kwargs.values()]  # each object, as it was in this call
        self._operands: dict[str, int] = {}  # the index of each operand's object

    def plan(self, call: Call, returns: Sequence[str] | None) -> object | None:
        """Return the plan, or None if this call cannot be replayed."""
        assert self._outcome.submission
        target = self._outcome.submission.loaded
        assert isinstance(target, Target)

        binding = self._traced(call)
        self._add_guards(binding, target, is_outermost=returns is None)
        for name in binding.copied:
            self._operands[name] = self._copy(name)
        for name in binding.made:
            self._operands[name] = self._allocate(binding, name)
        arguments = self._arguments(call, binding)
        result = self._result(binding, returns)
        first_effect = len(self._steps)
        self._add_effects(binding)

        launch = self._launch_plan(target, arguments)
        if not launch:
            return None
        config = binding.config
        shared = -1 if value_of(config.shared) is None else config.shared
        shape = *config.grid, *config.block, *(config.cluster or NOTHING), shared
        shape_registers = tuple(map(self._program.register_of, shape))
        spec = CallSpec(
            inputs=encoding.slot_specs(self._inputs),
            keywords=self._keywords,
            steps=tuple(self._steps),
            first_effect=first_effect,
            result=result,
            program=ProgramSpec(*self._program.packed()),
            launch=launch,
            arguments=tuple(arguments),
            shape_registers=shape_registers,
        )
        return encoding.call_plan(spec)

    def _add_guards(self, binding: Binding, target: Target, is_outermost: bool) -> None:
        """Guard the library's state, such as its modes and its current device."""
        for guard in self._library.guards(self._like, is_outermost):
            self._step("expect", guard)
        # Guard the stream, since another one may belong to a green context.
        if binding.has_asked_device:
            stream = partial(self._library.raw_stream, target.ordinal)
            self._step("expect", (stream, stream()))

    def _arguments(self, call: Call, binding: Binding) -> list[int]:
        """Return the index of the object for each of the kernel's arguments."""
        arguments = []
        for leaf, value in zip(binding.member.leaves, binding.leaves, strict=True):
            name = binding.source_of(leaf, value)
            arguments.append(self._operands[name] if name else self._object(value))
        for index, (name, tiling) in binding.maps.items():
            arguments[index] = self._tensor_map(call.device(), name, tiling)
        return arguments

    def _add_effects(self, binding: Binding) -> None:
        """Tell the library which of the caller's arrays change, and fill outputs."""
        library, operands = self._library, self._operands
        changed = [operands[name] for name in written(binding)]
        if changed and library.note_write:
            self._step("call", library.note_write, [self._tuple(changed)])
        for name, value in binding.fills.items():
            self._step("call", library.fill, [operands[name], self._object(value)])

    def _launch_plan(self, target: Target, arguments: list[int]) -> PlanSpec | None:
        samples = [self._samples[index] for index in arguments]
        fields = target.signature.fields
        slots = slots_for(fields, target.ordinal, samples)
        if slots is None or any(slot.rank != ANY_RANK for slot in slots):
            return None
        # Only the slow path shows a framework the arrays within a struct.
        if any(slot.library for slot in slots[len(arguments) :]):
            return None
        # These facts are slow to read. The inputs' slots check both, and a new array
        # is neither negated nor tracked by autograd.
        settled = "negated", "writable"
        for index, slot in enumerate(slots):
            ranges = [each for each in slot.ranges if each[0] not in settled]
            slots[index] = slot._replace(ranges=ranges)
        binding = self._outcome.binding
        spec = encoding.launch_spec(target, slots, ProgramSpec(), binding.config)
        return spec._replace(fills_gpu=binding.has_asked_device)

    def _traced(self, call: Call) -> Binding:
        """Bind the call again, with a tracer for each number, address and extent."""
        args = tuple(map(self._input, call.args))
        kwargs, indices = {}, {}
        for index, keyword in enumerate(self._keywords, len(args)):
            if keyword in call.kwargs:
                kwargs[keyword] = self._input(call.kwargs[keyword])
                indices[keyword] = index
            else:  # This is `dtype=`, which has already narrowed the candidates.
                self._inputs.append(Slot(SAME, self._samples[index]))
        binding = call._replace(args=args, kwargs=kwargs).choose(Binding)
        member = binding.member
        for index, operand in enumerate(member.inputs[: len(args)]):
            self._operands[operand.name] = index
        for keyword, index in indices.items():
            self._operands[member.operand_for(keyword).name] = index
        return binding

    def _input(self, value: Any) -> Any:
        """Add a slot for the next argument, and return the argument as it is traced."""
        sample, program = self._samples[len(self._inputs)], self._program
        # If it is neither an array nor a number, the launch plan checks it.
        slot = Slot(WHOLE, sample, first_register=len(program.registers))
        if type(value) is Array:
            value, library = copy.copy(value), self._library
            ranges = [
                ("device", range(value.device, value.device + 1)),
                ("contiguous", YES if value.contiguous else NO),
                ("writable", YES),
                ("negated", NO),
            ]
            rank = len(value.shape)
            slot = slot._replace(
                kind=library.name, ranges=ranges, library=library, rank=rank
            )
            value.address, value.shape, value.strides = program.array(value)
        elif (number := plain_number(value)) is not None:
            slot = slot._replace(kind=FLOAT if isinstance(number, float) else INTEGER)
            value = program.input(number)
        self._inputs.append(slot)
        return value

    def _step(
        self,
        kind: str,
        payload: object = None,
        operands: Iterable[int] = (),
        sample: object = None,
    ) -> int:
        self._steps.append(Step(kind, payload, tuple(operands)))
        self._samples.append(sample)
        return len(self._samples) - 1

    def _object(self, value: object) -> int:
        """Add the steps that make a constant, a traced number, or a tuple of them."""
        if type(value) is tuple and Tracer in map(type, value):
            return self._tuple(list(map(self._object, value)))
        if type(value) is not Tracer:
            return self._step("constant", value, (), value)
        kind = float if isinstance(value.value, float) else int
        return self._step(kind.__name__, None, [value.register], kind(value.value))

    def _tuple(self, items: Sequence[int]) -> int:
        return self._step("tuple", operands=items)

    def _copy(self, name: str) -> int:
        made = self._outcome.arrays[name].source
        return self._step("call", self._library.copy, [self._operands[name]], made)

    def _allocate(self, binding: Binding, name: str) -> int:
        shape, dtype = binding.made[name]
        made = self._outcome.arrays[name].source
        allocate, *arguments = self._library.allocation(self._like, shape, dtype)
        return self._step("call", allocate, list(map(self._object, arguments)), made)

    def _tensor_map(self, device: Device, name: str, tiling: Tiling) -> int:
        encode = device.tensor_map_encoder(tiling.dtype)
        address = self._step("call", self._library.address_of, [self._operands[name]])
        numbers = self._object(tiling.numbers())
        return self._step("call", encode, [address, numbers], sample=b"")

    def _result(self, binding: Binding, returns: Sequence[str] | None) -> int:
        if returns is not None:
            return self._tuple([self._operands[name] for name in returns])
        outputs = [self._operands[output.name] for output in binding.member.outputs]
        if len(outputs) == 1:
            return outputs[0]
        return self._tuple(outputs) if outputs else self._object(None)
