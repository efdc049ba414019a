"""Parameters whose C++ type is unknown, so that only their size can be checked."""

import ctypes

from ..arrays.array import Array
from ..arrays.readers import is_array
from ..errors import Refusal, describe
from ..schema.description import TypeInfo
from .aggregates import Opaque
from .base import CType
from .numbers import Floating, Integer, plain_number
from .pointer import Pointer, Reach, is_address


class Sized(CType):
    """A parameter of which only the size, and perhaps the PTX type, is known.

    Each value is converted by the rules of whichever type suits it: a pointer, an
    integer, a float or plain bytes.
    """

    def __init__(self, name: str, info: TypeInfo, reach: Reach) -> None:
        ptx, size = info.ptx, info.size  # A cubin has no PTX type.
        super().__init__(name, f"{size}s")
        self._ptx = ptx
        self.holds_pointers = size == 8 and ptx != "f"
        self._pointer = Pointer(name, TypeInfo("pointer", align=1, const=True), reach)
        self._bytes = Opaque(name, size)
        if ptx:
            # PTX writes `int` and `unsigned` alike, so either range fits.
            self._integer = Integer(name, size, signed=True)
            self._integer.allow(-(1 << 8 * size - 1), (1 << 8 * size) - 1)
            self._floating = Floating(name, f"float{8 * size}")

    def for_value(self, value: object) -> CType:
        pointer_like = value is None or is_address(value) or is_array(value)
        if pointer_like and self.holds_pointers:
            return self._pointer
        if not self._ptx:
            return self._bytes
        untyped_float = self._ptx == "b" and isinstance(plain_number(value), float)
        if self._ptx == "f" or (untyped_float and self.size in (2, 4, 8)):
            return self._floating
        return self._integer

    def convert(self, value: object, arrays: list[Array]) -> bytes:
        rules = self.for_value(value)
        if rules is self._bytes and not _has_size(value):
            way_out = f"pass a NumPy or ctypes scalar of {self.size} bytes"
            raise Refusal(TypeError, describe(value), way_out)
        if isinstance(rules, Integer) and self.size < 16:
            number = int(rules.convert(value, arrays))
            return number.to_bytes(self.size, "little", signed=number < 0)
        return rules.encode(value, arrays)


def _has_size(value: object) -> bool:
    """Return whether a value is a scalar or buffer that has a size of its own."""
    if type(value) in (int, float, bool):
        return False
    return isinstance(value, ctypes._SimpleCData) or not is_array(value)
