"""All that the runtime knows of a module's kernels, variables and types.

`formats.py` turns a `Description` into JSON and back. The classes at the end of this
file serve only shaders.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .contracts import Contract

Dimensions = tuple[int, int, int]
Placed = tuple[str, str, int]  # a parameter or field: name, key of its type, offset

# The typedefs that make an integer a texture or a surface object.
TEXTURES = {"cudaTextureObject_t", "CUtexObject"}
SURFACES = {"cudaSurfaceObject_t", "CUsurfObject"}
HANDLES = TEXTURES | SURFACES

# Values of `TypeInfo.order`, besides "C" and "F". A flat span takes any shape.
FLAT, STRIDED = "flat", "strided"

# The address spaces of a shader's resources
IMMEDIATE, UNIFORM, STORAGE, HANDLE = "immediate", "uniform", "storage", "handle"


class TypeInfo(NamedTuple):
    """One type. Which of the fields apply depends on its `kind`."""

    kind: str  # int, bool, enum, float, pointer, array, struct, bytes or sized
    ptx: str = ""  # of a `sized` type: the letter of its PTX type
    size: int = 0
    signed: bool | None = False  # None for an enum whose sign is unknown
    class_: str = ""  # the Python name of a struct or enum
    dtype: str | None = None  # of a float, or of the arrays that suit a pointer
    align: int = 0  # of what a pointer points to
    const: bool = False  # a pointer to const
    means: str | None = None  # the toolkit's typedef that its name stands for
    tag: str = ""  # a struct's own name, whatever typedef it goes by
    vector: bool = False  # a vector, or a pointer to one
    stores: str | None = None  # for a pointer to packed or raw bits, their dtype
    stride: int = 0  # bytes between the structs pointed to, or between padded items
    element: str = ""
    length: int = 0
    fields: Sequence[Placed] = ()
    is_tag: bool = False  # a struct with no data
    values: Sequence[int] = ()  # the value of an empty struct like `std::true_type`
    like: str = ""  # the simpler type that a struct stands for
    # The next two are set on the pointer inside a span or mdspan. `size` is then the
    # size of an element, and `fields` are the span's dynamic extents and its strides.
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
    """The resources that ptxas gave a kernel. `shared` and `spills` are in bytes."""

    registers: int = 0
    shared: int = 0
    spills: int = 0


class KernelInfo(NamedTuple):
    """One overload of a kernel, or one entry of a shader."""

    name: str  # qualified, with its template arguments
    symbol: str
    aliases: Sequence[str]  # other spellings of the name
    params: Sequence[Placed]
    needs: Needs
    usage: Mapping[str, Usage]  # by target, lowest first; empty if every image has it
    contract: int | None = None  # an index into `Description.contracts`
    constants: Mapping[str, Any] = {}  # the C++ constants that its contract uses
    rank: int = 0  # A call tries the members of a family in this order.
    shader: Mapping[str, Any] = {}  # of a shader's entry: its `EntryInfo`, as JSON


class VariableInfo(NamedTuple):
    """A `__device__` or `__constant__` variable, and the targets that have it."""

    name: str
    symbol: str
    const: bool
    type: str
    targets: Sequence[str]


class TunedRecord(NamedTuple):
    """What `cudagen.tune` found best for one member, GPU, dtypes and sizes."""

    member: str  # the name of the untuned member
    symbol: str  # of that member
    gpu: str
    dtypes: Mapping[str, str]
    sizes: Mapping[str, int]
    winner: str  # the name of the kernel that runs in its place
    lets: Mapping[str, Any]  # the tuned values, other than template arguments
    # It was checked only at these sizes, so it applies to no others.
    is_exact: bool = False


class Description(NamedTuple):
    """Everything about one build of a module but its code."""

    kernels: Sequence[KernelInfo]
    variables: Sequence[VariableInfo]
    types: Mapping[str, TypeInfo]  # by spelling; a second with that spelling adds `#2`
    renamed: Mapping[str, str]  # non-ASCII names, by nvcc's spelling of them
    contracts: Sequence[Contract] = ()
    winners: Sequence[KernelInfo] = ()  # kernels that only tuned records lead to
    tuned: Sequence[TunedRecord] = ()
    # Maps each name with no stub to what it is: a kernel's `Key`, ("struct", its own
    # name), or ("class", the name of the class that it is an alias of).
    unlisted: Mapping[str, Sequence[str]] = {}
    int64: str = "long"  # the type that `int64_t` was for the module's compiler
    # The functions of steps. Each has no symbol, and its parameters are only the
    # scalars and structs whose type its steps agree on.
    composites: Sequence[KernelInfo] = ()

    def unlisted_symbols(self) -> set[str]:
        """Return the symbols of the kernels that have no stub."""
        keys = self.unlisted.values()
        families = {name for kind, name in keys if kind in ("family", "name")}
        return {k.symbol for k in self.kernels if k.name.partition("<")[0] in families}


def spelling_of(type_key: str) -> str:
    """Return a type as the source spells it, given its key in `types`."""
    return type_key.partition("#")[0]


class Resource(NamedTuple):
    """Where one parameter of a shader's entry is bound."""

    space: str
    group: int = 0
    binding: int = 0
    layout: Mapping[str, Any] = {}  # WebGPU's, as in {"buffer": {"type": "uniform"}}


class Override(NamedTuple):
    """An `override` constant of a shader."""

    key: str  # its name in a pipeline: its @id if it has one
    dtype: str
    value: float | None = None  # from the setting `define`


class EntryInfo(NamedTuple):
    """What a dispatch must know of a shader's entry, besides its parameters."""

    resources: Sequence[Resource]  # one for each parameter
    overrides: Mapping[str, Override]  # by name
    # The override that gives each axis of the workgroup. Only earlier runtimes read it.
    sized_by: Sequence[str | None]
    workgroup_bytes: int  # Variables whose size an override gives are not counted.
    features: Sequence[str]  # the wgpu features that the whole shader needs
    # Since format 3, the stride of each workgroup array that an override sizes.
    workgroup_arrays: Mapping[str, int] = {}


def entry_row(info: EntryInfo) -> dict[str, Any]:
    """Return an entry as JSON, for `KernelInfo.shader`."""
    return info._asdict()


def read_entry(row: Mapping[str, Any]) -> EntryInfo:
    """Read an entry's row, ignoring what a later cudagen may have added."""
    info = EntryInfo(**{name: row[name] for name in EntryInfo._fields if name in row})
    return info._replace(
        resources=[Resource(*each[:4]) for each in info.resources],
        overrides={name: Override(*each[:3]) for name, each in info.overrides.items()},
    )
