"""Floating-point formats, and arithmetic that is rounded exactly once.

NumPy rounds only to nearest, and has no fused multiply-add. For formats of up to 32
bits:

1. Compute in float64. A product is exact there, and a sum's error can be recovered.
2. Round that to *odd*: if bits were lost, set the last one. It then acts as a sticky
   bit.
3. Round to the narrow format, in any mode. The result is as if it had been rounded
   once.

No float is wider than float64, so its rarer operations use Python's exact fractions.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from .buffers import Values

NEAREST = "rn"
MODES = NEAREST, "rz", "rm", "rp"
TO_INTEGER: dict[str, Callable[[Values], Values]] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
    "rna": lambda x: np.trunc(x + np.copysign(0.5, x)),  # Ties go away from zero.
}


class Format(NamedTuple):
    """A binary floating-point format. Its values travel as unsigned integers."""

    bits: int
    fraction_bits: int
    least_exponent: int  # of a normal number
    largest: float
    nan: int  # the one that a GPU's operations give

    @property
    def raw(self) -> np.dtype[np.generic]:
        return np.dtype(f"u{self.bits // 8}")

    @property
    def sign(self) -> int:
        return 1 << self.bits - 1

    def decode(self, raw: Values) -> Values:
        """Return the values as float64."""
        if self is F64:
            return raw.view(np.float64)
        if self is E4M3:
            return _E4M3_VALUES[raw]
        if self is E5M2:
            return F16.decode(raw.astype(np.uint16) << 8)
        if self is BF16:
            return F32.decode(raw.astype(np.uint32) << 16)
        return raw.view(np.float16 if self is F16 else np.float32).astype(np.float64)

    def encode(self, values: Values, mode: str = NEAREST) -> Values:
        """Round float64 values to this format."""
        if self is F64:
            return values.view(np.uint64)
        if not (mode == NEAREST and (self is F32 or self is F16)):
            values = self.round(values, mode)
        if self is E4M3:
            magnitudes = np.searchsorted(_E4M3_VALUES[:127], abs(values))
            raw = (magnitudes | np.signbit(values) << 7).astype(np.uint8)
        else:
            carrier = "2" if self is F16 or self is E5M2 else "4"
            raw = values.astype(f"f{carrier}").view(f"u{carrier}")
            raw = (raw >> 8 * int(carrier) - self.bits).astype(self.raw)
        is_nan = np.isnan(values)
        return (
            np.where(is_nan, np.array(self.nan, self.raw), raw) if is_nan.any() else raw
        )

    def round(self, values: Values, mode: str) -> Values:
        """Round float64 values to those that this format has."""
        _, exponents = np.frexp(values)
        scale = np.maximum(exponents - 1, self.least_exponent) - self.fraction_bits
        rounded: Values = np.ldexp(TO_INTEGER[mode](np.ldexp(values, -scale)), scale)
        overflows = (abs(rounded) > self.largest) & np.isfinite(values)
        if not overflows.any():
            return rounded
        stays_finite = (
            (mode == "rz")
            | (values > 0) & (mode == "rm")
            | (values < 0) & (mode == "rp")
        )
        limit = np.copysign(np.where(stays_finite, self.largest, np.inf), values)
        return np.where(overflows, limit, rounded)

    def without_underflow(self, values: Values, mode: str) -> Values:
        """Zero the values that would be subnormal after rounding to full precision."""
        unlimited = self._replace(least_exponent=-2000).round(values, mode)
        return np.where(abs(unlimited) < 2.0**self.least_exponent, values * 0, values)

    def flush(self, raw: Values) -> Values:
        """Replace subnormal numbers with zeros of their sign."""
        is_tiny = raw & self.sign - 1 < 1 << self.fraction_bits
        return np.where(is_tiny, raw & self.sign, raw)


F64 = Format(64, 52, -1022, np.finfo(np.float64).max.item(), 0xFFF8 << 48)
F32 = Format(32, 23, -126, np.finfo(np.float32).max.item(), 0x7FFFFFFF)
TF32 = Format(32, 10, -126, (2 - 2.0**-10) * 2.0**127, 0x7FFFE000)
F16 = Format(16, 10, -14, 65504.0, 0x7FFF)
BF16 = Format(16, 7, -126, (2 - 2.0**-7) * 2.0**127, 0x7FFF)
E4M3 = Format(8, 3, -6, 448.0, 0x7F)
E5M2 = Format(8, 2, -14, 57344.0, 0x7F)
FORMATS = {
    "f64": F64,
    "f32": F32,
    "tf32": TF32,
    "f16": F16,
    "bf16": BF16,
    "e4m3": E4M3,
    "e5m2": E5M2,
}


def _e4m3_values() -> Values:
    exponents, fractions = np.divmod(np.arange(128), 8)
    values = np.ldexp(fractions + 8.0 * (exponents > 0), np.maximum(exponents, 1) - 10)
    values[-1] = np.nan  # It has no infinity.
    return np.concatenate([values, -values])


_E4M3_VALUES = _e4m3_values()


def two_sum(a: Values, b: Values) -> tuple[Values, Values]:
    """Return the float64 sum, and the exact error of its rounding (Knuth)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def sum_to_odd(a: Values, b: Values, mode: str = NEAREST) -> Values:
    """Add, rounding to odd. `mode` only decides the sign of an exact zero."""
    total, error = two_sum(a, b)
    if mode == "rm":
        total = -(-a - b)
    is_inexact = (error > 0) | (error < 0)  # The error is NaN if the sum is infinite.
    if not is_inexact.any():
        return total
    bits = total.view(np.int64)
    truncated = bits - (is_inexact & (np.signbit(error) != np.signbit(total)))
    return (truncated | is_inexact).view(np.float64)


