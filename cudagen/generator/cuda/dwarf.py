"""Reads the DWARF debug information that the signature compile writes into its PTX.

PTX holds each DWARF section as lines of `.b8` data. `read_declarations` decodes those
into a tree of `Node`s, and the helpers after it answer questions about types. Only the
parts of DWARF 2 to 4 that NVIDIA's compilers emit are supported.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from ..model.module import Position
from .ptx import unescape

# The `DW_AT_*` codes that are kept, with their names in `Node.attributes`.
_ATTRIBUTES = {
    0x03: "name",
    0x0B: "size",
    0x0D: "bit_size",
    0x1C: "value",
    0x2F: "upper_bound",
    0x31: "completes",  # abstract_origin
    0x37: "count",
    0x38: "offset",
    0x3A: "file",
    0x3B: "line",
    0x3C: "declaration",
    0x3E: "encoding",
    0x47: "completes",  # specification
    0x49: "type",
    0x6E: "symbol",
    0x2007: "symbol",
}
# `DW_FORM_*` codes and their widths in bytes. For a block, it is the length's width.
_NUMBERS = {0x01: 8, 0x05: 2, 0x06: 4, 0x07: 8, 0x0B: 1, 0x0C: 1, 0x17: 4, 0x19: 0}
_REFERENCES = {0x11: 1, 0x12: 2, 0x13: 4, 0x14: 8}
_BLOCKS = {0x03: 2, 0x04: 4, 0x0A: 1}
_STRING, _SIGNED, _UNSIGNED, _REF_ADDRESS, _LONG_BLOCKS = 8, 0x0D, 0x0F, 0x10, (9, 0x18)

_DATA = re.compile(r"\.b(8|16|32|64)[ \t]+([^\s/]+(?:[ \t]*,[ \t]*[^\s/]+)*)")
_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"(.*)"', re.MULTILINE)

_PADDING = re.compile(r"__nv_no_debug|__dummy")

DEEPEST = 100  # levels of nested types; every later stage recurses through them


class Tag(IntEnum):
    """The `DW_TAG_*` codes that cudagen uses."""

    ARRAY = 0x01
    CLASS = 0x02
    ENUM = 0x04
    PARAMETER = 0x05
    MEMBER = 0x0D
    POINTER = 0x0F
    REFERENCE = 0x10
    STRUCT = 0x13
    FUNCTION_TYPE = 0x15
    TYPEDEF = 0x16
    UNION = 0x17
    INHERITANCE = 0x1C
    SUBRANGE = 0x21
    BASE = 0x24
    CONST = 0x26
    ENUMERATOR = 0x28
    FUNCTION = 0x2E
    VARIABLE = 0x34
    VOLATILE = 0x35
    RESTRICT = 0x37
    NAMESPACE = 0x39
    UNSPECIFIED = 0x3B
    RVALUE_REFERENCE = 0x42


class UnreadableError(Exception):
    """The debug information does not say what is needed."""


@dataclass(eq=False)
class Node:
    """A debugging information entry."""

    tag: int
    attributes: dict[str, Any]
    children: list["Node"] = field(default_factory=list)

    def get(self, name: str, default: Any = None) -> Any:
        """Return an attribute of this node, or else of the declaration it completes."""
        if name not in self.attributes and "completes" in self.attributes:
            return self.attributes["completes"].get(name, default)
        return self.attributes.get(name, default)

    def each(self, *tags: Tag) -> list["Node"]:
        """Return the children that have one of these tags."""
        return [child for child in self.children if child.tag in tags]

    @property
    def position(self) -> Position:
        return Position(self.get("file", ""), self.get("line", 0))


class _Reference(int):
    """The offset of another node, until it is replaced with that node."""


class _Cursor:
    """Reads DWARF's encodings from a section's bytes."""

    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def take(self, count: int) -> bytes:
        self.at += count
        return self.data[self.at - count : self.at]

    def number(self, width: int) -> int:
        return int.from_bytes(self.take(width), "little")

    def leb128(self, signed: bool = False) -> int:
        value = shift = 0
        while True:
            byte = self.data[self.at]
            self.at += 1
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value - (1 << shift) if signed and byte & 0x40 else value

    def value(self, form: int, unit_start: int) -> object:
        """Read one attribute's value in the given form."""
        if form in _NUMBERS:
            return self.number(_NUMBERS[form]) if _NUMBERS[form] else 1
        if form in _REFERENCES:
            return _Reference(unit_start + self.number(_REFERENCES[form]))
        if form == _STRING:
            text = self.take(self.data.index(0, self.at) + 1 - self.at)
            return text[:-1].decode(errors="replace")
        if form in _BLOCKS:
            return self.take(self.number(_BLOCKS[form]))
        if form in _LONG_BLOCKS:
            return self.take(self.leb128())
        if form in (_SIGNED, _UNSIGNED):
            return self.leb128(signed=form == _SIGNED)
        if form == _REF_ADDRESS:
            return _Reference(self.number(8))
        raise UnreadableError(f"unknown DWARF form {form:#x}")


