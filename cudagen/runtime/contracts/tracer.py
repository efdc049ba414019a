"""Records the arithmetic of one call, as a program that the C extension can replay.

A `Tracer` number acts as its value does. Each branch that is taken on one becomes a
guard, so the program accepts only calls that would take the same way through the code.
So whatever varies between calls and is computed with must be traced, or `pinned`.
"""

import math
import operator
import struct
from collections.abc import Callable, Sequence
from functools import partialmethod
from itertools import chain
from math import prod
from typing import Any

from ..arrays.array import Array, contiguous_strides


class Program:
    def __init__(self, inputs: int = 0) -> None:
        """The first registers are filled by whoever runs it."""
        self.registers: list[int | float] = [0] * inputs
        self.instructions: list[tuple[str, int, int, int]] = []  # target, operands
        self._known: dict[object, int] = {}

    def input(self, value: float) -> "Tracer":
        self.registers.append(0)
        return Tracer(self, len(self.registers) - 1, value)

    def array(self, array: Array) -> tuple[Any, tuple[Any, ...], tuple[Any, ...]]:
        """Inputs for its address, shape and strides, in the extension's order."""
        strides = array.strides or contiguous_strides(array.shape)
        address, shape = self.input(array.address), tuple(map(self.input, array.shape))
        return address, shape, tuple(map(self.input, strides))

    def register_of(self, value: Any) -> int:
        if type(value) is Tracer:
            return value.register
        key = struct.pack("d", value) if isinstance(value, float) else int(value)
        if key not in self._known:
            self._known[key] = len(self.registers)
            self.registers.append(value if isinstance(value, float) else int(value))
        return self._known[key]

    def emit(self, name: str, a: int, b: int, value: Any) -> "Tracer":
        if (name, a, b) not in self._known:
            self._known[name, a, b] = target = self.input(0).register
            self.instructions.append((name, target, a, b))
        return Tracer(self, self._known[name, a, b], value)

    def store(self, value: Any, offset: int, size: int) -> None:
        """Among a launch's packed arguments."""
        self.instructions.append(("store", self.register_of(value), offset, size))

    def packed(self) -> tuple[Any, ...]:
        return tuple(self.registers), tuple(self.instructions)


def _reversed(name: str) -> Callable[["Tracer", Any], Any]:
    return lambda self, other: apply(name, other, self)


class Tracer:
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
    return number.value if type(number) is Tracer else number


def pinned(number: Any) -> Any:
    """The value, with a guard that it is the same in every replay."""
    if type(number) is Tracer:
        expected = number.program.register_of(number.value)
        number.program.emit("guard", number.register, expected, None)
    return value_of(number)


def apply(name: str, a: Any, b: Any = 0) -> Any:
    if type(a) is not Tracer and type(b) is not Tracer:
        return compute(name, a, b)
    program: Program = (a if type(a) is Tracer else b).program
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
    program = next((size.program for size in sizes if type(size) is Tracer), None)
    if not program:
        return label
    places = [program.register_of(as_float(size)) for size in sizes]
    table = len(program.registers)
    program.registers += [len(rows), len(places), *places, *chain(*rows)]
    return program.emit("nearest", table, table, label)


def as_float(number: Any) -> Any:
    if type(number) is not Tracer:
        return float(number)
    if isinstance(number.value, float):
        return number
    return number.program.emit("float", number.register, 0, float(number.value))


# MERGED: What each operator of a contract computes. `fast/c/program.h` must agree.
LEAST, MOST = -(2**63), 2**63 - 1


def _divide(a: Any, b: Any) -> Any:
    """Between integers it truncates, as C++ does."""
    if isinstance(a, float):
        return a / b
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


def _shift_left(a: int, b: int) -> int:
    return a << min(b, 64)  # It has overflowed by then, unless it is 0.


def _next_pow2(a: int, _: object) -> int:
    return 1 << operator.index(max(a, 1) - 1).bit_length()


# Each takes two operands, of one type.
OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "//": operator.floordiv,
    "%": operator.mod,
    "<<": _shift_left,
    ">>": operator.rshift,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    "min": min,
    "max": max,
    "cdiv": lambda a, b: -(-a // b),
    "next_pow2": _next_pow2,
    "sqrt": lambda a, _: math.sqrt(a),
}


def compute(name: str, a: Any, b: Any) -> Any:
    """Raises ArithmeticError, ValueError or TypeError."""
    if not (isinstance(a, (int, float)) and isinstance(b, (int, float))):
        if name not in ("==", "!="):
            raise TypeError(f"{name} takes numbers")
    elif isinstance(a, float) or isinstance(b, float):
        a, b = float(a), float(b)
    elif not (LEAST <= a <= MOST and LEAST <= b <= MOST):
        raise OverflowError("an integer overflows 64 bits")
    result = OPERATIONS[name](a, b)
    if type(result) is int and not LEAST <= result <= MOST:
        raise OverflowError("an integer overflows 64 bits")
    return result