def sum_float64(a: Values, b: Values, mode: str) -> Values:
    """Add float64 values, in any mode."""
    total, error = two_sum(a, b)
    if mode == NEAREST:
        return total
    if mode == "rm":
        total = -(-a - b)
    overflowed = np.isinf(total) & np.isfinite(a) & np.isfinite(b)
    error = np.where(overflowed, -total, error)
    goal = {"rz": np.zeros(1), "rm": np.array([-np.inf]), "rp": np.array([np.inf])}[
        mode
    ]
    is_past = np.where(goal > total, error > 0, (error < 0) & (goal < total))
    return np.where(is_past, np.nextafter(total, goal), total)


def fma_float64(a: Values, b: Values, c: Values) -> Values:
    """Return a * b + c, rounded once to nearest (Boldo and Melquiond, 2008)."""
    a, b, c = np.broadcast_arrays(a, b, c)
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    rest = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total, error = two_sum(product, c)
    correction = sum_to_odd(rest, error)
    result = np.where(correction == 0, total, total + correction)
    # The steps above are exact only if none overflows, or loses bits to underflow.
    is_extreme = ~np.isfinite(correction + total) | (
        (abs(product) < 2.0**-900) & (a != 0) & (b != 0)
    )
    if is_extreme.any():
        extremes = (each[is_extreme] for each in (a, b, c))
        result[is_extreme] = exactly("fma", NEAREST, *extremes)
    return result


def _halves(x: Values) -> tuple[Values, Values]:
    """Split into two numbers of 26 bits, whose products are exact (Veltkamp)."""
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _square_root(x: Fraction) -> Fraction:
    """Return a value that rounds as the root does: exact, or with a sticky last bit."""
    shift = 1200  # bits, enough for the smallest subnormal
    scaled = int(x * 4**shift)
    root = math.isqrt(scaled)
    return Fraction(2 * root + (root * root != scaled), 2 ** (shift + 1))


_EXACT: dict[str, tuple[Callable[..., Values], Callable[..., Fraction]]] = {
    "mul": (np.multiply, lambda a, b: a * b),
    "div": (np.divide, lambda a, b: a / b),
    "sqrt": (np.sqrt, _square_root),
    "fma": (lambda a, b, c: a * b + c, lambda a, b, c: a * b + c),
}


def exactly(operation: str, mode: str, *operands: Values) -> Values:
    """Do a float64 operation in any mode, with fractions, one lane at a time."""
    operands = tuple(np.broadcast_arrays(*operands))
    approximate, exact = _EXACT[operation]
    result = np.array(approximate(*operands))  # It is right for zeros and infinities.
    is_ordinary = np.isfinite(operands).all(axis=0)
    if operation == "fma":
        a, b, c = operands
        is_finite = np.isfinite(a) & np.isfinite(b)  # Its product cannot overflow.
        result = np.where(
            is_finite & np.isinf(c), c, -(-a * b - c) if mode == "rm" else result
        )
    elif operation == "sqrt":
        is_ordinary &= operands[0] > 0
    elif operation == "div":
        is_ordinary &= operands[1] != 0
    for index in np.flatnonzero(is_ordinary):
        if value := exact(*(Fraction(float(each[index])) for each in operands)):
            result[index] = _rounded(value, mode)
    return result


def _rounded(value: Fraction, mode: str) -> float:
    try:
        nearest = float(value)
    except OverflowError:
        nearest = math.inf if value > 0 else -math.inf
    if mode == NEAREST:
        return nearest
    rounds_up = mode == "rp" or (mode == "rz" and value < 0)
    if nearest < value if rounds_up else nearest > value:
        return math.nextafter(nearest, math.inf if rounds_up else -math.inf)
    return nearest
