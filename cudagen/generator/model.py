"""What is known of a compiled module. Plain data, with C++ names."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..runtime.ptx import PtxEntry
from ..runtime.targets import Target, Version


class Position(NamedTuple):
    file: str  # a label
    line: int


class Origin(NamedTuple):
    """Tells a struct or enum from another of the same name."""

    tag: str
    position: Position


@dataclass(frozen=True)
class Type:
    kind: str  # int, bool, enum, float, pointer, array, struct or bytes
    spelled: str
    size: int
    align: int  # of a pointer: what it points to
    signed: bool | None = False  # None: an enum that could be either
    dtype: str | None = None  # of the arrays that can hold it, or that it points to
    const: bool = False  # a pointer to const
    vector: bool = False  # a vector, or a pointer to one
    origin: Origin | None = None  # of a struct or enum, or of the one pointed to
    element: "Type | None" = None
    count: int = 0
    fields: tuple[tuple[str, "Type", int], ...] = ()
    enumerators: tuple[tuple[str, int], ...] = ()


class Usage(NamedTuple):
    """What ptxas gave a kernel; all but registers are in bytes."""

    registers: int
    shared: int
    spills: int


@dataclass(frozen=True)
class Kernel:
    entry: PtxEntry
    name: str  # qualified, with its template arguments
    aliases: tuple[str, ...] = ()  # other spellings of the name
    params: tuple[tuple[str, Type], ...] | None = None  # None: only sizes are known
    doc: str = ""
    targets: Mapping[Target, Usage] = field(default_factory=dict)

    @property
    def family(self) -> str:
        return self.name.partition("<")[0]


@dataclass(frozen=True)
class Variable:
    name: str
    symbol: str
    type: Type
    const: bool
    targets: tuple[Target, ...] = ()


class Image(NamedTuple):
    target: Target
    ptx: str
    ptx_version: Version
    ships_ptx: bool
    cubin: bytes | None


Constant = bool | int | float | str


@dataclass(frozen=True)
class ModuleModel:
    name: str
    sources: tuple[str, ...]
    submodules: tuple[str, ...]
    runtime: str | None
    toolkit: Version
    images: tuple[Image, ...]  # lowest target first
    functions: tuple[str, ...]  # of the lowest target
    kernels: tuple[Kernel, ...]  # in source order, as are the rest
    variables: tuple[Variable, ...]
    definitions: Mapping[Type, str]  # structs and enums, with their doc comments
    constants: Mapping[str, Constant]
    warnings: tuple[str, ...]
