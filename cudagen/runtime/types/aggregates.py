"""Structs, vectors, C arrays, and types that can only be passed as bytes."""

import ctypes
import struct
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from numbers import Number
from typing import Any, NamedTuple

from ..arrays.array import Array, refuse_tracer
from ..errors import Refusal, describe
from ..schema.description import TypeInfo
from .base import ACCEPTED, EXACT, WIDENED, CType, Field, Numbers

_COMPLEX = "cuComplex", "cuFloatComplex", "cuDoubleComplex"

# The kind of number for each format letter of the buffer protocol
_KINDS = {
    **dict.fromkeys("bhilqn", "int"),
    **dict.fromkeys("BHILQN", "uint"),
    **dict.fromkeys("efd", "float"),
    "?": "bool",
}


class Opaque(CType):
    """A union, a struct with bit-fields, a tensor map, or an unknown aggregate."""

    def __init__(self, name: str, size: int) -> None:
        super().__init__(name, f"{size}s")

    def convert(self, value: object, arrays: list[Array]) -> bytes:
        if own := getattr(value, "__cudagen_bytes__", None):  # It is a tensor map.
            value = own(arrays)
        return self._copy(value, "")

    def _copy(self, value: Any, or_else: str) -> bytes:
        """Return a buffer's bytes. `or_else` names what else fits, for the message."""
        if self.name.endswith("CUtensorMap"):
            or_else = "cudagen.tensor_map(...) or "
        way_out = f"pass {or_else}a buffer of {self.size} bytes"
        if type(value).__name__ in ("CUtensorMap", "CUtensorMap_st"):
            value = ctypes.string_at(value.getPtr(), 128)  # It has no buffer protocol.
        try:
            data = memoryview(value).tobytes()
        except (TypeError, ValueError, BufferError):
            refuse_tracer(value)
            raise Refusal(TypeError, describe(value), way_out) from None
        if len(data) != self.size:
            raise Refusal(ValueError, f"a buffer of {len(data)} bytes", way_out)
        return data


class _Composite(Opaque):
    """A type made of others, each at its offset."""

    def _from_buffer(self, value: object, or_else: str) -> bytes:
        """Convert a host array number by number if possible, and else copy it."""
        numbers = self.numbers
        if numbers and (values := _read_host_values(value)):
            return _encode_host_values(values, numbers, self.size)
        return self._copy(value, or_else)

    def closeness(self, value: object) -> int:
        numbers, values = self.numbers, _read_host_values(value)
        if not (numbers and values):
            return WIDENED if isinstance(value, (int, float)) else ACCEPTED
        if values.size != self.size:
            return WIDENED
        return EXACT if values.is_made_of(numbers) else ACCEPTED

    def _assemble(
        self, parts: Iterable[Field], values: Iterable[Any], arrays: list[Array]
    ) -> bytes:
        """Encode each value into its field or item, and leave the padding zero."""
        data = bytearray(self.size)
        for (step, ctype, offset), value in zip(parts, values, strict=True):
            try:
                data[offset : offset + ctype.size] = ctype.encode(value, arrays)
            except Refusal as refusal:
                raise refusal.within(step, ctype.name) from None
        return bytes(data)

    def _expect(self, count: int, items: list[Any] | tuple[Any, ...]) -> None:
        if len(items) != count:
            raise Refusal(ValueError, f"{len(items)} items", f"pass {count}")


class FixedArray(_Composite):
    """A C array, which takes a tuple, a list or a host array."""

    def __init__(self, name: str, element: CType, count: int) -> None:
        super().__init__(name, element.size * count)
        self.element, self.count = element, count
        self.holds_pointers = element.holds_pointers

    def part(self, index: int) -> Field:
        return Field(f"[{index}]", self.element, index * self.element.size)

    def convert(self, value: object, arrays: list[Array]) -> bytes:
        if not isinstance(value, (tuple, list)):
            return self._from_buffer(value, f"a tuple or list of {self.count}, or ")
        self._expect(self.count, value)
        return self._assemble(map(self.part, range(self.count)), value, arrays)

    def decode(self, data: bytes) -> list[Any]:
        step, decode = self.element.size, self.element.decode
        return [decode(data[at : at + step]) for at in range(0, self.size, step)]

    @property
    def identity(self) -> Hashable:
        return self.element.identity, self.count

    @property
    def numbers(self) -> Numbers | None:
        return self.element.numbers


