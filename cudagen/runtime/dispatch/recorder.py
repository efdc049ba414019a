"""Records the parts that every call plan has: inputs, guards and steps."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from numbers import Real
from operator import getitem
from typing import Any

from ..arrays.array import HOST, Array
from ..contracts.member import Member
from ..contracts.tracer import LEAST, MOST, Program, Tracer, value_of
from ..native import encoding
from ..native.slots import FLOAT, INTEGER, SAME, WHOLE, Slot
from ..native.specs import CallSpec, ProgramSpec, Step
from ..types.base import NO, YES
from ..types.numbers import plain_number
from ..types.signature import Args, Kwargs
from .calls import Call

_NARROW_FLOATS = {"float16", "bfloat16"}


def can_be_read(arrays: Sequence[Array]) -> bool:
    """Return whether a plan can read such arrays, which must be of one library."""
    library = arrays[0].library if arrays else None
    return library is not None and all(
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


def is_traceable(value: Any) -> bool:
    """Return whether registers can hold all that a plan must know of an argument."""
    if hasattr(value, "__index__"):
        return bool(LEAST <= value <= MOST)
    return value is None or isinstance(value, (Array, Real))


def can_be_passed_on(call: Call) -> bool:
    """Return whether a plan can check a call's arguments, and then forward them."""
    return can_be_read(call.arrays) and all(map(is_traceable, call.values))


class Recorder:
    """Records the plan of one call.

    A replay builds a list of Python *objects*: the call's arguments, and then one
    result from each step. The methods that add a step return the index of its object.

    Attributes:
        call: The call, with a tracer for each number, address and extent.
        samples: Each object, as it was in this call.
    """

    def __init__(self, call: Call, args: Args, kwargs: Kwargs, like: Array) -> None:
        """Start a plan. `args` and `kwargs` are as the caller passed them."""
        self.library: Any = like.library
        self.like = like.source  # New arrays go on this one's device.
        self.program, self.samples = Program(), [*args, *kwargs.values()]
        self.steps: list[Step] = []
        self._keywords, self._count = tuple(kwargs), len(args)
        self._inputs: list[Slot] = []
        traced_args, traced = tuple(map(self._input, call.args)), dict(call.kwargs)
        flags = {name for member in call.candidates for name in member.declinable}
        flags |= {
            o.keyword for m in call.candidates for o in m.outputs if o.name in flags
        }
        for keyword, value in kwargs.items():
            # `dtype=`, or a bool that turns an optional output on or off, has decided
            # what this plan does. So a replay must pass the same value.
            if keyword not in traced or (keyword in flags and type(value) is bool):
                self._inputs.append(Slot(SAME, value))
            else:
                traced[keyword] = self._input(traced[keyword])
        self.call = call._replace(args=traced_args, kwargs=traced)

    def operands(self, member: Member) -> dict[str, int]:
        """Return the index of each argument, by the name of its operand."""
        names = [each.name for each in member.inputs[: self._count]]
        names += [
            member.operand_for(k).name if k in self.call.kwargs else ""
            for k in self._keywords
        ]
        return {name: index for index, name in enumerate(names) if name}

    def guard_modes(self, is_outermost: bool, autocast: str) -> None:
        """Guard the library's state, such as its modes and its current device.

        `autocast` is the function's `@autocast`, if it has one.
        """
        guards = self.library.guards(self.like, is_outermost)
        dtypes = {array.dtype for array in self.call.arrays}
        if is_outermost and autocast and (autocast == "low" or dtypes & _NARROW_FLOATS):
            guards += self.library.autocast_guards(self.like)
        for guard in guards:
            self.step("expect", guard)

    def returned(self, objects: Sequence[int | None], as_tuple: bool) -> int:
        """Add the steps that make a call's result. None stands for an absent output."""
        items = [self.value(None) if each is None else each for each in objects]
        if as_tuple or len(items) > 1:
            return self.tuple_of(items)
        return items[0] if items else self.value(None)

    def sliced(self, array: int, index: Any) -> int:
        """Add the steps that take one slice of an array."""
        whole, position = self.samples[array], value_of(index)
        sample = None if whole is None else whole[position]
        return self.step("call", getitem, [array, self.value(index)], sample)

    def call_of(
        self,
        function: Callable[..., Any],
        args: Sequence[int],
        kwargs: Mapping[str, int],
    ) -> int:
        """Add a step that calls a function with these objects."""
        if kwargs:
            function = partial(_call_with_keywords, function, len(args), tuple(kwargs))
        return self.step("call", function, [*args, *kwargs.values()])

    def forwarding(self, function: Callable[..., Any]) -> object | None:
        """Return a plan that passes the call on to another function, as it came."""
        count, first_effect = self._count, len(self.steps)
        kwargs = {keyword: index for index, keyword in enumerate(self._keywords, count)}
        return self.plan(first_effect, self.call_of(function, range(count), kwargs))

    def plan(self, first_effect: int, result: int, **launch: Any) -> object | None:
        """Return the plan, or None if it cannot be replayed."""
        inputs, program = encoding.slot_specs(self._inputs), ProgramSpec(
            *self.program.packed()
        )
        steps = tuple(self.steps)
        spec = CallSpec(
            inputs, self._keywords, steps, first_effect, result, program, **launch
        )
        return encoding.call_plan(spec)

    def _input(self, value: Any) -> Any:
        """Add a slot for the next argument, and return the argument as it is traced."""
        sample, program = self.samples[len(self._inputs)], self.program
        # If it is neither an array nor a number, the launch plan checks it.
        slot = Slot(WHOLE, sample, first_register=len(program.registers))
        if type(value) is Array:
            value, library = copy.copy(value), self.library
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

    def step(
        self,
        kind: str,
        payload: object = None,
        operands: Iterable[int] = (),
        sample: object = None,
    ) -> int:
        """Add a step. `native/specs.py` lists the kinds."""
        self.steps.append(Step(kind, payload, tuple(operands)))
        self.samples.append(sample)
        return len(self.samples) - 1

    def value(self, value: object) -> int:
        """Add the steps that make a constant, a traced number, or a tuple of them."""
        if type(value) is tuple and Tracer in map(type, value):
            return self.tuple_of(list(map(self.value, value)))
        if type(value) is not Tracer:
            return self.step("constant", value, (), value)
        kind = float if isinstance(value.value, float) else int
        return self.step(kind.__name__, None, [value.register], kind(value.value))

    def tuple_of(self, items: Sequence[int]) -> int:
        return self.step("tuple", operands=items)


def _call_with_keywords(
    function: Callable[..., Any], count: int, keywords: Sequence[str], *values: object
) -> Any:
    return function(*values[:count], **dict(zip(keywords, values[count:], strict=True)))