def read_declarations(ptx: str) -> list[Node]:
    """Return the functions, variables and types at namespace scope.

    Raises:
        UnreadableError: The debug information is malformed or unsupported.
    """
    files = {int(n): unescape(path.encode()) for n, path in _FILE.findall(ptx)}
    try:
        abbreviations = dict(_abbreviations(_Cursor(_section(ptx, "debug_abbrev"))))
        cursor = _Cursor(_section(ptx, "debug_info"))
        root = Node(0, {})
        by_offset: dict[int, Node] = {}
        while cursor.at < len(cursor.data):
            by_offset |= _read_unit(cursor, abbreviations, root)
        for node in by_offset.values():
            for name, value in node.attributes.items():
                if isinstance(value, _Reference):
                    node.attributes[name] = by_offset[value]
                elif name == "file":
                    node.attributes[name] = files.get(value, "")
    except (LookupError, ValueError) as error:
        raise UnreadableError(f"its DWARF is malformed: {error!r}") from None
    return [node for unit in root.children for node in _flattened(unit)]


def _flattened(scope: Node) -> Iterator[Node]:
    for child in scope.children:
        yield from _flattened(child) if child.tag == Tag.NAMESPACE else [child]
        if child.tag == Tag.FUNCTION:
            yield from _outer_enums(child)


def _outer_enums(scope: Node) -> Iterator[Node]:
    """Yield the global enums that CUDA 12 nests in the functions that use them.

    A name that starts with `_ZZ` really is local to its function.
    """
    for child in scope.children:
        if child.tag != Tag.ENUM:
            yield from _outer_enums(child)
        elif not child.get("name", "").startswith("_ZZ"):
            yield child


