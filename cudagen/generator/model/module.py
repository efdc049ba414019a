"""What is known of a compiled module. Plain data, with C++ names."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from hashlib import sha256
from typing import Any, NamedTuple

from ...runtime.schema.description import Needs, TunedRecord, Usage
from ...runtime.schema.images import Image
from ...runtime.schema.targets import Version


class Position(NamedTuple):
    file: str  # a label
    line: int


NOWHERE = Position("", 0)


class Origin(NamedTuple):
    """Tells a struct or enum from another of the same name."""

    tag: str
    position: Position


class View(NamedTuple):
    """What a span, mdspan or tensor accessor holds besides its pointer."""

    order: str  # FLAT, STRIDED, "C" or "F"
    extents: tuple[int | None, ...]  # None where its type leaves one open
    sizes: "Fields"  # those that are open, then any strides
    width: int  # of an element


@dataclass(frozen=True, eq=False, repr=False)
class Type:
    """Compared by a digest, which visits a part once however often it is used."""

    kind: str  # int, bool, enum, float, pointer, array, struct, bytes or sized
    spelled: str
    size: int
    align: int  # of a pointer: what it points to
    ptx: str = ""  # of a sized one: the letter of its PTX type
    means: str | None = None  # the toolkit's typedef that gives it a meaning
    stores: str | None = None  # the dtype whose bits a toolkit's struct holds
    stride: int = 0  # between the structs pointed to, or between padded items
    width: int = 0  # of a pointer that has a dtype: the size of what it points to
    signed: bool | None = False  # None: an enum that could be either
    dtype: str | None = None  # of the arrays that can hold it, or that it points to
    const: bool = False  # a pointer to const
    vector: bool = False  # a vector, or a pointer to one
    origin: Origin | None = None  # of a struct or enum, or of the one pointed to
    element: "Type | None" = None
    count: int = 0
    fields: "Fields" = ()
    enumerators: tuple[tuple[str, int], ...] = ()
    like: "Type | None" = None  # of a struct that stands for a simpler type
    view: View | None = None  # of the pointer that a view stands for
    values: tuple[int, ...] = ()  # of a tag such as `std::true_type`: one

    @property
    def plain(self) -> "Type":
        """As contracts and stubs see it."""
        return self.like or self

    @cached_property
    def is_tag(self) -> bool:
        """A struct with no data."""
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


Fields = tuple[tuple[str, Type, int], ...]  # parameters or fields, with their offsets


@dataclass(frozen=True)
class Kernel:
    name: str  # qualified, with its template arguments
    symbol: str
    params: Fields
    needs: Needs
    aliases: tuple[str, ...] = ()  # other spellings of the name
    doc: str = ""
    usage: Mapping[str, Usage] = field(default_factory=dict)  # by target
    position: Position = NOWHERE  # for the lowest target
    positions: Mapping[str, Position] = field(default_factory=dict)  # by target
    listed: int | None = None  # its place in `instantiate`
    contract: Any = None  # a `Contract`
    constants: Mapping[str, "Constant"] = field(default_factory=dict)  # the contract's
    shader: Mapping[str, Any] = field(default_factory=dict)  # an `EntryInfo`, as JSON

    def operand_types(self) -> dict[str, list[Type]]:
        """Those of the parameters and fields that its contract's names fill."""
        found = defaultdict(list)
        for (index, *path), name in self.contract.fills:
            type_ = self.params[index][1].plain
            for inner in path:
                type_ = (type_.element or type_.fields[inner][1]).plain
            found[name if isinstance(name, str) else ""].append(type_)
        return found

    @property
    def family(self) -> str:
        return self.name.partition("<")[0]


def by_family(kernels: Iterable[Kernel]) -> dict[str, list[Kernel]]:
    families: dict[str, list[Kernel]] = {}
    for kernel in kernels:
        families.setdefault(kernel.family, []).append(kernel)
    return families


def is_family(members: Sequence[Kernel]) -> bool:
    """Of those of one name. A kernel whose signature differs by target is none."""
    targets = [target for member in members for target in member.usage]
    return len(targets) > len(set(targets)) or any("<" in m.name for m in members)


def doc_of(members: Sequence[Kernel]) -> str:
    return "\n\n".join(dict.fromkeys(member.doc for member in members if member.doc))


@dataclass(frozen=True)
class Variable:
    name: str
    symbol: str
    type: Type
    const: bool
    targets: tuple[str, ...] = ()


Constant = bool | int | float | str


@dataclass(frozen=True)
class ModuleModel:
    name: str
    sources: tuple[str, ...]
    submodules: tuple[str, ...]
    runtime: str | None
    toolkit: Version  # of its compiler
    images: tuple[Image, ...]  # lowest target first
    code: str  # as text: the lowest target's PTX, even if it is no image, or a shader
    code_names: tuple[str, ...]  # under which the module offers its code
    functions: tuple[str, ...]  # of the lowest target
    kernels: tuple[Kernel, ...]  # in source order, as are the rest
    variables: tuple[Variable, ...]
    definitions: Mapping[Type, str]  # structs and enums, with their doc comments
    constants: Mapping[str, Constant]
    warnings: tuple[str, ...]
    escaped: Mapping[str, str] = field(default_factory=dict)  # nvcc's spelling, by name
    has_ascii_names: bool = False  # A class also goes by its `ascii_name`.
    idle_templates: tuple[str, ...] = ()  # with no instance, if the recipe is open
    winners: tuple[Kernel, ...] = ()  # those that only a tuned record leads to
    tuned: tuple[TunedRecord, ...] = ()
