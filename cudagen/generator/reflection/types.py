"""Turns DWARF's types into the model's."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ..model import Origin, Type
from .dwarf import Cursor, Entry, Tag, UnreadableError
from .symbols import demangle, unqualified

_BOOLEAN, _FLOAT, _SIGNED = 2, 4, (5, 6)  # DWARF's encodings
_QUALIFIERS = {Tag.CONST: "const", Tag.VOLATILE: "volatile", Tag.RESTRICT: ""}
_POINTERS = {Tag.POINTER: "*", Tag.REFERENCE: "&", Tag.RVALUE_REFERENCE: "&&"}

# The toolkit's own types, which DWARF shows as plain structs.
_NARROW_FLOATS = {
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "__nv_fp8_e5m2": "float8_e5m2",
}
_COMPLEX = {"cuFloatComplex", "cuDoubleComplex", "complex<float>", "complex<double>"}
_VECTOR = re.compile(
    r"(?:u?(?:char|short|int|long|longlong)|float|double|__half|__nv_bfloat16|dim)"
    r"([1-4])(?:_(\d+)a)?"
)
_PADDING = re.compile(r"__nv_no_debug|__dummy")
_UNNAMED = re.compile(r"(?:__[CE]\d+|<.*)?")


def _is_builtin(entry: Entry) -> bool:
    file = entry.position.file
    # NVRTC has the vector types built in, from no file or from one of its own.
    in_nvrtc = not file or "__nv_nvrtc_builtin" in file
    return in_nvrtc or file.startswith(("{cuda}", "<system>"))


def unwrapped(entry: Entry | None) -> tuple[Entry | None, bool]:
    """The type beneath any typedefs and qualifiers, and whether it is const."""
    const = False
    while entry and (entry.tag in _QUALIFIERS or entry.tag == Tag.TYPEDEF):
        const = const or entry.tag == Tag.CONST
        entry = entry.get("type")
    if entry and entry.tag == Tag.ARRAY:
        const = const or unwrapped(entry.get("type"))[1]
    return entry, const


def _counts(array: Entry) -> list[int]:
    return [
        each.get("count", each.get("upper_bound", -1) + 1)
        for each in array.each(Tag.SUBRANGE)
    ] or [0]


def _tag(entry: Entry) -> str:
    name = entry.get("name", "")
    if "128-BIT" in name:  # NVRTC's words for them
        return "unsigned __int128" if "UNSIGNED" in name else "__int128"
    return "Unnamed" if _UNNAMED.fullmatch(name) else demangle(name)


def _spell(entry: Entry | None) -> str:
    if entry is None:
        return "void"
    inner = entry.get("type")
    if entry.tag in _QUALIFIERS:
        word = _QUALIFIERS[Tag(entry.tag)]
        after = inner and inner.tag in _POINTERS
        return (
            f"{_spell(inner)} {word}" if after else f"{word} {_spell(inner)}"
        ).strip()
    if entry.tag in _POINTERS:
        base, bracket, rest = _spell(inner).partition("[")
        if inner and inner.tag == Tag.FUNCTION_TYPE:
            return base.replace("(", " (*)(", 1)
        return f"{base} (*)[{rest}" if bracket else base + _POINTERS[Tag(entry.tag)]
    if entry.tag == Tag.ARRAY:
        return _spell(inner) + "".join(f"[{n}]" for n in _counts(entry))
    if entry.tag == Tag.FUNCTION_TYPE:
        params = (_spell(each.get("type")) for each in entry.each(Tag.PARAMETER))
        return f"{_spell(inner)}({', '.join(params)})"
    return _tag(entry)


class TypeReader:
    def __init__(self) -> None:
        self._read: dict[Entry, Type] = {}
        self._pointed_to: list[Entry] = []

    def read(self, entry: Entry | None) -> Type:
        """The type of a value. Its own const means nothing to a caller."""
        while entry and entry.tag in _QUALIFIERS:
            entry = entry.get("type")
        if entry is None:
            return Type("bytes", "void", 0, 1)
        if entry not in self._read:
            self._read[entry] = self._build(entry)
        return self._read[entry]

    def offer(self, enum: Entry) -> None:
        """Give it a class although no signature has it: it may be passed as an int."""
        if _tag(enum) != "Unnamed":
            self._pointed_to.append(enum)

    def definitions(self) -> list[Type]:
        """Every struct and enum that was met, by value or through pointers."""
        while self._pointed_to:
            self.read(self._pointed_to.pop())
        return [
            each
            for entry, each in self._read.items()
            if each.kind in ("struct", "enum") and entry.tag != Tag.TYPEDEF
        ]

    def _build(self, entry: Entry) -> Type:
        spelled, size = _spell(entry), entry.get("size", 0)
        match entry.tag:
            case Tag.TYPEDEF:
                named = replace(self.read(entry.get("type")), spelled=spelled)
                return _as_complex(named) if spelled in _COMPLEX else named
            case Tag.BASE:
                return _number(spelled, size, entry.get("encoding"))
            case Tag.POINTER | Tag.REFERENCE | Tag.RVALUE_REFERENCE:
                return self._pointer(spelled, entry.get("type"))
            case Tag.ARRAY:
                return _array(self.read(entry.get("type")), _counts(entry))
            case Tag.ENUM:
                return self._enum(entry)
            case Tag.STRUCT | Tag.CLASS | Tag.UNION:
                return self._record(entry)
            case Tag.UNSPECIFIED | Tag.FUNCTION_TYPE:
                return Type("bytes", spelled, 0, 1)
        if size:
            return Type("bytes", spelled, size, 1)
        raise UnreadableError(f"a type with the DWARF tag {entry.tag:#x} has no size")

    def _pointer(self, spelled: str, target: Entry | None) -> Type:
        bare, const = unwrapped(target)
        pointer = Type("pointer", spelled, 8, 1, const=const)
        if bare and bare.tag in (Tag.STRUCT, Tag.CLASS) and not _is_builtin(bare):
            # Not read now, since it may point to itself.
            self._pointed_to.append(bare)
            origin = Origin(unqualified(_tag(bare)), bare.position)
            return replace(pointer, align=self._alignment(bare), origin=origin)
        if bare and (bare.tag in _POINTERS or _is_array_of_records(bare)):
            return replace(pointer, align=self._alignment(bare))
        pointee = self.read(target)
        return replace(
            pointer, dtype=pointee.dtype, align=pointee.align, vector=pointee.vector
        )

    def _alignment(self, entry: Entry | None) -> int:
        """DWARF has none, so this is the least that the members' offsets prove."""
        entry = unwrapped(entry)[0]
        if entry is None or entry.tag in _POINTERS:
            return 8 if entry else 1
        if entry.tag == Tag.ARRAY:
            return self._alignment(entry.get("type"))
        if entry.tag not in (Tag.STRUCT, Tag.CLASS, Tag.UNION):
            return self.read(entry).align
        vector = _is_builtin(entry) and _VECTOR.fullmatch(entry.get("name", ""))
        if vector and (vector[2] or vector[1] in "24"):
            return int(vector[2] or min(entry.get("size"), 16))
        members = [
            (_offset(m), self._alignment(m.get("type"))) for m in _members(entry)
        ]
        align = max((align for _, align in members), default=1)
        packed = entry.get("size", 0) % align or any(at % each for at, each in members)
        return 1 if packed else align

    def _enum(self, entry: Entry) -> Type:
        spelled, size = _spell(entry), entry.get("size")
        items = [
            (unqualified(demangle(each.get("name"))), each.get("value"))
            for each in entry.each(Tag.ENUMERATOR)
        ]
        values = [value for _, value in items] or [0]
        if entry.get("type"):
            signed = self.read(entry.get("type")).signed
        elif min(values) < 0 or max(values) >> 8 * size - 1:
            signed = min(values) < 0
        else:  # The underlying type is not given, and no enumerator shows its sign.
            signed = None
        as_signed = size == 4 if signed is None else signed
        number = replace(_number(spelled, size, _SIGNED[0] * as_signed), signed=signed)
        low = -(1 << 8 * size - 1) if signed else 0
        items = [(name, (value - low) % (1 << 8 * size) + low) for name, value in items]
        origin = Origin(unqualified(spelled), entry.position)
        return replace(number, kind="enum", origin=origin, enumerators=tuple(items))

    def _record(self, entry: Entry) -> Type:
        tag, size, builtin = _tag(entry), entry.get("size", 0), _is_builtin(entry)
        if builtin and tag in _NARROW_FLOATS:
            return Type("float", tag, size, size, dtype=_NARROW_FLOATS[tag])
        opaque = Type("bytes", tag, size, self._alignment(entry))
        if not size or (builtin and tag == "CUtensorMap_st"):
            return opaque
        try:
            fields = tuple(self._fields(entry, 0))
        except UnreadableError:
            return opaque
        origin = Origin(unqualified(tag), entry.position)
        struct = replace(opaque, kind="struct", origin=origin, fields=fields)
        if builtin and tag in _COMPLEX:
            part = _number(tag[len("complex<") : -1], size // 2, _FLOAT)
            parts = ("real", part, 0), ("imag", part, part.size)
            # The toolkit's are aligned as vectors are; the host's std::complex is not.
            align = part.size if entry.position.file.startswith("<system>") else size
            return _as_complex(replace(struct, fields=parts, align=align))
        if builtin and _VECTOR.fullmatch(tag) and fields:
            # `char4` holds signed chars, unlike `char*`, which is any bytes.
            dtype = fields[0][1].dtype or "int8"
            return replace(struct, vector=True, dtype=dtype)
        return struct

    def _fields(self, entry: Entry, start: int) -> Iterator[tuple[str, Type, int]]:
        """With those of bases and anonymous structs, as C++ lets them be named."""
        if entry.tag == Tag.UNION:
            raise UnreadableError("a union")
        for member in _members(entry):
            name, offset = member.get("name", ""), start + _offset(member)
            if member.get("bit_size") or name.startswith(("__vptr", "_vptr", "__v_")):
                raise UnreadableError("a bit-field or a virtual table")
            if not name or name.startswith("__b_") or member.tag == Tag.INHERITANCE:
                inner = unwrapped(member.get("type"))[0]
                if inner is None or inner.tag not in (Tag.STRUCT, Tag.CLASS):
                    raise UnreadableError("an unnamed member")
                yield from self._fields(inner, offset)
            elif (type_ := self.read(member.get("type"))).size:
                yield name, type_, offset


def _members(entry: Entry) -> list[Entry]:
    return [
        member
        for member in entry.each(Tag.MEMBER, Tag.INHERITANCE)
        if not member.get("declaration") and not _PADDING.match(member.get("name", ""))
    ]


def _offset(member: Entry) -> int:
    offset = member.get("offset", 0)
    # Or an expression: one operation, which adds a constant.
    return offset if isinstance(offset, int) else Cursor(offset[1:]).leb128()


def _is_array_of_records(entry: Entry | None) -> bool:
    if entry is None or entry.tag != Tag.ARRAY:
        return False
    while entry and entry.tag == Tag.ARRAY:
        entry = unwrapped(entry.get("type"))[0]
    leads_on = (Tag.STRUCT, Tag.CLASS, *_POINTERS)
    return entry is not None and entry.tag in leads_on and not _is_builtin(entry)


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
            vector=element.vector and not is_pointer,
            element=element,
            count=count,
        )
    return element


def _as_complex(pair: Type) -> Type:
    return replace(pair, vector=True, dtype=f"complex{8 * pair.size}")