def _section(ptx: str, name: str) -> bytes:
    """Return the bytes of a debug section."""
    match = re.search(rf"^\s*\.section\s+\.{name}\s*{{([^}}]*)}}", ptx, re.MULTILINE)
    data = bytearray()
    for bits, items in _DATA.findall(match[1] if match else ""):
        if bits == "8":
            data.extend(map(int, items.split(",")))
            continue
        for item in items.split(","):  # Read a label as 0, since no type needs it.
            number = int(item) if item.strip().lstrip("-").isdigit() else 0
            data += (number % (1 << int(bits))).to_bytes(int(bits) // 8, "little")
    return bytes(data)


# A node's tag, whether it has children, and the name and form of each attribute.
_Abbreviation = tuple[int, bool, list[tuple[str | None, int]]]


def _abbreviations(cursor: _Cursor) -> Iterator[tuple[int, _Abbreviation]]:
    while cursor.at < len(cursor.data) and (code := cursor.leb128()):
        tag, has_children, attributes = cursor.leb128(), bool(cursor.number(1)), []
        while (pair := (cursor.leb128(), cursor.leb128())) != (0, 0):
            attributes.append((_ATTRIBUTES.get(pair[0]), pair[1]))
        yield code, (tag, has_children, attributes)


def _read_unit(
    cursor: _Cursor, abbreviations: dict[int, _Abbreviation], root: Node
) -> dict[int, Node]:
    """Read one compilation unit into `root`, and return its nodes by offset."""
    start = cursor.at
    end = start + 4 + cursor.number(4)
    if (version := cursor.number(2)) > 4:
        raise UnreadableError(f"it is DWARF {version}")
    cursor.take(5)  # Skip the abbreviation table's offset and the address size.
    parents, by_offset = [root], {}
    while cursor.at < end:
        offset, code = cursor.at, cursor.leb128()
        if code == 0:
            parents = parents[:-1] or parents
            continue
        tag, has_children, forms = abbreviations[code]
        values = ((name, cursor.value(form, start)) for name, form in forms)
        node = by_offset[offset] = Node(tag, {n: v for n, v in values if n})
        parents[-1].children.append(node)
        if has_children:
            parents.append(node)
    return by_offset


QUALIFIERS = {Tag.CONST: "const", Tag.VOLATILE: "volatile", Tag.RESTRICT: ""}
POINTERS = {Tag.POINTER: "*", Tag.REFERENCE: "&", Tag.RVALUE_REFERENCE: "&&"}


def is_builtin(node: Node) -> bool:
    """Return whether a type comes from the toolkit or the system."""
    file = node.position.file
    # NVRTC's vector types are built in: they have no file, or an internal header's.
    in_nvrtc = not file or "__nv_nvrtc_builtin" in file
    return in_nvrtc or file.startswith(("{cuda}", "<system>"))


def unwrapped(node: Node | None) -> tuple[Node | None, bool]:
    """Return the type beneath any typedefs and qualifiers, and whether it is const."""
    const = False
    while node and (node.tag in QUALIFIERS or node.tag == Tag.TYPEDEF):
        const = const or node.tag == Tag.CONST
        node = node.get("type")
    if node and node.tag == Tag.ARRAY:
        const = const or unwrapped(node.get("type"))[1]
    return node, const


def counts_of(array: Node) -> list[int]:
    """Return the length of each dimension of an array; 0 if it is unknown."""
    return [
        each.get("count", each.get("upper_bound", -1) + 1)
        for each in array.each(Tag.SUBRANGE)
    ] or [0]


def members_of(node: Node) -> list[Node]:
    """Return a struct's bases and data members, without statics and padding."""
    return [
        member
        for member in node.each(Tag.MEMBER, Tag.INHERITANCE)
        if not member.get("declaration") and not _PADDING.match(member.get("name", ""))
    ]


def offset_of(member: Node) -> int:
    """Return a member's offset in bytes."""
    offset = member.get("offset", 0)
    # It may be an expression of one operation, DW_OP_plus_uconst.
    return offset if isinstance(offset, int) else _Cursor(offset[1:]).leb128()


_STRUCTS = Tag.STRUCT, Tag.CLASS, Tag.UNION
_LEVELS = *_STRUCTS, *POINTERS, Tag.ARRAY


class TooDeepError(Exception):
    """A type nests more than `DEEPEST` levels."""

    def __init__(self, node: Node) -> None:
        super().__init__(
            f"the type `{node.get('name', 'of a parameter or variable')}` nests more "
            f"than {DEEPEST} structs, arrays and pointers deep. Flatten it, or pass "
            "it through a `void*`"
        )


class Nesting:
    """Measures how deeply types nest, without recursing itself."""

    def __init__(self) -> None:
        self._depths: dict[Node, int] = {}

    def check(self, root: Node | None) -> None:
        """Raise `TooDeepError` if a type nests too deeply."""
        pending = [root] if root else []
        while pending:
            parts = _parts(pending[-1])
            if unknown := [part for part in parts if part not in self._depths]:
                pending += unknown
                continue
            node = pending.pop()
            deepest = max((self._depths[part] for part in parts), default=0)
            self._depths[node] = deepest + (node.tag in _LEVELS)
        if root and self._depths[root] > DEEPEST:
            raise TooDeepError(root)


def _parts(node: Node) -> list[Node]:
    """Return the types that reading a type recurses into."""
    if node.tag in POINTERS and _points_to_struct_or_function(node):
        return []  # It may lead back to the struct that holds the pointer.
    holders = node, *node.each(Tag.MEMBER, Tag.INHERITANCE)
    return [
        holder.get("type")
        for holder in holders
        # A static member may be of its own class's type.
        if holder.get("type") and not holder.get("declaration")
    ]


def _points_to_struct_or_function(pointer: Node) -> bool:
    """Look through typedefs and arrays at what a pointer points to."""
    inner = pointer.get("type")
    while inner and inner.tag not in (*_STRUCTS, *POINTERS, Tag.FUNCTION_TYPE):
        inner = inner.get("type")
    return bool(inner) and inner.tag not in POINTERS
