"""Structs, vectors, C arrays, and types that only travel as bytes."""

import ctypes
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from ..arrays.array import Array
from ..errors import Refusal, describe
from .base import ACCEPTED, EXACT, CType


class Field(NamedTuple):
    name: str
    ctype: CType
    offset: int


class Opaque(CType):
    """A union, a struct with bit-fields, a tensor map, or an unknown aggregate."""

    def __init__(self, name: str, size: int) -> None:
        super().__init__(name, f"{size}s")

    def convert(self, value: Any, arrays: list[Array]) -> bytes:
        return self._copy(value, "")

    def _copy(self, value: Any, or_else: str) -> bytes:
        way_out = f"pass {or_else}a buffer of {self.size} bytes"
        if type(value).__name__ in ("CUtensorMap", "CUtensorMap_st"):
            value = ctypes.string_at(value.getPtr(), 128)  # It has no buffer protocol.
        try:
            data = memoryview(value).tobytes()
        except (TypeError, ValueError, BufferError):
            raise Refusal(TypeError, describe(value), way_out) from None
        if len(data) != self.size:
            raise Refusal(ValueError, f"a buffer of {len(data)} bytes", way_out)
        return data


class _Composite(Opaque):
    """A type made of others, each at its offset."""

    def _assemble(
        self, parts: Iterable[Field], values: Iterable[Any], arrays: list[Array]
    ) -> bytes:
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
    def __init__(self, name: str, element: CType, count: int) -> None:
        super().__init__(name, element.size * count)
        self.element, self.count = element, count
        self.holds_pointers = element.holds_pointers

    def _items(self) -> Iterator[Field]:
        for index in range(self.count):
            yield Field(f"[{index}]", self.element, index * self.element.size)

    def convert(self, value: Any, arrays: list[Array]) -> bytes:
        if not isinstance(value, (tuple, list)):
            return self._copy(value, f"a tuple or list of {self.count}, or ")
        self._expect(self.count, value)
        return self._assemble(self._items(), value, arrays)

    def decode(self, data: bytes) -> list[Any]:
        step, decode = self.element.size, self.element.decode
        return [decode(data[at : at + step]) for at in range(0, self.size, step)]

    def layout(self) -> Hashable:
        return self.element.layout(), self.count


class Record(_Composite):
    """A struct; or a vector such as float4, which also takes a tuple."""

    def __init__(
        self,
        name: str,
        tag: str,
        size: int,
        fields: list[Field],
        vector: bool,
        class_: Callable[[], type],
    ) -> None:
        super().__init__(name, size)
        self.tag = tag  # its own C++ name, whatever typedef `name` is
        self.fields, self.vector, self._class = fields, vector, class_
        self.holds_pointers = any(field.ctype.holds_pointers for field in fields)
        self._parts = [field._replace(name=f".{field.name}") for field in fields]

    def convert(self, value: Any, arrays: list[Array]) -> bytes:
        # Classes of other modules that include the same header are as good as ours.
        if built_as := getattr(value, "__cudagen_type__", None):
            if built_as is not self and built_as.layout() != self.layout():
                got = describe(value)
                if built_as.tag == self.tag:
                    got += " with another layout"
                raise Refusal(TypeError, got, f"build this module's {self._class_name}")
            values = (vars(value)[field.name] for field in self.fields)
            return self._assemble(self._parts, values, arrays)
        if not self.vector:
            return self._copy(value, f"{self._class_name}(...) or ")
        if isinstance(value, complex) and len(self.fields) == 2:
            value = value.real, value.imag
        if not isinstance(value, (tuple, list)):
            return self._copy(value, f"a tuple or list of {len(self.fields)}, or ")
        self._expect(len(self.fields), value)
        return self._assemble(self._parts, value, arrays)

    @property
    def _class_name(self) -> str:
        return self._class().__name__

    def decode(self, data: bytes) -> Any:
        values = {
            name: ctype.decode(data[offset : offset + ctype.size])
            for name, ctype, offset in self.fields
        }
        return tuple(values.values()) if self.vector else self._class()(**values)

    def closeness(self, value: Any) -> int:
        return EXACT if hasattr(value, "__cudagen_type__") else ACCEPTED

    def layout(self) -> Hashable:
        return self._layout

    @cached_property
    def _layout(self) -> Hashable:
        fields = tuple((name, ctype.layout(), at) for name, ctype, at in self.fields)
        return self.tag, self.size, fields
