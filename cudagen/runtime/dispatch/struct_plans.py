"""Speeds up building a struct, once a similar one has passed every check.

The plan is a call plan with no launch, which takes the fields as keywords. Its slots
check the arrays, and its program checks the ranges of the numbers. Any other field gets
a step, which checks it as the slow path does.
"""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

from .. import native
from ..contracts.tracer import LEAST, MOST, Program
from ..modules.module import Module, lock
from ..native import encoding
from ..native.slots import FLOAT, INTEGER, WHOLE, Slot, slots_for
from ..native.specs import CallSpec, ProgramSpec, Step
from ..types.aggregates import StructType
from ..types.base import CType, Field
from ..types.kinds import kinds_of
from ..types.pointer import Pointer
from ..types.signature import Kwargs

_MOST_KINDS = 16  # the most combinations of field types that one class plans


class StructPlans(native.NativeBase):
    """The plans of one struct class.

    Calling it with a struct's fields returns their `StructType`, if a plan accepts
    them. Otherwise it returns None, and the slow path must check them.
    """

    def __init__(self, module: Module) -> None:
        self._module = module
        self._calls: list[object] = []
        self._kinds: set[object] = set()

    def _call(self, /, **fields: object) -> None:
        return None

    def _forget(self) -> None:
        self._calls.clear()
        self._kinds.clear()
        self._module.after_install.remove(self._forget)

    def learn(self, name: str, struct: StructType, fields: Kwargs) -> None:
        """Add a plan for fields like these, which the class `name` has accepted."""
        if len(self._kinds) >= _MOST_KINDS:
            return
        kind = kinds_of(map(fields.get, struct.field_types))
        with lock:  # A reload may have replaced the type since it checked the fields.
            is_current = struct is self._module.build().types.of_class(name)
            if is_current and kind not in self._kinds:
                if not self._kinds:
                    self._module.after_install.append(self._forget)
                self._kinds.add(kind)
                if plan := _plan(struct, fields):
                    self._calls.append(plan)


def _plan(struct: StructType, fields: Kwargs) -> object | None:
    program, inputs, steps = Program(), list[Slot](), list[Step]()
    for index, (name, value) in enumerate(fields.items()):
        ctype = struct.field_types[name]
        slot = _input(program, ctype, value)
        inputs.append(slot or Slot(WHOLE, value))
        if not slot:
            steps.append(Step("call", partial(_check, ctype.convert), (index,)))
    steps.append(Step("constant", struct))
    spec = CallSpec(
        inputs=encoding.slot_specs(inputs),
        keywords=tuple(fields),
        steps=tuple(steps),
        first_effect=len(steps),
        result=len(inputs) + len(steps) - 1,
        program=ProgramSpec(*program.packed()),
    )
    return encoding.call_plan(spec)


def _input(program: Program, ctype: CType, value: Any) -> Slot | None:
    """Return the slot that checks a field, or None if it needs a step."""
    slots = slots_for([Field("", ctype, 0)], 0, [value], with_parts=False)
    if not slots:
        return None
    slot, register = slots[0], len(program.registers)
    if slot.library and type(ctype) is Pointer:  # A struct may hold any GPU's arrays.
        return slot._replace(ranges=[r for r in slot.ranges if r[0] != "device"])
    if slot.kind == INTEGER and LEAST <= value <= MOST:
        number, low, high = program.input(value), slot.ctype.low, slot.ctype.high
        bool(max(low, LEAST) <= number <= min(high, MOST))  # This records guards.
    elif slot.kind == FLOAT and abs(value) < slot.ctype.limit:
        number, limit = program.input(float(value)), slot.ctype.limit
        bool(limit == inf or -limit < number < limit)
    else:
        return None
    return Slot(slot.kind, value, first_register=register)


def _check(convert: Callable[[Any, list[Any]], object], value: object) -> None:
    convert(value, [])
