"""Builds the types of a description, each when it is first needed."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

from ..schema.description import HANDLES, Placed, TypeInfo, spelling_of
from .aggregates import FixedArray, Opaque, StructType
from .base import CType, Field
from .numbers import Bool, Enumeration, Floating, Handle, Integer
from .pointer import Pointer, Reach, StructFields
from .stand_ins import ArrayView, StandIn, Struct, Tag
from .unknown import Sized

_QUALIFIERS = "const", "volatile", "__restrict__"


class TypeTable(dict[str, CType]):
    """The types of one module, by their keys in its description."""

    def __init__(
        self, infos: Mapping[str, TypeInfo], classes: Mapping[str, Any], reach: Reach
    ) -> None:
        """Take the module's struct and enum classes, and its back end's `reach`."""
        self._infos, self._classes, self._reach = infos, classes, reach

    def __missing__(self, key: str) -> CType:
        return self.setdefault(key, self._build(spelling_of(key), self._infos[key]))

    def field(self, placed: Placed) -> Field:
        name, key, offset = placed
        return Field(name, self[key], offset)

    def parameter(self, placed: Placed) -> Field:
        """Return a kernel's parameter. In a shader it accepts more than a field."""
        return self.field(placed)

    def of_class(self, name: str) -> CType | None:
        """Return the type of the struct or enum class with this name, or None."""
        key = self._keys_of_classes.get(name)
        return None if key is None else self[key]

    @cached_property
    def _keys_of_classes(self) -> dict[str, str]:
        return {info.class_: key for key, info in reversed([*self._infos.items()])}

    def _build(self, name: str, info: TypeInfo) -> CType:
        def class_() -> Any:
            return self._classes[info.class_]

        match info.kind:
            case "int" if (info.means or name) in HANDLES:
                return Handle(name, info.means or name)
            case "int":
                return Integer(name, info.size, bool(info.signed))
            case "bool":
                return Bool(name)
            case "enum":
                return Enumeration(name, info.size, info.signed, class_)
            case "float":
                return Floating(name, str(info.dtype))
            case "pointer":
                return self.pointer(name, info)
            case "sized":
                return Sized(name, info, self._reach)
        return self._aggregate(name, info, class_)

    def pointer(self, name: str, info: TypeInfo) -> Pointer:
        """Make a pointer, using the sign of its enum or the fields of its struct."""
        key = self._keys_of_classes.get(info.pointee) if info.pointee else None
        if not key:  # Before format 3, only its spelling tells what it points to.
            words = name.replace("*", " ").replace("&", " ").split()
            key = " ".join(word for word in words if word not in _QUALIFIERS)
        pointee = self._infos.get(key) if f"{key}#2" not in self._infos else None
        fields = None
        if pointee and pointee.kind == "enum" and info.dtype:
            info = info._replace(signed=pointee.signed)
        elif pointee and pointee.kind == "struct" and info.stride and not info.stores:
            numbers = dict(self._numbers_in(key, 0))
            if len(dtypes := set(numbers.values())) == 1:
                info = info._replace(dtype=dtypes.pop(), vector=True)
            fields = StructFields(
                {field: offset for field, _, offset in pointee.fields},
                {offset: dtype for offset, dtype in numbers.items() if dtype},
            )
        pointer = Pointer(name, info, self._reach, fields)
        pointer.pointee = partial(self.__getitem__, key) if fields else None
        return pointer

    def _numbers_in(self, key: str, start: int) -> Iterator[tuple[int, str | None]]:
        """Yield the offset and dtype of each number in a type, and None for the rest.

        For an array, only the first item is yielded.
        """
        info = self._infos[key]
        if info.kind not in ("struct", "array"):
            is_number = info.kind in ("float", "bool") or (
                info.kind == "int" and key != "char"  # Plain `char` is any byte.
            )
            yield start, self[key].dtype if is_number else None
        elif inner := info.like or info.element:
            yield from self._numbers_in(inner, start)
        else:
            for _, field, offset in info.fields:
                yield from self._numbers_in(field, start + offset)

    def _aggregate(
        self, name: str, info: TypeInfo, class_: Callable[[], type]
    ) -> CType:
        if info.kind == "array":
            return FixedArray(name, self[info.element], info.length)
        if info.kind != "struct":
            return Opaque(name, info.size)
        fields = list(map(self.field, info.fields))
        if info.like or info.is_tag:
            return self._stand_in((name, info, fields, class_), info)
        return StructType(name, info, fields, class_)

    def _stand_in(self, struct: Struct, info: TypeInfo) -> CType:
        if info.is_tag:
            return Tag(struct)
        like, layout = self[info.like], self._infos[info.like]
        if not layout.order:
            return StandIn(struct, like)
        return ArrayView(struct, like, layout, list(map(self.field, layout.fields)))
