"""Arrays and scalars on the host, given for a value that is made of numbers."""

import ctypes
import struct
from numbers import Number
from typing import Any, NamedTuple

from ..common.errors import Refusal, describe
from .base import Numbers

# By the letters of the struct module, which buffers use too.
_KINDS = {
    **dict.fromkeys("bhilqn", "int"),
    **dict.fromkeys("BHILQN", "uint"),
    **dict.fromkeys("efd", "float"),
    "?": "bool",
}


class HostValues(NamedTuple):
    dtype: str  # no name of a dtype, if its byte order is foreign
    value: Any
    size: int  # in bytes

    def tobytes(self) -> bytes:
        holder = (
            self.value if hasattr(self.value, "tobytes") else memoryview(self.value)
        )
        return bytes(holder.tobytes())

    def tolist(self) -> list[Any]:
        if hasattr(self.value, "__array_interface__"):
            return list(self.value.ravel().tolist())
        layout = memoryview(self.value).format
        return [number for (number,) in struct.iter_unpack(layout, self.tobytes())]

    def is_made_of(self, numbers: Numbers) -> bool:
        dtype = numbers.each.dtype or ""
        pairs = dtype in ("float32", "float64") and f"complex{16 * numbers.each.size}"
        return self.dtype in (dtype, pairs)


def read(value: Any) -> HostValues | None:
    """None for records, strings of bytes, and what has no buffer."""
    if hasattr(value, "__array_interface__") and hasattr(value, "dtype"):
        dtype = value.dtype
        if not dtype.name.startswith(("bool", "int", "uint", "float", "bf", "complex")):
            return None
        return HostValues(dtype.name if dtype.isnative else "", value, value.nbytes)
    try:
        view = memoryview(value)
    except (TypeError, ValueError, BufferError):
        return None
    kind = _KINDS.get(view.format.lstrip("@=<>!"))
    if kind is None or isinstance(value, (bytes, bytearray)):
        return None
    name = kind if kind == "bool" else f"{kind}{8 * view.itemsize}"
    return HostValues("" if view.format[0] in ">!" else name, value, view.nbytes)


def encode(values: HostValues, numbers: Numbers, size: int) -> bytes:
    """As a list of the same numbers would be. Memory that is right is only copied."""
    each, count = numbers.each, size // numbers.each.size
    as_it_is = values.is_made_of(numbers) or values.dtype in ("int8", "uint8")
    if as_it_is and values.size == size:
        return values.tobytes()
    items = values.tolist()
    given = len(items)
    if 2 * given == count and (numbers.paired or isinstance(items[0], complex)):
        items = [part for item in items for part in (item.real, item.imag)]
    if len(items) != count:
        wanted = count // 2 if numbers.paired else count
        if isinstance(values.value, (Number, ctypes._SimpleCData)):
            way_out = f"pass {wanted} numbers, not one"
            raise Refusal(TypeError, describe(values.value), way_out)
        raise Refusal(ValueError, f"{given} items", f"pass {wanted}")
    data = bytearray()
    try:
        for item in items:
            data += each.encode(item, [])
    except Refusal as refusal:
        raise refusal.within(f"[{len(data) // each.size}]", each.name) from None
    return bytes(data)
