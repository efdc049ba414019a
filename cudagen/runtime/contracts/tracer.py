"""A contract's arithmetic, and the tracer that records it for a plan to replay.

1. A call is worked out once with a `Tracer` in the place of each size and address.
2. A tracer acts as its value does, and adds each operation on it to a `Program`.
3. A branch on a tracer becomes a *guard*, so the program accepts only calls that would
   take the same branches.

So if a computation uses a number that may differ between calls, that number must be
either traced or `pinned`.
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

LEAST, MOST = -(2**63), 2**63 - 1  # A contract's integers have 64 bits.


def _divide(a: Any, b: Any) -> Any:
    """Divide as C++ does, which truncates between integers."""
    if isinstance(a, float):
        return a / b
    return abs(a) // abs(b) * (-1 if bool(a < 0) != bool(b < 0) else 1)


def _shift_left(a: int, b: int) -> int:
    return a << min(b, 64)  # Any longer shift would overflow just the same.


def _power(a: Any, b: Any) -> Any:
    """Raise to a power. As in C, a negative power of 0.0 is infinite."""
    if isinstance(a, float):
        return math.inf if a == 0 and b < 0 else math.pow(a, b)
    return a ** min(b, 64 + b % 2)  # Any higher power would overflow just the same.


def is_float_operation(name: str, a: Any, b: Any, floats: Any = float) -> bool:
    """Return whether an operator takes its operands as floats."""
    if (
        name in ("sqrt", "log2", "exp")
        or isinstance(a, floats)
        or isinstance(b, floats)
    ):
        return True
    return name == "**" and bool(b < 0)


def _next_pow2(a: int, _: object) -> int:
    return 1 << operator.index(max(a, 1) - 1).bit_length()


# What each operator computes, which `native/program.h` must match. Each takes two
# operands of one type, and a unary one ignores the second.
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
    "**": _power,
    "sqrt": lambda a, _: math.sqrt(a),
    "log2": lambda a, _: math.log2(a),
    "exp": lambda a, _: math.exp(a),
    "floor": lambda a, _: math.floor(a),
    "ceil": lambda a, _: math.ceil(a),
}


def compute(name: str, a: Any, b: Any) -> Any:
    """Apply an operator to plain values.

    Raises ArithmeticError, ValueError or TypeError if the result is not defined.
    """
    if not (isinstance(a, (int, float)) and isinstance(b, (int, float))):
        if name not in ("==", "!="):
            raise TypeError(f"{name} takes numbers")
    elif is_float_operation(name, a, b):
        a, b = float(a), float(b)
    elif not (LEAST <= a <= MOST and LEAST <= b <= MOST):
        raise OverflowError("an integer overflows 64 bits")
    result = OPERATIONS[name](a, b)
    if type(result) is int and not LEAST <= result <= MOST:
        raise OverflowError("an integer overflows 64 bits")
    return result


class Program:
    """Straight-line code over registers. Constants are registers' initial values."""

    def __init__(self, inputs: int = 0) -> None:
        """Reserve the first `inputs` registers, which each replay must fill."""
        self.registers: list[int | float] = [0] * inputs
        # Each is an operation's name, its target register, and its two operands.
        self.instructions: list[tuple[str, int, int, int]] = []
        self._known: dict[object, int] = {}  # the register of each constant or result

    def input(self, value: float) -> "Tracer":
        """Add a register that each replay fills, and which now has `value`."""
        self.registers.append(0)
        return Tracer(self, len(self.registers) - 1, value)

    def array(self, array: Array) -> tuple[Any, tuple[Any, ...], tuple[Any, ...]]:
        """Add inputs for an array's address, shape and strides, in that order."""
        strides = array.strides or contiguous_strides(array.shape)
        address, shape = self.input(array.address), tuple(map(self.input, array.shape))
        return address, shape, tuple(map(self.input, strides))

    def register_of(self, value: Any) -> int:
        """Return a tracer's register, or one that holds a constant."""
        if type(value) is Tracer:
            return value.register
        key = struct.pack("d", value) if isinstance(value, float) else int(value)
        if key not in self._known:
            self._known[key] = len(self.registers)
            self.registers.append(value if isinstance(value, float) else int(value))
        return self._known[key]

    def emit(self, name: str, a: int, b: int, value: Any) -> "Tracer":
        """Add an instruction, unless it is there already, and trace its `value`."""
        if (name, a, b) not in self._known:
            self._known[name, a, b] = target = self.input(0).register
            self.instructions.append((name, target, a, b))
        return Tracer(self, self._known[name, a, b], value)

    def store(self, value: Any, offset: int, size: int) -> None:
        """Have each replay write a value into the launch's packed arguments."""
        self.instructions.append(("store", self.register_of(value), offset, size))

    def packed(self) -> tuple[tuple[float, ...], tuple[tuple[str, int, int, int], ...]]:
        """Return the registers and the instructions, as a plan takes them."""
        return tuple(self.registers), tuple(self.instructions)


def _reversed(name: str) -> Callable[["Tracer", Any], Any]:
    return lambda self, other: apply(name, other, self)


class Tracer:
    """A number that records the arithmetic that is done with it."""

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
    """Return a number's present value, with no guard.

    This is for messages and samples. Nothing that a plan replays may depend on it.
    """
    return number.value if type(number) is Tracer else number


def pinned(number: Any) -> Any:
    """Return a number's value, and guard that it is the same in every replay."""
    if type(number) is Tracer:
        expected = number.program.register_of(number.value)
        number.program.emit("guard", number.register, expected, None)
    return value_of(number)


def apply(name: str, a: Any, b: Any = 0) -> Any:
    """Apply an operator, and record it if either operand is a tracer."""
    if type(a) is not Tracer and type(b) is not Tracer:
        return compute(name, a, b)
    program: Program = (a if type(a) is Tracer else b).program
    values = value_of(a), value_of(b)
    try:
        result = compute(name, *values)
    except (ArithmeticError, ValueError):
        # Guard on these exact values, since others might not fail.
        pinned(a), pinned(b)
        raise
    if not all(isinstance(value, (int, float)) for value in values):
        # A comparison with a dtype or None gives the same result for any number.
        return result
    if name == "**" and not any(isinstance(value, float) for value in values):
        bool(b < 0)  # Guard the exponent's sign, which decides the result's type.
    if is_float_operation(name, *values):
        name, a, b = f"float {name}", as_float(a), as_float(b)
    elif name in ("floor", "ceil"):
        name, b = "+", 0
    return program.emit(name, program.register_of(a), program.register_of(b), result)


def nearest(sizes: Sequence[Any], rows: Sequence[Sequence[float]]) -> Any:
    """Return the label of the row that minimises `scale * prod(map(max, sizes, own))`.

    Each row holds a label, a scale, and then the sizes `own`. The first row wins a tie.
    One instruction replays the whole search.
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
    """Convert a number or a tracer to a float."""
    if type(number) is not Tracer:
        return float(number)
    if isinstance(number.value, float):
        return number
    return number.program.emit("float", number.register, 0, float(number.value))
