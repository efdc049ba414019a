"""Records the arithmetic of one call, as a program that the C extension can replay.

A `Traced` number acts as its value does. Each branch that is taken on one becomes a
guard, so the program accepts only calls that would take the same way through the code.
So whatever varies between calls and is computed with must be traced, or `pinned`.
"""

import struct
from collections.abc import Callable, Sequence
from functools import partialmethod
from itertools import chain
from math import prod
from typing import Any

from ...arrays.array import Array, contiguous_strides
from .arithmetic import compute


class Program:
    def __init__(self, inputs: int = 0) -> None:
        """The first registers are filled by whoever runs it."""
        self.registers: list[int | float] = [0] * inputs
        self.instructions: list[tuple[str, int, int, int]] = []  # target, operands
        self._known: dict[object, int] = {}

    def input(self, value: float) -> "Traced":
        self.registers.append(0)
        return Traced(self, len(self.registers) - 1, value)

    def array(self, array: Array) -> tuple[Any, tuple[Any, ...], tuple[Any, ...]]:
        """Inputs for its address, shape and strides, in the extension's order."""
        strides = array.strides or contiguous_strides(array.shape)
        address, shape = self.input(array.address), tuple(map(self.input, array.shape))
        return address, shape, tuple(map(self.input, strides))

    def register_of(self, value: Any) -> int:
        if type(value) is Traced:
            return value.register
        key = struct.pack("d", value) if isinstance(value, float) else int(value)
        if key not in self._known:
            self._known[key] = len(self.registers)
            self.registers.append(value if isinstance(value, float) else int(value))
        return self._known[key]

    def emit(self, name: str, a: int, b: int, value: Any) -> "Traced":
        if (name, a, b) not in self._known:
            self._known[name, a, b] = target = self.input(0).register
            self.instructions.append((name, target, a, b))
        return Traced(self, self._known[name, a, b], value)

    def store(self, value: Any, offset: int, size: int) -> None:
        """Among a launch's packed arguments."""
        self.instructions.append(("store", self.register_of(value), offset, size))

    def packed(self) -> tuple[Any, ...]:
        return tuple(self.registers), tuple(self.instructions)


def _reversed(name: str) -> Callable[["Traced", Any], Any]:
    return lambda self, other: apply(name, other, self)


class Traced:
    __slots__ = ("program", "register", "value")

    def __init__(self, program: Program, register: int, value: Any) -> None:
        self.program, self.register, self.value = program, register, value

    def _apply(self, name: str, other: Any) -> Any:
        return apply(name, self, other)

    __add__ = __radd__ = partialmethod(_apply, "+")
    __mul__ = __rmul__ = partialmethod(_apply, "*")
    __floordiv__, __rfloordiv__ = partialmethod(_apply, "//"), _reversed("//")
    __sub__, __mod__ = partialmethod(_apply, "-"), partialmethod(_apply, "%")
    __lt__, __gt__ = partialmethod(_apply, "<"), _reversed("<")
    __le__, __ge__ = partialmethod(_apply, "<="), _reversed("<=")
    __eq__ = partialmethod(_apply, "==")
    __ne__ = partialmethod(_apply, "!=")

    def __neg__(self) -> Any:
        return apply("*", self, -1)

    def __bool__(self) -> bool:
        return bool(pinned(self if type(self.value) is bool else self != 0))

    def __repr__(self) -> str:
        return repr(self.value)


def value_of(number: Any) -> Any:
    """For messages and samples. Nothing that a plan replays may depend on it."""
    return number.value if type(number) is Traced else number


def pinned(number: Any) -> Any:
    """The value, with a guard that it is the same in every replay."""
    if type(number) is Traced:
        expected = number.program.register_of(number.value)
        number.program.emit("guard", number.register, expected, None)
    return value_of(number)


def apply(name: str, a: Any, b: Any = 0) -> Any:
    if type(a) is not Traced and type(b) is not Traced:
        return compute(name, a, b)
    program: Program = (a if type(a) is Traced else b).program
    values = value_of(a), value_of(b)
    try:
        result = compute(name, *values)
    except (ArithmeticError, ValueError):
        pinned(a), pinned(b)  # Only these very values are known to fail.
        raise
    if not all(isinstance(value, (int, float)) for value in values):
        return result  # No number equals a dtype or None.
    if name == "sqrt" or any(isinstance(value, float) for value in values):
        name, a, b = f"float {name}", as_float(a), as_float(b)
    return program.emit(name, program.register_of(a), program.register_of(b), result)


def nearest(sizes: Sequence[Any], rows: Sequence[Sequence[float]]) -> Any:
    """The label of the first row with the least `scale * prod(map(max, sizes, own))`.

    A row is a label, a scale and its own sizes. One instruction replays all that.
    """
    values = [float(value_of(size)) for size in sizes]
    label = min(rows, key=lambda row: prod(map(max, values, row[2:]), start=row[1]))[0]
    program = next((size.program for size in sizes if type(size) is Traced), None)
    if not program:
        return label
    places = [program.register_of(as_float(size)) for size in sizes]
    table = len(program.registers)
    program.registers += [len(rows), len(places), *places, *chain(*rows)]
    return program.emit("nearest", table, table, label)


def as_float(number: Any) -> Any:
    if type(number) is not Traced:
        return float(number)
    if isinstance(number.value, float):
        return number
    return number.program.emit("float", number.register, 0, float(number.value))
