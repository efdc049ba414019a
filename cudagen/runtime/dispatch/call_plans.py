"""Turns a call that has run into a plan that the C extension follows.

The binding is worked out once more, on traced numbers. That gives a program for the
sizes and guards; steps that make the outputs and the kernel's arguments; and a plan
for the launch, which checks those as it would any launch's.
"""

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any

from .. import native
from ..arrays.array import HOST, Array
from ..arrays.tiling import Tiling
from ..backends.protocol import Device
from ..config import NOTHING
from ..contracts.binding import Binding
from ..contracts.tracer import LEAST, MOST, Program, Tracer, value_of
from ..modules.module import lock
from ..native import encoding
from ..native.slots import FLOAT, INTEGER, SAME, WHOLE, Slot, slots_for
from ..native.target import Target
from ..types.base import NO, YES
from ..types.numbers import plain_number
from ..types.signature import Args, Kwargs
from . import plans
from .calls import Call, Outcome, library_wanting_determinism, written

_MOST_PLANS, _MOST_KINDS = 64, 256
_MOST_TRACES = 16  # for calls of one kind, whose sizes may take different branches


class CallPlans:
    """The plans of one function, the most recently used first."""

    def __init__(self, returns: Sequence[str] | None) -> None:
        self._returns = returns
        self.made: list[Any] = []
        self._traces, self._offered = Counter[object](), set[object]()

    def learn(self, args: Args, kwargs: Kwargs, call: Call, outcome: Outcome) -> None:
        """Add a plan for calls like this one, if they can have one."""
        if not (native.extension and _is_plannable(call, outcome)):
            return
        # Tracing costs more than a call, so calls that no plan takes must give up.
        values = *call.args, *call.kwargs.values()
        types = (len(v.shape) if type(v) is Array else type(v) for v in values)
        kind = outcome.binding.member, *call.kwargs, *types
        if kind in self._traces or len(self._traces) < _MOST_KINDS:
            self._traces[kind] += 1
        if 0 < self._traces[kind] <= _MOST_TRACES:
            self._keep(_Planner(args, kwargs, outcome).plan(call, self._returns))

    def learn_once(self, key: object, plan: Callable[[], object]) -> None:
        """Add a framework's own plan, which takes a call straight to that framework."""
        is_new = key not in self._offered and len(self._offered) < _MOST_KINDS
        if is_new and native.extension and not plans.profiler:
            self._offered.add(key)
            self._keep(plan())

    def forget(self) -> None:
        self.made.clear()
        self._traces.clear()
        self._offered.clear()

    def _keep(self, plan: object) -> None:
        with lock:
            plans.holders.add(self)
            if (
                plan and not plans.profiler
            ):  # A profile may have begun since the launch.
                self.made.insert(0, plan)
                del self.made[_MOST_PLANS:]


def _is_plannable(call: Call, outcome: Outcome) -> bool:
    """A plan copies nothing, and knows the arrays of one library."""
    binding, arrays = outcome.binding, list(outcome.arrays.values())
    target = outcome.submission and outcome.submission.loaded
    library = arrays[0].library if arrays else None
    if not (isinstance(target, Target) and library and call.is_repeatable):
        return False
    if binding.copied or library_wanting_determinism(binding):
        return False
    if binding.has_asked_device and target.is_confined(arrays):
        return False
    computed_with = set[str]().union(*(m.computed_with for m in call.candidates))
    return all(
        array.library is library
        and array.memory is not HOST
        and array.writable
        and all(array.shape)
        and isinstance(array.source, library.array_class)
        and library.plannable(array.source)
        for array in arrays
    ) and all(
        _is_traceable(value)
        or not (name in computed_with or plain_number(value) is not None)
        for name, value in binding.given.items()
    )


def _is_traceable(value: Any) -> bool:
    if hasattr(value, "__index__"):
        return bool(LEAST <= value <= MOST)
    return value is None or isinstance(value, (Array, Real))


