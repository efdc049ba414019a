"""The types that only shaders have. Numbers and structs are those of any language."""

import math
import struct
from collections.abc import Callable, Hashable
from typing import Any

from ..arrays.array import Array, records
from ..common.errors import Refusal
from ..description.schema import TypeInfo
from ..types.aggregates import FixedArray, Opaque, StructType
from ..types.base import CType, Field, Numbers
from ..types.numbers import Bool, Floating, Integer, plain_number
from ..types.pointer import Pointer
from ..types.signature import Signature
from ..types.table import TypeTable

_KINDS = {"i": int, "I": int, "f": float}  # by the format of a field


class Strided(FixedArray):
    """A vector, matrix or array. With a count of 0, it is as long as its buffer."""

    def __init__(self, name: str, element: CType, count: int, stride: int) -> None:
        super().__init__(name, element, count)
        self.stride, self.size = stride, count * stride
        self.code = f"{self.size}s"
        self.shape: tuple[int, ...] = (count, *getattr(element, "shape", ()))

    def part(self, index: int) -> Field:
        return Field(f"[{index}]", self.element, index * self.stride)

    def convert(self, value: Any, arrays: list[Array]) -> bytes:
        # Only items can tell rows from columns, and be put where there are gaps.
        is_numeric = getattr(getattr(value, "dtype", None), "kind", "V") != "V"
        if (
            is_numeric
            and getattr(value, "ndim", 0)
            and (value.shape != self.shape or not self.numbers)
        ):
            value = value.tolist()
        return super().convert(value, arrays)

    @property
    def identity(self) -> Hashable:
        return super().identity, self.stride

    @property
    def numbers(self) -> Numbers | None:
        return self.element.numbers if self.stride == self.element.size else None


class NumberStruct(StructType):
    """A struct of 32-bit numbers, as most immediates are. One call packs it."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        layout = Signature("", self.fields, {}, self.size).layout
        self._pack: Callable[..., bytes] = layout.pack
        self._names = [field.name for field in self.fields]
        self._kinds = [_KINDS[field.ctype.code] for field in self.fields]

    def convert(self, value: Any, arrays: list[Array]) -> bytes:
        is_own = getattr(value, "__cudagen_type__", None) is self
        if is_own:
            numbers = [*map(value.__dict__.get, self._names)]
            if [*map(type, numbers)] == self._kinds:
                try:
                    return self._pack(*numbers)
                except (OverflowError, struct.error):
                    pass  # The fields' own checks say why.
        return super().convert(value, arrays)


class Buffer(Pointer):
    """A storage buffer. A contract sees a pointer; `layouts.py` checks what it gets."""

    def __init__(self, name: str, info: TypeInfo, held: CType, declared: int) -> None:
        """`declared` is the size of the struct that the shader names, or 0."""
        CType.__init__(self, name, "Q")
        self.dtype, self.const, self.held, self.checks = (
            info.dtype,
            info.const,
            held,
            [],
        )
        self.each, self.stride = held, held.size
        if isinstance(held, Strided) and held.name.startswith("array<"):
            self.each, self.stride = held.element, held.stride
        self.stores = None if self.dtype else records(self.stride)
        self.least = max(self.stride, held.size, declared)  # that WebGPU will bind

    def in_function(self, has_stated_dtype: bool) -> "Buffer":
        """Return it unchanged, as `layouts.py` also checks the dtypes of a function."""
        return self

    @property
    def open_end(self) -> tuple[int, int] | None:
        """The offset and stride of its array with no fixed length, if it has one."""
        last, offset = self.held, 0
        if isinstance(last, StructType):
            _, last, offset = last.fields[-1]
        if isinstance(last, Strided) and not last.count:
            return offset, last.stride
        return None


class Handle(Opaque):
    """A texture or a sampler, which passes through."""

    def convert(self, value: Any, arrays: list[Array]) -> bytes:
        return b""


class ShaderTypes(TypeTable):
    def _build(self, name: str, info: TypeInfo) -> CType:
        match info.kind:
            case "array":
                return Strided(name, self[info.element], info.length, info.stride)
            case "pointer":
                return Buffer(name, info, self[info.element], self._struct_size(name))
            case "handle":
                return Handle(name, 0)
            case "struct" if all(self[key].code in _KINDS for _, key, _ in info.fields):
                fields = list(map(self.field, info.fields))
                return NumberStruct(
                    name, info, fields, lambda: self._classes[info.class_]
                )
        return super()._build(name, info)

    def _struct_size(self, name: str) -> int:
        """Return the size of the struct of this name, with any `@size`; else 0."""
        structs = (each for each in self._infos.values() if each.kind == "struct")
        return next((each.size for each in structs if each.tag == name), 0)


def override_value(dtype: str, value: Any) -> float:
    """Checked here, since WebGPU would drop a fraction in silence."""
    ctype: CType = Bool(dtype)
    if dtype.startswith("float"):
        ctype = Floating(dtype, dtype)
    elif dtype != "bool":
        ctype = Integer(dtype, int(dtype[-2:]) // 8, signed=dtype[0] == "i")
    ctype.convert(value, [])
    number = plain_number(value)
    assert number is not None
    if not math.isfinite(number):
        raise Refusal(ValueError, str(number), "pass a finite number")
    return number
