"""What each operator of a contract computes. `fast/c/program.h` must agree."""

import math
import operator
from collections.abc import Callable
from typing import Any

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
