"""All that the runtime knows of a module's kernels, variables and types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .contracts import Contract

Dimensions = tuple[int, int, int]
Placed = tuple[str, str, int]  # a parameter or field: name, key of its type, offset

# The typedefs that make an integer a texture or a surface object.
TEXTURES = {"cudaTextureObject_t", "CUtexObject"}
SURFACES = {"cudaSurfaceObject_t", "CUsurfObject"}
HANDLES = TEXTURES | SURFACES

# The orders of a view, besides "C" and "F". A flat one takes any shape.
FLAT, STRIDED = "flat", "strided"


class TypeInfo(NamedTuple):
    kind: str  # int, bool, enum, float, pointer, array, struct, bytes or sized
    ptx: str = ""  # of a sized one: the letter of its PTX type
    size: int = 0
    signed: bool | None = False  # None: an enum that could be either
    class_: str = ""  # of a struct or enum, in the module
    dtype: str | None = None  # of a float, or of the arrays that suit a pointer
    align: int = 0  # of what a pointer points to
    const: bool = False  # a pointer to const
    means: str | None = None  # the toolkit's typedef behind its own name
    tag: str = ""  # a struct's own name, whatever typedef it goes by
    vector: bool = False  # a vector, or a pointer to one
    stores: str | None = None  # the dtype whose bits are pointed to
    stride: int = 0  # between the structs pointed to, or between padded items
    element: str = ""
    length: int = 0
    fields: Sequence[Placed] = ()
    is_tag: bool = False  # a struct with no data
    values: Sequence[int] = ()  # of a tag such as `std::true_type`: one
    like: str = ""  # the simpler type that a struct stands for
    # Of a view's pointer. Its `size` is then an element's, and `fields` are the view's
    # open extents and its strides.
    order: str = ""
    extents: Sequence[int | None] = ()
    pointee: str = ""  # the class of the struct or enum that is pointed to


class Needs(NamedTuple):
    """What a kernel requires of its launch."""

    max_threads: int | None = None
    block: Dimensions | None = None
    cluster: Dimensions | None = None
    dynamic_shared: bool = False
    grid_sync: bool = False
    grid_of_clusters: bool = False


class Usage(NamedTuple):
    """What the assembler gave a kernel; all but registers are in bytes."""

    registers: int = 0
    shared: int = 0
    spills: int = 0


class KernelInfo(NamedTuple):
    name: str  # qualified, with its template arguments
    symbol: str
    aliases: Sequence[str]  # other spellings of the name
    params: Sequence[Placed]
    needs: Needs
    usage: Mapping[str, Usage]  # by target, lowest first; empty if every image has it
    contract: int | None = None  # its index in the description
    constants: Mapping[str, Any] = {}  # those that its contract uses
    rank: int = 0  # A call tries the members of a family in this order.
    shader: Mapping[str, Any] = {}  # of a shader's entry: its `EntryInfo`, as JSON


class VariableInfo(NamedTuple):
    name: str
    symbol: str
    const: bool
    type: str
    targets: Sequence[str]


class TunedRecord(NamedTuple):
    member: str  # the untuned one
    symbol: str  # of that
    gpu: str
    dtypes: Mapping[str, str]
    sizes: Mapping[str, int]
    winner: str  # the name of the kernel that runs in its place
    lets: Mapping[str, Any]  # the values of its tuned names that are no template's


class Description(NamedTuple):
    kernels: Sequence[KernelInfo]
    variables: Sequence[VariableInfo]
    types: Mapping[str, TypeInfo]  # by spelling, then `#2` where two are spelled alike
    renamed: Mapping[str, str]  # names, by nvcc's spelling of letters outside ASCII
    contracts: Sequence[Contract] = ()
    winners: Sequence[KernelInfo] = ()  # those that only a tuned record leads to
    tuned: Sequence[TunedRecord] = ()
    # Names with no stub, and what each is: a kernel's key, ("struct", its own name), or
    # ("class", another name).
    unlisted: Mapping[str, Sequence[str]] = {}
    int64: str = "long"  # what `int64_t` was to its compiler

    def unlisted_symbols(self) -> set[str]:
        keys = self.unlisted.values()
        families = {name for kind, name in keys if kind in ("family", "name")}
        return {k.symbol for k in self.kernels if k.name.partition("<")[0] in families}


def spelling_of(type_key: str) -> str:
    return type_key.partition("#")[0]


# MERGED: What a dispatch must know of a shader's entry, beside its parameters.
IMMEDIATE, UNIFORM, STORAGE, HANDLE = "immediate", "uniform", "storage", "handle"


class Resource(NamedTuple):
    space: str
    group: int = 0
    binding: int = 0
    layout: Mapping[str, Any] = {}  # WebGPU's, as in {"buffer": {"type": "uniform"}}


class Override(NamedTuple):
    key: str  # by which a pipeline knows it: its @id, or else its name
    dtype: str
    value: float | None = None  # from the setting `define`


class EntryInfo(NamedTuple):
    resources: Sequence[Resource]  # one for each parameter
    overrides: Mapping[str, Override]  # by name
    sized_by: Sequence[str | None]  # the override that is its workgroup size, by axis
    workgroup_bytes: int  # of the variables whose size no override gives
    features: Sequence[str]  # that the whole shader needs
    # The stride of each workgroup array whose length an override gives, from format 3.
    workgroup_arrays: Mapping[str, int] = {}


def entry_row(info: EntryInfo) -> dict[str, Any]:
    return info._asdict()


def read_entry(row: Mapping[str, Any]) -> EntryInfo:
    """Read an entry's row, ignoring what a later cudagen may have added."""
    info = EntryInfo(**{name: row[name] for name in EntryInfo._fields if name in row})
    return info._replace(
        resources=[Resource(*each[:4]) for each in info.resources],
        overrides={name: Override(*each[:3]) for name, each in info.overrides.items()},
    )
