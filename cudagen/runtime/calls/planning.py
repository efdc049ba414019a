"""Turns a call that has run into a plan that the C extension follows.

The binding is worked out once more, on traced numbers. That gives a program for the
sizes and guards; steps that make the outputs and the kernel's arguments; and a plan
for the launch, which checks those as it would any launch's.
"""

import copy
from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any

from ..arrays.array import HOST, Array
from ..cuda.fast import native, native_plan
from ..cuda.fast.slots import FLOAT, INTEGER, SAME, WHOLE, Slot, slots_for
from ..launching.build import Args, Kwargs
from ..launching.config import NOTHING
from ..types.checks import NO, YES
from ..types.numbers import plain_number
from .binding.arithmetic import LEAST, MOST
from .binding.binding import Binding
from .binding.tracing import Program, Traced, value_of
from .choosing import Request
from .running import Ran, objector, owner, written


def is_plannable(request: Request, binding: Binding, ran: Ran) -> bool:
    """A plan copies nothing, and knows one library's arrays."""
    arrays = ran.arrays.values()
    library = next(iter(arrays)).library if arrays else None
    if not (ran.loaded and library and request.repeatable) or binding.copied:
        return False
    if objector(binding) or binding.is_for_green_context:
        return False
    computed_with = set[str]().union(*(m.computed_with for m in request.candidates))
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


class Planner:
    def __init__(self, args: Args, kwargs: Kwargs, ran: Ran) -> None:
        """`args` and `kwargs` are as they were passed."""
        self._ran, self._keywords = ran, tuple(kwargs)
        self._library: Any = next(iter(ran.arrays.values())).library
        self._program, self._inputs = Program(), list[Slot]()
        # A replay's objects are the arguments, and then one from each step.
        self._samples, self._steps = [*args, *kwargs.values()], list[tuple[Any, ...]]()
        self._places: dict[str, int] = {}  # of the operands, among those objects

    def plan(self, request: Request, returns: Sequence[str] | None) -> Any:
        """None if the extension cannot follow it."""
        binding = self._traced(request)
        places, library, config = self._places, self._library, binding.config
        like = next(iter(self._ran.arrays.values())).source
        for guard in library.guards(like, bool(returns is None)):
            self._step("expect", guard, (), None)
        if binding.asked_device:  # Another stream may be a green context's.
            stream = partial(
                library.raw_stream,
                binding.member.flat.build.back_end.place(
                    list(self._ran.arrays.values()), config
                ),
            )
            self._step("expect", (stream, stream()), (), None)
        places |= {name: self._allocate(binding, name) for name in binding.made}
        arguments = tuple(
            places[name] if (name := binding.source_of(leaf, v)) else self._object(v)
            for leaf, v in zip(binding.member.leaves, binding.leaves, strict=True)
        )
        maps = {i: self._tensor_map(*each) for i, each in binding.maps.items()}
        arguments = tuple(maps.get(i, place) for i, place in enumerate(arguments))
        result = self._result(binding, returns)

        first_effect = len(self._steps)
        if library.note_write and (changed := [places[n] for n in written(binding)]):
            self._step("call", library.note_write, [self._tuple(changed)], None)
        for name, value in binding.fills.items():
            self._step("call", library.fill, [places[name], self._object(value)], None)

        loaded: Any = self._ran.loaded
        samples = [self._samples[place] for place in arguments]
        slots = slots_for(loaded, samples, with_parts=True)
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
        launch = native_plan.plan(loaded, slots, Program().packed(), self._ran.config)
        return launch and native.extension.call_plan(
            self._keywords,
            tuple(map(native_plan.row_of, self._inputs)),
            self._program.packed(),
            tuple(self._steps),
            first_effect,
            result,
            launch,
            arguments,
            shape,
        )

    def _traced(self, request: Request) -> Binding:
        args = tuple(map(self._input, request.args))
        kwargs, indices = {}, {}
        for index, keyword in enumerate(self._keywords, len(args)):
            if keyword in request.kwargs:
                kwargs[keyword] = self._input(request.kwargs[keyword])
                indices[keyword] = index
            else:  # It is `dtype`, which the candidates have settled.
                self._inputs.append(Slot(SAME, self._samples[index]))
        binding = request._replace(args=args, kwargs=kwargs).choose(Binding)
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
        if type(value) is tuple and Traced in map(type, value):
            return self._tuple(list(map(self._object, value)))
        if type(value) is not Traced:
            return self._step("constant", value, (), value)
        kind = float if isinstance(value.value, float) else int
        return self._step(kind.__name__, None, [value.register], kind(value.value))

    def _tuple(self, places: Sequence[int]) -> int:
        return self._step("tuple", None, places, None)

    def _allocate(self, binding: Binding, name: str) -> int:
        like = owner(binding, binding.member.operands[name])
        (shape, dtype), made = binding.made[name], self._ran.arrays[name].source
        allocate, *arguments = self._library.allocation(like.source, shape, dtype)
        return self._step("call", allocate, list(map(self._object, arguments)), made)

    def _tensor_map(self, name: str, tiling: Any) -> int:
        from ..cuda.tensor_maps.encoding import encoded

        encode = partial(encoded, self._ran.arrays[name].device, tiling.dtype)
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
