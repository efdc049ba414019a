"""Integers, bool, enums, texture handles and floating types."""

import ctypes
import math
import operator
import sys
from collections.abc import Callable, Hashable
from enum import Enum
from numbers import Complex, Real
from typing import Any

from ..arrays.array import Array, refuse_tracer
from ..arrays.dtypes import item_size
from ..arrays.readers import is_array
from ..errors import Refusal, describe
from ..schema.description import SURFACES, TEXTURES
from .base import ACCEPTED, EXACT, SAME_KIND, Check, CType, Numbers, enforce

# Halfway between the largest float and 2**128; from here on, rounding overflows.
_FLOAT32_LIMIT = 2.0**128 - 2.0**103

# The classes of texture and surface objects: CuPy's, and those of cuda-bindings, which
# are named after the typedefs.
_TEXTURES, _SURFACES = {"TextureObject", *TEXTURES}, {"SurfaceObject", *SURFACES}


def plain_number(value: Any) -> int | float | None:
    """Return a scalar of Python, NumPy or ctypes as an int or float, or else None."""
    if isinstance(value, ctypes._SimpleCData):
        value = value.value
    if type(value).__name__ in ("datetime64", "timedelta64"):
        return None
    if not isinstance(value, Real):
        # A one-element tensor has __float__ too, but calling that would wait for the
        # GPU.
        if isinstance(value, (Complex, str, bytes, Array)) or is_array(value):
            return None
        if _dtype_of(value) == "bool":
            return int(value)
    if hasattr(value, "__index__"):
        return operator.index(value)
    return float(value) if hasattr(value, "__float__") else None


class Integer(CType):
    """An integer type of 1 to 16 bytes."""

    def __init__(self, name: str, size: int, signed: bool) -> None:
        code = {1: "b", 2: "h", 4: "i", 8: "q"}.get(size)
        super().__init__(name, (code if signed else code.upper()) if code else "16s")
        self.dtype = f"{'int' if signed else 'uint'}{8 * size}"
        low = -(1 << 8 * size - 1) if signed else 0
        self.allow(low, low + (1 << 8 * size) - 1)

    def allow(self, low: int, high: int) -> None:
        """Set the range of the values that it accepts, with both ends included."""

        def refusal(number: int) -> Refusal:
            return Refusal(OverflowError, _shown(number), f"it holds {low} to {high}")

        self.low, self.high = low, high
        # A check reads an attribute, and an int's `real` is the int itself.
        self.checks = [Check("real", range(low, high + 1), refusal)]

    def convert(self, value: object, arrays: list[Array]) -> int | bytes:
        number = value if type(value) is int else plain_number(value)
        if type(number) is not int:
            raise _not_a("an integer", value)
        if not self.low <= number <= self.high:
            enforce(self.checks, number)
        if self.size == 16:
            return number.to_bytes(16, "little", signed=number < 0)
        return number

    def decode(self, data: bytes) -> Any:
        return int.from_bytes(data, "little", signed=self.low < 0)

    def closeness(self, value: object) -> int:
        return EXACT if _dtype_of(value) == self.dtype else SAME_KIND

    @property
    def identity(self) -> Hashable:
        return self.low, self.high

    @property
    def numbers(self) -> Numbers:
        return Numbers(self)


class Bool(Integer):
    def __init__(self, name: str) -> None:
        super().__init__(name, 1, signed=False)
        self.dtype = "bool"
        self.allow(0, 1)

    def decode(self, data: bytes) -> bool:
        return any(data)

    def closeness(self, value: object) -> int:
        exact = isinstance(value, bool) or _dtype_of(value) == "bool"
        return EXACT if exact else ACCEPTED


