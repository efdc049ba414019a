"""Converts DWARF's types into the model's `Type`s."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ...runtime.schema.description import HANDLES
from ..model.module import Origin, Type
from .dwarf import (
    POINTERS,
    QUALIFIERS,
    Nesting,
    Node,
    Tag,
    UnreadableError,
    counts_of,
    is_builtin,
    members_of,
    offset_of,
    unwrapped,
)
from .library_types import is_torch_number, recognised
from .syntax import demangle, type_name, unqualified

_BOOLEAN, _FLOAT, _SIGNED, _UNSIGNED = 2, 4, (5, 6), 7  # DW_ATE_* codes

# The toolkit's own types, which DWARF shows as plain structs.
_NARROW_FLOATS = {
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "__nv_fp8_e5m2": "float8_e5m2",
}
# The toolkit's packed and raw types, such as `__nv_fp8x4_e4m3`, and the dtype in each.
_STORED = {
    r"__nv_fp8(x\d)?_e4m3": "float8_e4m3fn",
    r"__nv_fp8(x\d)?_e5m2": "float8_e5m2",
    r"__nv_fp8(x\d)?_e8m0": "float8_e8m0fnu",
    r"__nv_fp6(x\d)?_e2m3": "float6_e2m3fn",
    r"__nv_fp6(x\d)?_e3m2": "float6_e3m2fn",
    r"__nv_fp4_e2m1": "float4_e2m1fn",
    r"__nv_fp4x\d_e2m1": "float4_e2m1fn_x2",
    r"__half2?_raw": "float16",
    r"__nv_bfloat162?_raw": "bfloat16",
}
_COMPLEX = {"cuFloatComplex", "cuDoubleComplex", "complex<float>", "complex<double>"}
_VECTOR = re.compile(
    r"(?:u?(?:char|short|int|long|longlong)|float|double|__half|__nv_bfloat16|dim)"
    r"([1-4])(?:_(\d+)a)?"
)
_UNNAMED = re.compile(r"(?:__[CE]\d+|<.*)?")


def _tag(node: Node) -> str:
    """Return a type's own name, as C++ spells it."""
    name = node.get("name", "")
    if "128-BIT" in name:  # as NVRTC names 128-bit integers
        return "unsigned __int128" if "UNSIGNED" in name else "__int128"
    return "Unnamed" if _UNNAMED.fullmatch(name) else type_name(name)


def _spell(node: Node | None) -> str:
    """Return a type's full C++ spelling, for messages and documentation."""
    if node is None:
        return "void"
    inner = node.get("type")
    if node.tag in QUALIFIERS:
        word = QUALIFIERS[Tag(node.tag)]
        after = inner and inner.tag in POINTERS
        return (
            f"{_spell(inner)} {word}" if after else f"{word} {_spell(inner)}"
        ).strip()
    if node.tag in POINTERS:
        base, bracket, rest = _spell(inner).partition("[")
        if inner and inner.tag == Tag.FUNCTION_TYPE:
            return base.replace("(", " (*)(", 1)
        return f"{base} (*)[{rest}" if bracket else base + POINTERS[Tag(node.tag)]
    if node.tag == Tag.ARRAY:
        return _spell(inner) + "".join(f"[{n}]" for n in counts_of(node))
    if node.tag == Tag.FUNCTION_TYPE:
        params = (_spell(each.get("type")) for each in node.each(Tag.PARAMETER))
        return f"{_spell(inner)}({', '.join(params)})"
    return _tag(node)


