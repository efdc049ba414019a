"""Parses naga's dump of a module, and converts its types into the model's.

The dump is in Rust's `{:#?}` format, which maps to Python as follows:

- `Name { a: b }` is a `Node` of a dict, and `Name(a)` is a `Node` of a list.
- `Name` is a string, and `Some(a)` is just `a`.
- naga's `Arena`, a table of items, is a dict by index. A `Handle` into one is an index.

All offsets, strides and struct sizes are naga's own.
"""

import re
from dataclasses import replace
from typing import Any, NamedTuple

from ..model.module import NOWHERE, Origin, Type

# Function bodies are most of the dump, and naga's analysis says enough about them.
# `special_types` is not needed either, and has keys that span several lines.
_UNNEEDED = re.compile(
    r"(?m)^( +)(?:functions|expressions|body|special_types): .*[{\[]\n"
    r"(?:\1 .*\n)*+\1[}\]],\n"
)
_LINE = re.compile(r" *(?:(?:\[(\d+)\]|(\w+)): )?(.*?),?")
_WORDS = {"None": None, "true": True, "false": False}

_LANES = {"Bi": 2, "Tri": 3, "Quad": 4}


class Node(NamedTuple):
    """A Rust struct or enum variant: its name, and its fields as a dict or list."""

    tag: str
    parts: Any


def read_dump(text: str) -> list[Any]:
    """Return the fields of the module and, if it is valid, of naga's analysis."""
    top: list[Any] = []
    # The key, tag and parts of each bracket that is still open.
    open_: list[tuple[Any, str, Any]] = [(None, "", top)]
    for line in filter(None, _UNNEEDED.sub("", text).split("\n")):
        match = _LINE.fullmatch(line)
        assert match
        key, rest = int(match[1]) if match[1] else match[2], match[3]
        if rest[-1] in "{[(":
            open_.append((key, rest[:-1].strip(), {} if rest[-1] == "{" else []))
            continue
        if rest in ("}", "]", ")"):
            key, tag, parts = open_.pop()
            value = _compound(tag, parts)
        else:
            value = _atom(rest)
        parent = open_[-1][2]
        if isinstance(parent, list):
            parent.append(value)
        else:  # The items of a set have no keys.
            parent[len(parent) if key is None else key] = value
    return [node.parts for node in top]


def _compound(tag: str, parts: Any) -> object:
    if tag == "Some":
        return parts[0]
    return Node(tag, parts) if tag else parts


def _atom(text: str) -> object:
    if text[0] == '"':
        return re.sub(r"\\u\{(\w+)\}", lambda code: chr(int(code[1], 16)), text[1:-1])
    if text in ("{}", "[]"):
        return {}
    number = text.strip("[]")
    return int(number) if number.isdigit() else _WORDS.get(text, text)


def _scalar(scalar: Node) -> Type:
    kind, size = scalar.parts["kind"].lower().removeprefix("s"), scalar.parts["width"]
    if kind == "bool":  # It occurs only in workgroup memory.
        return Type("bool", "bool", 4, 4, dtype="bool")
    spelled, dtype = f"{kind[0]}{8 * size}", f"{kind}{8 * size}"
    signed = kind == "int"
    return Type(kind.removeprefix("u"), spelled, size, size, signed=signed, dtype=dtype)


def read_types(rows: dict[int, Node]) -> list[Type]:
    """Convert the module's arena of types, keeping their indices."""
    types: list[Type] = []
    for row in rows.values():  # A type is listed after the types that it contains.
        types.append(_type(row.parts["name"], row.parts["inner"], types))
    return types


def _type(name: str, inner: Node, earlier: list[Type]) -> Type:
    match inner:
        case "Scalar", [scalar]:
            return _scalar(scalar)
        case "Atomic", [scalar]:
            plain = _scalar(scalar)
            return replace(plain, spelled=f"atomic<{plain.spelled}>")
        case "Vector", {"size": lanes, "scalar": scalar}:
            return _vector(_LANES[lanes], _scalar(scalar))
        case "Matrix", {"columns": columns, "rows": rows, "scalar": scalar}:
            each = _scalar(scalar)
            column, count = _vector(_LANES[rows], each), _LANES[columns]
            spelled = f"mat{count}x{column.count}<{each.spelled}>"
            return _array(spelled, column, count, column.align)
        case "Array", {"base": base, "size": size, "stride": stride}:
            count = size.parts[0] if size[0] == "Constant" else 0
            length = f", {count}" if count else ""
            spelled = f"array<{earlier[base].spelled}{length}>"
            return _array(spelled, earlier[base], count, stride)
        case "Struct", {"members": members, "span": size}:
            rows = (member.parts for member in members)
            fields = tuple((r["name"], earlier[r["ty"]], r["offset"]) for r in rows)
            align = max(type_.align for _, type_, _ in fields)
            origin = Origin(name, NOWHERE)
            return Type("struct", name, size, align, origin=origin, fields=fields)
    return Type("handle", handle(inner, is_sampled=True)[0], 0, 1)


def _vector(lanes: int, each: Type) -> Type:
    vector = _array(f"vec{lanes}<{each.spelled}>", each, lanes, each.size)
    return replace(vector, align=(lanes + lanes % 2) * each.size)


def _array(spelled: str, element: Type, count: int, stride: int) -> Type:
    """Return an array type. A count of 0 means that its buffer sets its length."""
    size, align, dtype = count * stride, element.align, element.dtype
    array = Type("array", spelled, size, align, dtype=dtype, stride=stride)
    return replace(array, element=element, count=count)


def nested_narrow_matrix(type_: Type, is_nested: bool = False) -> str | None:
    """Return the spelling of a two-row matrix within a nested struct, if any."""
    if type_.element:
        if type_.spelled.startswith("mat") and type_.element.count == 2:
            return type_.spelled if is_nested else None
        return nested_narrow_matrix(type_.element, is_nested)
    found = (
        nested_narrow_matrix(field, is_nested or field.kind == "struct")
        for _, field, _ in type_.fields
    )
    return next(filter(None, found), None)


def handle(inner: Node, is_sampled: bool) -> tuple[str, dict[str, object]]:
    """Return a texture's or sampler's WGSL spelling and WebGPU binding layout.

    Any other kind of handle has an empty layout.
    """
    match inner:
        case "Sampler", {"comparison": compares}:
            kind = "comparison" if compares else "filtering"
            spelled = "sampler_comparison" if compares else "sampler"
            return spelled, {"sampler": {"type": kind}}
        case "Image", {"dim": dim, "arrayed": arrayed, "class": Node(kind, about)}:
            view = "cube" if dim == "Cube" else f"{dim[1]}d"
            if arrayed:
                view += "-array"
            shape = view.replace("-", "_")
            if about.get("multi"):
                shape = f"multisampled_{shape}"
        case _:
            return inner.tag, {}
    if kind == "Storage":
        flags, format_ = about["access"].parts[0], about["format"].lower()
        access = {"LOAD": "read-only", "STORE": "write-only"}.get(flags, "read-write")
        layout = {"access": access, "format": format_, "view_dimension": view}
        return f"texture_storage_{shape}<{format_}>", {"storage_texture": layout}
    sample = about.get("kind", "depth").lower()
    spelled = f"texture_{shape}<{sample[0].replace('s', 'i')}32>"
    if sample == "float" and not is_sampled:  # Accept more texture formats.
        sample = "unfilterable-float"
    layout = {"sample_type": sample, "view_dimension": view}
    layout["multisampled"] = about["multi"]
    return f"texture_depth_{shape}" if kind == "Depth" else spelled, {"texture": layout}