class Enumeration(Integer):
    """An enum, which takes its own enumerators and any integer in its range."""

    def __init__(
        self,
        name: str,
        size: int,
        signed: bool | None,
        class_: Callable[[], type[Enum]],
    ) -> None:
        """Make an enum. If `signed` is None, both the signed and unsigned range fit."""
        super().__init__(name, size, size == 4 if signed is None else signed)
        self._class, self._least, self._span = class_, self.low, 1 << 8 * size
        if signed is None:
            self.allow(-self._span // 2, self._span - 1)

    @property
    def enumerators(self) -> list[int]:
        return [item.value for item in self._class()]

    def convert(self, value: object, arrays: list[Array]) -> int:
        if isinstance(value, Enum) and type(value) is not (current := self._class()):
            renumbered = current.__members__.get(value.name) != value
            if type(value).__name__ == current.__name__ and renumbered:
                got = f"{value!r}, which has a different number in this module"
                raise Refusal(TypeError, got, f"use this module's {current.__name__}")
        number = int(super().convert(value, arrays))
        return (number - self._least) % self._span + self._least

    def decode(self, data: bytes) -> Any:
        number = int.from_bytes(data, "little", signed=self._least < 0)
        # C++ allows values that have no name, such as a union of flags.
        return next((item for item in self._class() if item.value == number), number)

    def closeness(self, value: object) -> int:
        return EXACT if isinstance(value, self._class()) else ACCEPTED


class Handle(Integer):
    """A texture or surface object, which C++ declares as a plain integer."""

    def __init__(self, name: str, typedef: str) -> None:
        super().__init__(name, 8, signed=False)
        self._classes = _TEXTURES if typedef in _TEXTURES else _SURFACES

    def convert(self, value: Any, arrays: list[Array]) -> int | bytes:
        names = {each.__name__ for each in type(value).__mro__}
        if names & self._classes:
            # An empty array carries the lease that keeps the object alive.
            arrays.append(Array(0, None, (), None, True, None, None))
            arrays[-1].lease = value
            return int(getattr(value, "ptr", value))
        if names & (_TEXTURES | _SURFACES):
            wanted = "texture" if self._classes is _TEXTURES else "surface"
            raise Refusal(TypeError, describe(value), f"pass a {wanted} object")
        return super().convert(value, arrays)


class NarrowFloat:
    """The bit format of half, bfloat16 or an fp8 type."""

    def __init__(self, exponent_bits: int, fraction_bits: int, infinite: bool) -> None:
        self.bits = 1 + exponent_bits + fraction_bits
        self._fraction_bits = fraction_bits
        self._least_exponent = 2 - (1 << exponent_bits - 1)
        self._sign = 1 << self.bits - 1
        self._nan = self._sign - 1
        # Without infinities, only the all-ones pattern is reserved.
        self._infinity = self._sign - (1 << fraction_bits) if infinite else None
        self._first_reserved = self._infinity or self._nan
        self.largest = self.decode(self._first_reserved - 1)

    def encode(self, number: float) -> int:
        """Return a number's bits, rounded to nearest even, or raise OverflowError."""
        if math.isnan(number):
            return self._nan
        sign = self._sign if math.copysign(1, number) < 0 else 0
        if math.isinf(number):
            if self._infinity is None:
                raise OverflowError
            return sign | self._infinity
        if number == 0:
            return sign
        exponent = max(math.frexp(number)[1] - 1, self._least_exponent)
        steps = round(math.ldexp(abs(number), self._fraction_bits - exponent))
        # `steps` includes the implicit leading bit, which carries into the exponent.
        pattern = (exponent - self._least_exponent << self._fraction_bits) + steps
        if pattern >= self._first_reserved:
            raise OverflowError
        return sign | pattern

    def decode(self, bits: int) -> float:
        sign, pattern = -1.0 if bits & self._sign else 1.0, bits & self._nan
        if pattern >= self._first_reserved:
            return sign * math.inf if pattern == self._infinity else math.nan
        scale = max((pattern >> self._fraction_bits) - 1, 0)
        steps = pattern - (scale << self._fraction_bits)
        exponent = scale + self._least_exponent - self._fraction_bits
        return sign * math.ldexp(steps, exponent)


NARROW_FLOATS = {
    "float16": NarrowFloat(5, 10, infinite=True),
    "bfloat16": NarrowFloat(8, 7, infinite=True),
    "float8_e5m2": NarrowFloat(5, 2, infinite=True),
    "float8_e4m3fn": NarrowFloat(4, 3, infinite=False),
}


class Floating(CType):
    """A floating type. A finite number that would round to infinity is refused."""

    def __init__(self, name: str, dtype: str) -> None:
        # A Python float below `limit` needs no more checks, and is packed as it is.
        self.dtype, self._narrow = dtype, NARROW_FLOATS.get(dtype)
        if self._narrow:
            code = "H" if self._narrow.bits == 16 else "B"
            self.limit, self._largest = 0.0, self._narrow.largest
        elif dtype == "float32":
            code, self.limit, self._largest = "f", _FLOAT32_LIMIT, 3.4028235e38
        else:
            code, self.limit, self._largest = "d", math.inf, sys.float_info.max
        super().__init__(name, code)

    def convert(self, value: Any, arrays: list[Array]) -> int | float:
        if type(value) is float and abs(value) < self.limit:
            return value
        try:
            number = plain_number(value)
            if number is None:
                raise _not_a("a real number", value)
            rounded = float(number if self.code == "d" else _for_one_rounding(number))
            # A wider type, such as long double, may have silently become infinite.
            if math.isinf(rounded) and getattr(value, "value", value) != rounded:
                raise OverflowError
            if self._narrow:
                return self._narrow.encode(rounded)
            if self.limit <= abs(rounded) < math.inf:
                raise OverflowError
            return rounded
        except OverflowError:
            way_out = f"its largest value is {self._largest:g}"
            raise Refusal(OverflowError, _shown(value), way_out) from None

    def decode(self, data: bytes) -> Any:
        number = super().decode(data)
        return self._narrow.decode(number) if self._narrow else number

    def closeness(self, value: object) -> int:
        if _dtype_of(value) == self.dtype:
            return EXACT
        return SAME_KIND if isinstance(plain_number(value), float) else ACCEPTED

    @property
    def identity(self) -> Hashable:
        return self.dtype

    @property
    def numbers(self) -> Numbers:
        return Numbers(self)


def bytes_of(value: float, dtype: str) -> bytes:
    """Return a real number as one element of a dtype."""
    size = item_size(dtype)
    if dtype.startswith("complex"):
        return bytes_of(value, f"float{4 * size}").ljust(size, b"\0")
    if "float" in dtype and repr(value) not in ("0", "0.0"):
        return Floating(dtype, dtype).encode(value, [])
    return int(value).to_bytes(size, "little", signed=value < 0)


def _dtype_of(value: object) -> str:
    return str(getattr(value, "dtype", ""))


def _for_one_rounding(number: float) -> float:
    """Cut a large integer to 53 bits, so that narrowing it later rounds only once.

    The last bit is set if any were lost, which is known as rounding to odd.
    """
    excess = number.bit_length() - 53 if isinstance(number, int) else 0
    if excess <= 0:
        return number
    kept, lost = divmod(int(number), 1 << excess)
    return (kept | bool(lost)) << excess


def _not_a(wanted: str, value: object) -> Refusal:
    refuse_tracer(value)
    if is_array(value):
        return Refusal(TypeError, "an array", f"pass {wanted}, as .item() gives")
    return Refusal(TypeError, describe(value), f"pass {wanted}")


def _shown(number: float) -> str:
    if isinstance(number, int) and number.bit_length() > 256:
        return f"an integer of {number.bit_length()} bits"
    return repr(number)
