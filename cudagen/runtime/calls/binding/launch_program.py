"""The program of a launch's plan: it fills in views' sizes, and checks arrays'."""

from typing import Any

from ...arrays.readers import read
from ...cuda.fast.slots import ANY_RANK, Slots
from ...launching.build import Checked
from .arithmetic import LEAST, MOST
from .tracing import Program


def program_for(slots: Slots, checked: Checked) -> tuple[Any, ...]:
    """Its first registers are the arrays' sizes. It gives `slots` their own registers.

    A LookupError if an array that must be checked has no slot.
    """
    program = Program(len(slots))
    for index, slot in enumerate(slots):
        if slot.rank == ANY_RANK:
            continue
        if slot.library:
            slots[index] = slot._replace(first=len(program.registers))
            _measure(program, slot.sample, slot.rules, slot.offset)
        else:  # A tensor map
            slots[index] = slot._replace(first=slots[slot.array].first)
    if bounds := checked.prototype.bounds:
        bounds.trace(program, slots.arrays, checked.args, checked.values)
    return program.packed()


def _measure(program: Program, value: object, view: Any, offset: int) -> None:
    array = read(value)
    _, shape, strides = program.array(array)
    numbers = view.measure(shape, strides, array.dtype) if view else ()
    for (_, index, at), number in zip(view.sizes if view else (), numbers, strict=True):
        bool(max(index.low, LEAST) <= number <= min(index.high, MOST))  # Guards
        program.store(number, offset + at, index.size)
