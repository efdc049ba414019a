"""A call as plain data, and the record of what one run of it did."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...runtime.frameworks.arguments import Structure
from .memory import Region, byte_range


class CopiedArray(NamedTuple):
    """An array within one of a call's regions."""

    region: int  # an index into `CopiedCall.regions`
    offset: int
    dtype: str | None
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None  # None if it is contiguous

    def byte_range(self) -> tuple[int, int]:
        """Return where it starts and ends within its region."""
        return byte_range(self.offset, self.dtype, self.shape, self.strides)


class CopiedCall(NamedTuple):
    """A copy of a call, in which every output is passed as an argument."""

    regions: Sequence[Region]
    structure: Structure  # how to rebuild the arguments from `leaves`
    leaves: Sequence[object]  # plain values, and a `CopiedArray` for each array
    results: Mapping[str, CopiedArray]  # the outputs, written inputs and saved scratch
    partial: Sequence[str]  # the results that a kernel may write only in part
    references: Mapping[str, CopiedArray]  # expected results, where the user gave them
    struct_modules: Sequence[str]  # the modules of the structs among the arguments
    variables: Mapping[str, bytes]  # each module variable's value before the call


class Observation(NamedTuple):
    """What one run of a call did."""

    overrun: Sequence[str]  # the arrays whose fences the kernel overwrote
    spoilt: Sequence[str]  # the arrays that the kernel changed, but should only read
    regions: Mapping[int, bytearray]  # the bytes of each region that holds a result
    variables: Mapping[str, bytes]  # the new value of each variable that changed
