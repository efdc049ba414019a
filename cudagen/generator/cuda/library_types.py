"""Recognises the library structs that stand for something simpler.

A `std::array` is a C array, a `std::span` or tensor accessor is a pointer with sizes,
and `c10::Half` is a number. Each is recognised by its name, header and layout. If any
of these is unexpected, the type stays a plain struct.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from math import prod

from ...runtime.schema.description import FLAT, STRIDED
from ..model.module import Type, View
from .dwarf import POINTERS, Node, Tag, counts_of, is_builtin, members_of, unwrapped
from .syntax import demangle, type_name, unqualified

_TORCH_FLOATS = {
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float8_e4m3fn": "float8_e4m3fn",
    "Float8_e5m2": "float8_e5m2",
}
# Arrays of these types are checked by dtype, but no Python number converts to one.
_TORCH_STORED = {
    "Float8_e4m3fnuz": "float8_e4m3fnuz",
    "Float8_e5m2fnuz": "float8_e5m2fnuz",
    "Float8_e8m0fnu": "float8_e8m0fnu",
    "Float4_e2m1fn_x2": "float4_e2m1fn_x2",
}
_TORCH_NUMBERS = *_TORCH_FLOATS, *_TORCH_STORED, "complex"
_DYNAMIC = 2**64 - 1  # std::dynamic_extent
_LAST_ARGUMENT = re.compile(r"[,<] ?(true|false|-?\d+)[uUlL]* ?>$")
_ORDERS = {"right": "C", "left": "F", "stride": STRIDED}

Extents = tuple[int | None, ...]


def _template(node: Node) -> str:
    return unqualified(type_name(node.get("name", ""))).partition("<")[0]


def _is_from(node: Node, header: str) -> bool:
    """Return whether a type is defined in one of torch's headers."""
    pattern = rf"(?:^<system>|\b(?:c10|ATen|headeronly)/\w+)/{header}\.h$"
    return bool(re.search(pattern, node.position.file))


def is_torch_number(node: Node) -> bool:
    """Return whether a struct is one of torch's number types, such as `c10::Half`."""
    return (name := _template(node)) in _TORCH_NUMBERS and _is_from(node, name)


def recognised(node: Node, struct: Type) -> Type:
    """Return `struct`, marked with the simpler type that it stands for, if any."""
    name, parts = _template(node), [part for _, part, _ in struct.fields]
    if is_torch_number(node):
        return _torch_number(name, struct, parts)
    if not parts and name in ("integral_constant", "C"):  # `C` is CuTe's.
        value = _last_argument(struct)
        return replace(struct, values=() if value is None else (value,))
    if is_builtin(node) and name == "array" and len(parts) == 1:
        items = parts[0]
        is_whole = items.count == _last_argument(struct) and items.size == struct.size
        return replace(struct, like=items) if is_whole else struct
    if is_builtin(node) and name == "span" and (extent := _last_argument(struct)):
        spelled = re.sub(rf", ?{_DYNAMIC}\w*", "", struct.spelled)
        return _view(node, replace(struct, spelled=spelled), FLAT, _extents([extent]))
    if is_builtin(node) and name == "mdspan":
        return _mdspan(node, struct)
    if name.endswith("PackedTensorAccessor") and _is_from(node, "TensorAccessor"):
        names = [field for field, _, _ in struct.fields]
        if names == ["data_", "sizes_", "strides_"]:
            return _view(node, struct, STRIDED, (None,) * parts[1].count)
    return struct


def _last_argument(struct: Type) -> int | None:
    """Return a template's last argument, if it is an integer or a bool."""
    match = _LAST_ARGUMENT.search(struct.spelled)
    return match and int({"true": "1", "false": "0"}.get(match[1], match[1]))


def _torch_number(name: str, struct: Type, parts: list[Type]) -> Type:
    size = struct.size
    if name in _TORCH_FLOATS and size == (1 if name.startswith("Float8") else 2):
        dtype = _TORCH_FLOATS[name]
        number = Type("float", name, size, size, dtype=dtype)
        return replace(struct, like=number, dtype=dtype)
    if name == "complex" and [part.size for part in parts] == [size // 2] * 2:
        pair, dtype = replace(struct, vector=True, align=size), f"complex{8 * size}"
        return replace(pair, dtype=dtype) if size > 4 else replace(pair, stores=dtype)
    return replace(struct, stores=_TORCH_STORED.get(name))


def _extents(numbers: list[int]) -> Extents:
    return tuple(None if number == _DYNAMIC else number for number in numbers)


def _mdspan(node: Node, struct: Type) -> Type:
    """Recognise an mdspan with a standard layout and accessor.

    Its own name may hide an argument behind a typedef, so the names of the types that
    it holds are searched too.
    """
    parts = [part for part in _within(node) if part.tag in (Tag.STRUCT, Tag.CLASS)]
    if not all(map(is_builtin, parts)):  # A custom policy may index in any way.
        return struct
    said = " ".join(
        f"{type_name(part.get('name', ''))} {part.position.file} "
        + " ".join(_base_name(member) for member in members_of(part))
        for part in parts
    )
    orders = set(re.findall(r"\blayout_(right|left|stride)\b", said))
    shapes = {
        _extents(list(map(int, re.findall(r"\d+", numbers))))
        for numbers in re.findall(r"\bextents<[\w :]+((?:, ?\d+[uUlL]*)*) ?>", said)
    }
    if len(orders) == len(shapes) == 1 and "default_accessor<" in said:
        return _view(node, struct, _ORDERS[orders.pop()], shapes.pop())
    return struct


def _base_name(member: Node) -> str:
    """Return a member's base class, which some releases encode as `__b_MANGLED`."""
    name = member.get("name", "")
    return demangle(f"_Z{name[4:]}") if name.startswith("__b_") else ""


def _within(node: Node | None) -> Iterator[Node]:
    """Yield a type, and every type that it holds by value."""
    if bare := unwrapped(node)[0]:
        yield bare
        for member in members_of(bare):
            yield from _within(member.get("type"))


def _scalars(type_: Type, offset: int = 0) -> Iterator[tuple[Type, int]]:
    """Yield each scalar within a type, with its offset."""
    if type_.element:
        for index in range(type_.count):
            yield from _scalars(type_.element, offset + index * type_.element.size)
    elif type_.kind == "struct":
        for _, part, at in type_.fields:
            yield from _scalars(part, offset + at)
    else:
        yield type_, offset


def _size(node: Node | None) -> int:
    node = unwrapped(node)[0]
    if node is None or node.tag in POINTERS:
        return 8 if node else 0
    if node.tag == Tag.ARRAY:
        return prod(counts_of(node)) * _size(node.get("type"))
    return int(node.get("size", 0))


def _view(node: Node, struct: Type, order: str, extents: Extents) -> Type:
    """Mark a struct as a view if it holds only a pointer, extents and any strides."""
    scalars = sorted(_scalars(struct), key=lambda pair: pair[1])
    count = extents.count(None) + (len(extents) if order == STRIDED else 0)
    if [part.kind for part, _ in scalars] != ["pointer", *["int"] * count]:
        return struct
    (pointer, start), *numbers = scalars
    held = (part for part in _within(node) if part.tag == Tag.POINTER)
    width = next((_size(part.get("type")) for part in held), 0)
    if start or not width:
        return struct
    view = View(order, extents, tuple(("", *number) for number in numbers), width)
    return replace(struct, like=replace(pointer, spelled=struct.spelled, view=view))