class StructType(_Composite):
    """A struct, or a vector such as `float4`, which also takes a tuple."""

    def __init__(
        self, name: str, info: TypeInfo, fields: list[Field], class_: Callable[[], type]
    ) -> None:
        super().__init__(name, info.size)
        self.tag, self.vector = info.tag, info.vector
        self.fields, self._class = fields, class_
        self.field_types = {field.name: field.ctype for field in fields}
        self._is_complex = info.vector and (
            (info.means or name) in _COMPLEX or info.tag.startswith("complex<")
        )
        self.holds_pointers = any(field.ctype.holds_pointers for field in fields)
        self._parts = [field._replace(name=f".{field.name}") for field in fields]

    def convert(self, value: object, arrays: list[Array]) -> bytes:
        # Another module's class fits too, if its name and layout are the same.
        if built_as := getattr(value, "__cudagen_type__", None):
            if built_as is not self and built_as.identity != self.identity:
                got = describe(value)
                if built_as.tag == self.tag:
                    got += " with another layout"
                raise Refusal(TypeError, got, f"build this module's {self._class_name}")
            values = (vars(value)[field.name] for field in self.fields)
            return self._assemble(self._parts, values, arrays)
        if not self.vector:
            # The source declares its own CUtensorMap struct.
            if hasattr(value, "__cudagen_bytes__"):
                return super().convert(value, arrays)
            return self._from_buffer(value, f"{self._class_name}(...) or ")
        scalars = (int, float, complex) if self._is_complex else complex
        if isinstance(value, scalars) and len(self.fields) == 2:
            value = value.real, value.imag
        if not isinstance(value, (tuple, list)):
            way = f"a tuple or list of {len(self.fields)}, or "
            return self._from_buffer(value, way)
        self._expect(len(self.fields), value)
        return self._assemble(self._parts, value, arrays)

    def part(self, index: int) -> Field:
        return self._parts[index]

    def make(self, /, **fields: object) -> Any:
        """Build the struct that users would pass."""
        return self._class()(**fields)

    @property
    def _class_name(self) -> str:
        return self._class().__name__

    def decode(self, data: bytes) -> Any:
        values = {
            name: ctype.decode(data[offset : offset + ctype.size])
            for name, ctype, offset in self.fields
        }
        return tuple(values.values()) if self.vector else self.make(**values)

    def closeness(self, value: object) -> int:
        if hasattr(value, "__cudagen_type__"):
            return EXACT
        real = self._is_complex and isinstance(value, float)  # NumPy's float64 too
        return WIDENED if real else super().closeness(value)

    @cached_property
    def numbers(self) -> Numbers | None:
        parts = [field.ctype.numbers for field in self.fields]
        kinds = {part and (part.each.identity, part.paired) for part in parts}
        filled = sum(field.ctype.size for field in self.fields) == self.size
        if len(kinds) != 1 or not parts[0] or not filled:
            return None
        return parts[0]._replace(paired=True) if self._is_complex else parts[0]

    @cached_property
    def identity(self) -> Hashable:
        fields = tuple((name, ctype.identity, at) for name, ctype, at in self.fields)
        return self.tag, self.size, fields


class HostValues(NamedTuple):
    """The numbers in a host array or scalar, passed for a vector, array or struct."""

    dtype: str  # empty if its byte order is not the native one
    value: Any
    size: int  # in bytes

    def tobytes(self) -> bytes:
        if hasattr(self.value, "tobytes"):
            return bytes(self.value.tobytes())
        return memoryview(self.value).tobytes()

    def tolist(self) -> list[Any]:
        if hasattr(self.value, "__array_interface__"):
            return list(self.value.ravel().tolist())
        layout = memoryview(self.value).format
        return [number for (number,) in struct.iter_unpack(layout, self.tobytes())]

    def is_made_of(self, numbers: Numbers) -> bool:
        """Return whether it holds these very numbers, or complex pairs of them."""
        dtype = numbers.each.dtype or ""
        if dtype in ("float32", "float64"):
            return self.dtype in (dtype, f"complex{16 * numbers.each.size}")
        return self.dtype == dtype


def _read_host_values(value: Any) -> HostValues | None:
    """Describe a buffer of numbers, or return None for records, bytes and the rest."""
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


def _encode_host_values(values: HostValues, numbers: Numbers, size: int) -> bytes:
    """Copy host values if their type matches, and else convert them one by one."""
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
