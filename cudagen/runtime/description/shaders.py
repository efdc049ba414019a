"""What a dispatch must know of a shader's entry, beside its parameters."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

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
