"""The structs of the standard library and of torch that stand for something simpler.

Each is known by its name, its header and its layout. If one of these is not as
expected, it stays a plain struct.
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
# As with the toolkit's, no scalar is converted to these; arrays of them are checked.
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
    """One of torch's, wherever its folder is."""
    pattern = rf"(?:^<system>|\b(?:c10|ATen|headeronly)/\w+)/{header}\.h$"
    return bool(re.search(pattern, node.position.file))


def is_torch_number(node: Node) -> bool:
    return (name := _template(node)) in _TORCH_NUMBERS and _is_from(node, name)


def recognised(node: Node, struct: Type) -> Type:
    name, parts = _template(node), [part for _, part, _ in struct.fields]
    if is_torch_number(node):
        return _torch_number(name, struct, parts)
    if not parts and name in ("integral_constant", "C"):  # The latter is CuTe's.
        value = _last_argument(struct)
        return replace(struct, values=() if value is None else (value,))
    if is_builtin(node) and name == "array" and len(parts) == 1:
        is_whole = (parts[0].count, parts[0].size) == (
            _last_argument(struct),
            struct.size,
        )
        return replace(struct, like=parts[0]) if is_whole else struct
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
    """Its own name may hide an argument behind a typedef, which its parts then show."""
    parts = [part for part in _within(node) if part.tag in (Tag.STRUCT, Tag.CLASS)]
    if not all(map(is_builtin, parts)):  # A policy of the user's may index otherwise.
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
    """Some releases name a base's member after its mangled type."""
    name = member.get("name", "")
    return demangle(f"_Z{name[4:]}") if name.startswith("__b_") else ""


def _within(node: Node | None) -> Iterator[Node]:
    """It, and every type that it holds by value."""
    if bare := unwrapped(node)[0]:
        yield bare
        for member in members_of(bare):
            yield from _within(member.get("type"))


def _scalars(type_: Type, offset: int = 0) -> Iterator[tuple[Type, int]]:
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
    """It must be a pointer, then each extent that is open, then any strides."""
    scalars = sorted(_scalars(struct), key=lambda pair: pair[1])
    count = extents.count(None) + len(extents) * (order == STRIDED)
    if [part.kind for part, _ in scalars] != ["pointer", *["int"] * count]:
        return struct
    (pointer, start), *numbers = scalars
    held = (part for part in _within(node) if part.tag == Tag.POINTER)
    width = next((_size(part.get("type")) for part in held), 0)
    if start or not width:
        return struct
    view = View(order, extents, tuple(("", *number) for number in numbers), width)
    return replace(struct, like=replace(pointer, spelled=struct.spelled, view=view))