class _Planner:
    """Traces one call."""

    def __init__(self, args: Args, kwargs: Kwargs, outcome: Outcome) -> None:
        """`args` and `kwargs` are as they were passed."""
        self._outcome, self._keywords = outcome, tuple(kwargs)
        first = next(iter(outcome.arrays.values()))
        self._library: Any = first.library
        self._like = first.source  # New arrays get its device.
        self._program, self._inputs = Program(), list[Slot]()
        # A replay's objects are the arguments, and then one from each step.
        self._samples, self._steps = [*args, *kwargs.values()], list[tuple[Any, ...]]()
        self._places: dict[str, int] = {}  # of the operands, among those objects

    def plan(self, call: Call, returns: Sequence[str] | None) -> Any:
        """None if the extension cannot follow it."""
        binding = self._traced(call)
        places, library, config = self._places, self._library, binding.config
        assert self._outcome.submission
        target = self._outcome.submission.loaded
        assert isinstance(target, Target)
        for guard in library.guards(self._like, bool(returns is None)):
            self._step("expect", guard, (), None)
        if binding.has_asked_device:  # Another stream may be a green context's.
            stream = partial(library.raw_stream, target.ordinal)
            self._step("expect", (stream, stream()), (), None)
        places |= {name: self._allocate(binding, name) for name in binding.made}
        arguments = tuple(
            places[name] if (name := binding.source_of(leaf, v)) else self._object(v)
            for leaf, v in zip(binding.member.leaves, binding.leaves, strict=True)
        )
        maps = {
            i: self._tensor_map(call.device(), *each)
            for i, each in binding.maps.items()
        }
        arguments = tuple(maps.get(i, place) for i, place in enumerate(arguments))
        result = self._result(binding, returns)

        first_effect = len(self._steps)
        if library.note_write and (changed := [places[n] for n in written(binding)]):
            self._step("call", library.note_write, [self._tuple(changed)], None)
        for name, value in binding.fills.items():
            self._step("call", library.fill, [places[name], self._object(value)], None)

        samples = [self._samples[place] for place in arguments]
        slots = slots_for(
            target.signature.fields, target.ordinal, samples, with_parts=True
        )
        # Only Python shows a framework the arrays within a struct.
        if slots is None or any(slot.library for slot in slots[len(samples) :]):
            return None
        # The inputs have been checked for this, which is slow, and the outputs are new.
        for index, slot in enumerate(slots):
            ranges = [each for each in slot.ranges if each[0] != "negated"]
            slots[index] = slot._replace(ranges=ranges)
        shared = -1 if value_of(config.shared) is None else config.shared
        numbers = *config.grid, *config.block, *(config.cluster or NOTHING), shared
        shape = tuple(map(self._program.register_of, numbers))
        launch = encoding.plan(
            target, slots, Program().packed(), self._outcome.binding.config
        )
        return launch and native.extension.call_plan(
            self._keywords,
            tuple(map(encoding.row_of, self._inputs)),
            self._program.packed(),
            tuple(self._steps),
            first_effect,
            result,
            launch,
            arguments,
            shape,
        )

    def _traced(self, call: Call) -> Binding:
        args = tuple(map(self._input, call.args))
        kwargs, indices = {}, {}
        for index, keyword in enumerate(self._keywords, len(args)):
            if keyword in call.kwargs:
                kwargs[keyword] = self._input(call.kwargs[keyword])
                indices[keyword] = index
            else:  # It is `dtype`, which the candidates have settled.
                self._inputs.append(Slot(SAME, self._samples[index]))
        binding = call._replace(args=args, kwargs=kwargs).choose(Binding)
        member = binding.member
        self._places = {o.name: i for i, o in enumerate(member.inputs[: len(args)])}
        self._places |= {member.operand_for(k).name: i for k, i in indices.items()}
        return binding

    def _input(self, value: Any) -> Any:
        """Adds the reader of the next argument, and gives what stands for it."""
        sample, program = self._samples[len(self._inputs)], self._program
        first = len(program.registers)
        slot = Slot(WHOLE, sample, first=first)  # Its parameter reads it.
        if type(value) is Array:
            value, library = copy.copy(value), self._library
            here = range(value.device, value.device + 1)
            ranges = [("device", here), ("writable", YES), ("negated", NO)]
            ranges += [("contiguous", YES if value.contiguous else NO)]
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

    def _step(self, name: str, payload: Any, operands: Any, sample: Any) -> int:
        self._steps.append((name, payload, tuple(operands)))
        self._samples.append(sample)
        return len(self._samples) - 1

    def _object(self, value: Any) -> int:
        if type(value) is tuple and Tracer in map(type, value):
            return self._tuple(list(map(self._object, value)))
        if type(value) is not Tracer:
            return self._step("constant", value, (), value)
        kind = float if isinstance(value.value, float) else int
        return self._step(kind.__name__, None, [value.register], kind(value.value))

    def _tuple(self, places: Sequence[int]) -> int:
        return self._step("tuple", None, places, None)

    def _allocate(self, binding: Binding, name: str) -> int:
        (shape, dtype), made = binding.made[name], self._outcome.arrays[name].source
        allocate, *arguments = self._library.allocation(self._like, shape, dtype)
        return self._step("call", allocate, list(map(self._object, arguments)), made)

    def _tensor_map(self, device: Device, name: str, tiling: Tiling) -> int:
        encode = device.tensor_map_encoder(tiling.dtype)
        address = self._step("call", self._library.address_of, [self._places[name]], 0)
        numbers = self._object(tiling.numbers())
        return self._step("call", encode, [address, numbers], b"")

    def _result(self, binding: Binding, returns: Sequence[str] | None) -> int:
        if returns is not None:
            return self._tuple([self._places[name] for name in returns])
        outputs = [self._places[output.name] for output in binding.member.outputs]
        if len(outputs) == 1:
            return outputs[0]
        return self._tuple(outputs) if outputs else self._object(None)
