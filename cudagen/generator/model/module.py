"""The model of a compiled module: plain data, with names as in the source."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from hashlib import sha256
from typing import Any, NamedTuple

from ...runtime.schema.contracts import Contract
from ...runtime.schema.description import Needs, TunedRecord, Usage
from ...runtime.schema.images import Image
from ...runtime.schema.targets import Version


class Position(NamedTuple):
    """A line of a source file."""

    file: str  # a label
    line: int


NOWHERE = Position("", 0)


class Origin(NamedTuple):
    """Where a struct or enum is defined. It tells apart types that share a name."""

    tag: str
    position: Position


class View(NamedTuple):
    """The layout of a span, mdspan or tensor accessor, apart from its pointer."""

    order: str  # FLAT, STRIDED, "C" or "F"
    extents: tuple[int | None, ...]  # None for a dynamic extent
    sizes: "Fields"  # the dynamic extents, then any strides
    width: int  # an element's size in bytes


@dataclass(frozen=True, eq=False, repr=False)
class Type:
    """The type of a parameter, field or variable. Its `kind` says which fields apply.

    Types are compared by a cached digest, because comparing field by field takes
    exponential time on deeply nested structs.
    """

    kind: str  # int, bool, enum, float, pointer, array, struct, bytes or sized
    spelled: str
    size: int
    align: int  # for a pointer, the alignment of the pointee
    ptx: str = ""  # for a type known only by its size, the letter of its PTX type
    means: str | None = None  # a typedef of CUDA's, such as cudaTextureObject_t
    stores: str | None = None  # for a packed type such as __half2_raw, the dtype inside
    stride: int = 0  # bytes between the structs pointed to, or between padded items
    width: int = 0  # for a pointer with a dtype, the size of the pointee
    signed: bool | None = False  # None for an enum whose sign is unknown
    dtype: str | None = None  # the array dtype that matches the type or its pointee
    const: bool = False  # whether it is a pointer to const
    vector: bool = False  # whether it is a vector such as float4, or points to one
    origin: Origin | None = None  # for a struct or enum, or a pointer to one
    element: "Type | None" = None
    count: int = 0
    fields: "Fields" = ()
    enumerators: tuple[tuple[str, int], ...] = ()
    like: "Type | None" = None  # the simpler type behind a struct such as std::array
    view: View | None = None  # for a span or the like, set on its `like` pointer
    values: tuple[int, ...] = ()  # the value of an empty struct like std::true_type

    @property
    def plain(self) -> "Type":
        """The type that contracts and stubs see: `like` if it is set, or else this."""
        return self.like or self

    @cached_property
    def is_tag(self) -> bool:
        """Whether this is a struct that holds no data."""
        inner = (type_.is_tag for _, type_, _ in self.fields)
        return self.kind == "struct" and (all(inner) if self.fields else self.size == 1)

    @cached_property
    def _digest(self) -> str:
        values = [getattr(self, each.name) for each in fields(self)]
        return sha256(ascii(values).encode()).hexdigest()

    def __repr__(self) -> str:
        return f"<{self.spelled} {self._digest}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Type) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)


Fields = tuple[tuple[str, Type, int], ...]  # each one's name, type and offset


@dataclass(frozen=True)
class Kernel:
    """A kernel, a template's instance, or a shader's entry point."""

    name: str  # qualified, with its template arguments
    symbol: str
    params: Fields
    needs: Needs
    aliases: tuple[str, ...] = ()  # other spellings of the name
    doc: str = ""
    usage: Mapping[str, Usage] = field(default_factory=dict)  # by target
    position: Position = NOWHERE  # for the lowest target
    positions: Mapping[str, Position] = field(default_factory=dict)  # by target
    listed: int | None = None  # its index in the setting `instantiate`
    contract: Contract | None = None
    constants: Mapping[str, "Constant"] = field(default_factory=dict)  # by name
    shader: Mapping[str, Any] = field(default_factory=dict)  # an `EntryInfo`, as JSON

    @property
    def known_contract(self) -> Contract:
        """The contract of a kernel that is known to have one."""
        assert self.contract
        return self.contract

    def operand_types(self) -> dict[str, list[Type]]:
        """Return, for each name in the contract, the types of what it fills."""
        found = defaultdict(list)
        for (index, *path), name in self.known_contract.fills:
            type_ = self.params[index][1].plain
            for inner in path:
                type_ = (type_.element or type_.fields[inner][1]).plain
            found[name if isinstance(name, str) else ""].append(type_)
        return found

    @property
    def family(self) -> str:
        """The name without template arguments, which overloads and instances share."""
        return self.name.partition("<")[0]


def by_family(kernels: Iterable[Kernel]) -> dict[str, list[Kernel]]:
    """Group kernels by their family's name, keeping their order."""
    families: dict[str, list[Kernel]] = {}
    for kernel in kernels:
        families.setdefault(kernel.family, []).append(kernel)
    return families


def is_family(members: Sequence[Kernel]) -> bool:
    """Return whether kernels of one name are overloads or instances of a template.

    They are neither if they are a single kernel whose signature differs by target.
    """
    targets = [target for member in members for target in member.usage]
    return len(targets) > len(set(targets)) or any("<" in m.name for m in members)


def doc_of(members: Sequence[Kernel]) -> str:
    """Join the distinct doc comments of a family's members."""
    return "\n\n".join(dict.fromkeys(member.doc for member in members if member.doc))


@dataclass(frozen=True)
class Variable:
    """A `__device__` or `__constant__` variable."""

    name: str
    symbol: str
    type: Type
    const: bool
    targets: tuple[str, ...] = ()


Constant = bool | int | float | str


@dataclass(frozen=True)
class ModuleModel:
    """Everything that a front end learns by compiling one module."""

    name: str
    sources: tuple[str, ...]
    submodules: tuple[str, ...]
    runtime: str | None
    toolkit: Version  # the compiler's version
    images: tuple[Image, ...]  # lowest target first
    code: str  # a shader's text, or the lowest target's PTX even if that is not shipped
    code_names: tuple[str, ...]  # the attributes that hold the code, such as PTX
    functions: tuple[str, ...]  # the lowest target's kernel symbols
    kernels: tuple[Kernel, ...]  # in source order, like variables and definitions
    variables: tuple[Variable, ...]
    definitions: Mapping[Type, str]  # structs and enums, with their doc comments
    constants: Mapping[str, Constant]
    warnings: tuple[str, ...]
    # Whether the compiler spells names as `ascii_name` does.
    escapes_names: bool = False
    # The template kernels that have no instance. Only `cudagen.compile` sets this.
    idle_templates: tuple[str, ...] = ()
    # Instances that exist only because tuning chose them.
    winners: tuple[Kernel, ...] = ()
    tuned: tuple[TunedRecord, ...] = ()
    composites: tuple[Kernel, ...] = ()  # the functions of steps, which have no symbol