class TypeReader:
    """Reads the types of one compile, and remembers the structs and enums met."""

    def __init__(self, char_is_signed: bool = True) -> None:
        self.char_is_signed = char_is_signed  # DWARF always calls `char` signed.
        self._nesting = Nesting()
        self._alignments: dict[Node | None, int] = {}
        self._read: dict[Node, Type] = {}
        self._pointed_to: list[Node] = []
        self._being_read: set[Node] = set()

    def read(self, node: Node | None) -> Type:
        """Return a value's type, without any top-level `const`."""
        while node and node.tag in QUALIFIERS:
            node = node.get("type")
        if node is None:
            return Type("bytes", "void", 0, 1)
        if node not in self._read:
            self._nesting.check(node)
            self._being_read.add(node)
            try:
                self._read[node] = self._build(node)
            finally:
                self._being_read.discard(node)
        return self._read[node]

    def offer(self, enum: Node) -> None:
        """Give even an unused enum a class, since an int parameter may take it."""
        if _tag(enum) != "Unnamed":
            self._pointed_to.append(enum)

    def definitions(self) -> list[Type]:
        """Return every struct and enum that was met, by value or through a pointer."""
        while self._pointed_to:
            self.read(self._pointed_to.pop())
        return [
            each
            for node, each in self._read.items()
            if each.kind in ("struct", "enum") and node.tag != Tag.TYPEDEF
        ]

    def _build(self, node: Node) -> Type:
        spelled, size = _spell(node), node.get("size", 0)
        match node.tag:
            case Tag.TYPEDEF:
                return self._typedef(node)
            case Tag.BASE:
                number = _number(spelled, size, node.get("encoding"))
                is_char = spelled == "char"
                return (
                    replace(number, signed=self.char_is_signed) if is_char else number
                )
            case Tag.POINTER | Tag.REFERENCE | Tag.RVALUE_REFERENCE:
                return self._pointer(spelled, node.get("type"))
            case Tag.ARRAY:
                return _array(self.read(node.get("type")), counts_of(node))
            case Tag.ENUM:
                return self._enum(node)
            case Tag.STRUCT | Tag.CLASS | Tag.UNION:
                return self._struct(node)
            case Tag.UNSPECIFIED | Tag.FUNCTION_TYPE:
                return Type("bytes", spelled, 0, 1)
        if size:
            return Type("bytes", spelled, size, 1)
        raise UnreadableError(f"a type with the DWARF tag {node.tag:#x} has no size")

    def _typedef(self, node: Node) -> Type:
        names = list(map(_tag, _typedefs(node)))
        means = next((n for n in names if n in _COMPLEX or n in HANDLES), None)
        named = replace(self.read(unwrapped(node)[0]), spelled=names[0], means=means)
        if named.like:
            named = replace(named, like=replace(named.like, spelled=names[0]))
        return _as_complex(named) if means in _COMPLEX else named

    def _pointer(self, spelled: str, target: Node | None) -> Type:
        bare, const = unwrapped(target)
        pointer = Type("pointer", spelled, 8, 1, const=const, stride=_stride(bare))
        is_struct = bare and bare.tag in (Tag.STRUCT, Tag.CLASS)
        may_be_number = bare and (is_builtin(bare) or is_torch_number(bare))
        if bare and is_struct and (bare in self._being_read or not may_be_number):
            # Read the struct later, since it may point to itself.
            self._pointed_to.append(bare)
            origin = Origin(unqualified(_tag(bare)), bare.position)
            return replace(pointer, align=self._alignment(bare), origin=origin)
        if bare and (bare.tag in POINTERS or _is_array_of_structs(bare)):
            return replace(pointer, align=self._alignment(bare))
        pointee = self.read(target)
        return replace(
            pointer,
            dtype=pointee.dtype,
            align=pointee.align,
            vector=pointee.vector,
            stores=pointee.stores,
            origin=pointee.origin if pointee.kind == "enum" else None,
            stride=0 if pointee.dtype else pointer.stride,
            width=pointee.size if pointee.dtype else 0,
        )

    def _alignment(self, node: Node | None) -> int:
        node = unwrapped(node)[0]
        if node not in self._alignments:
            self._nesting.check(node)
            self._alignments[node] = self._least_alignment(node)
        return self._alignments[node]

    def _least_alignment(self, node: Node | None) -> int:
        """Infer a type's least alignment from its members, since DWARF omits it."""
        if node is None or node.tag in POINTERS:
            return 8 if node else 1
        if node.tag == Tag.ARRAY:
            return self._alignment(node.get("type"))
        if node.tag not in (Tag.STRUCT, Tag.CLASS, Tag.UNION):
            return self.read(node).align
        vector = is_builtin(node) and _VECTOR.fullmatch(node.get("name", ""))
        if vector and (vector[2] or vector[1] in "24"):
            return int(vector[2] or min(node.get("size"), 16))
        members = [
            (offset_of(m), self._alignment(m.get("type"))) for m in members_of(node)
        ]
        align = max((align for _, align in members), default=1)
        packed = node.get("size", 0) % align or any(at % each for at, each in members)
        return 1 if packed else align

    def _enum(self, node: Node) -> Type:
        spelled, size = _spell(node), node.get("size")
        items = [
            (unqualified(demangle(each.get("name"))), each.get("value"))
            for each in node.each(Tag.ENUMERATOR)
        ]
        values = [value for _, value in items] or [0]
        if node.get("type"):
            signed = self.read(node.get("type")).signed
        elif min(values) < 0 or max(values) >> 8 * size - 1:
            signed = min(values) < 0
        else:  # The underlying type is not given, and no enumerator shows its sign.
            signed = None
        as_signed = size == 4 if signed is None else signed
        encoding = _SIGNED[0] if as_signed else _UNSIGNED
        number = replace(_number(spelled, size, encoding), signed=signed)
        # Wrap each value into the range of the underlying type.
        low = -(1 << 8 * size - 1) if signed else 0
        items = [(name, (value - low) % (1 << 8 * size) + low) for name, value in items]
        origin = Origin(unqualified(spelled), node.position)
        return replace(number, kind="enum", origin=origin, enumerators=tuple(items))

    def _struct(self, node: Node) -> Type:
        """Read a struct, or return opaque bytes if Python cannot set its fields."""
        tag, size, builtin = _tag(node), node.get("size", 0), is_builtin(node)
        if builtin and tag in _NARROW_FLOATS:
            return Type("float", tag, size, size, dtype=_NARROW_FLOATS[tag])
        opaque = Type("bytes", tag, size, self._alignment(node))
        if not size or (builtin and tag == "CUtensorMap_st"):
            return opaque
        try:
            fields = tuple(self._fields(node, 0))
        except UnreadableError:
            return opaque
        origin = Origin(unqualified(tag), node.position)
        struct = replace(opaque, kind="struct", origin=origin, fields=fields)
        if builtin and tag in _COMPLEX and not is_torch_number(node):
            part = _number(tag[len("complex<") : -1], size // 2, _FLOAT)
            parts = ("real", part, 0), ("imag", part, part.size)
            # libcu++ aligns a complex like a vector; the host's std::complex does not.
            align = part.size if node.position.file.startswith("<system>") else size
            return _as_complex(replace(struct, fields=parts, align=align))
        if builtin and _VECTOR.fullmatch(tag) and fields:
            # `char` has no dtype, as `char*` takes any bytes. But `char4` holds int8.
            dtype = fields[0][1].dtype or "int8"
            return replace(struct, vector=True, dtype=dtype)
        stored = (dtype for name, dtype in _STORED.items() if re.fullmatch(name, tag))
        if builtin and (stores := next(stored, None)):
            return replace(struct, stores=stores)
        return recognised(node, struct)

    def _fields(self, node: Node, start: int) -> Iterator[tuple[str, Type, int]]:
        """Yield a struct's fields, flattening its bases and anonymous structs."""
        if node.tag == Tag.UNION:
            raise UnreadableError("a union")
        for member in members_of(node):
            name, offset = member.get("name", ""), start + offset_of(member)
            if member.get("bit_size") or name.startswith(("__vptr", "_vptr", "__v_")):
                raise UnreadableError("a bit-field or a virtual table")
            if not name or name.startswith("__b_") or member.tag == Tag.INHERITANCE:
                inner = unwrapped(member.get("type"))[0]
                if inner is None or inner.tag not in (Tag.STRUCT, Tag.CLASS):
                    raise UnreadableError("an unnamed member")
                yield from self._fields(inner, offset)
            elif (type_ := self.read(member.get("type"))).size:
                yield name, type_, offset


def _typedefs(node: Node | None) -> Iterator[Node]:
    """Yield the typedefs through which a type is named, outermost first."""
    while node and (node.tag in QUALIFIERS or node.tag == Tag.TYPEDEF):
        if node.tag == Tag.TYPEDEF:
            yield node
        node = node.get("type")


def _stride(node: Node | None) -> int:
    """Return a struct's size; 0 for other types, and for one ending in `T data[]`."""
    if node is None or node.tag not in (Tag.STRUCT, Tag.CLASS, Tag.UNION):
        return 0
    last = next((unwrapped(m.get("type"))[0] for m in members_of(node)[-1:]), None)
    open_ended = last and last.tag == Tag.ARRAY and 0 in counts_of(last)
    return 0 if open_ended else int(node.get("size", 0))


def _is_array_of_structs(node: Node | None) -> bool:
    if node is None or node.tag != Tag.ARRAY:
        return False
    while node and node.tag == Tag.ARRAY:
        node = unwrapped(node.get("type"))[0]
    leads_on = (Tag.STRUCT, Tag.CLASS, *POINTERS)
    return node is not None and node.tag in leads_on and not is_builtin(node)


def _number(spelled: str, size: int, encoding: int) -> Type:
    if encoding == _BOOLEAN:
        return Type("bool", spelled, size, size, dtype="bool")
    if encoding == _FLOAT:
        if size not in (2, 4, 8):
            return Type("bytes", spelled, size, 1)
        dtype = "bfloat16" if "bf16" in spelled else f"float{8 * size}"
        return Type("float", spelled, size, size, dtype=dtype)
    if not size:
        return Type("bytes", spelled, 0, 1)
    signed = encoding in _SIGNED
    any_bytes = spelled == "char" or size == 16
    integer = None if any_bytes else f"{'int' if signed else 'uint'}{8 * size}"
    return Type("int", spelled, size, size, signed=signed, dtype=integer)


def _array(element: Type, counts: list[int]) -> Type:
    """Return an array type with these dimensions, outermost first."""
    base, bracket, inner = element.spelled.partition("[")
    suffix = bracket + inner
    for count in reversed(counts):
        suffix = f"[{count}]{suffix}"
        is_pointer = element.kind == "pointer"
        element = Type(
            "array",
            base + suffix,
            element.size * count,
            8 if is_pointer else element.align,
            dtype=None if is_pointer else element.dtype,
            stores=None if is_pointer else element.stores,
            vector=element.vector and not is_pointer,
            element=element,
            count=count,
        )
    return element


def _as_complex(pair: Type) -> Type:
    return replace(pair, vector=True, dtype=f"complex{8 * pair.size}")
