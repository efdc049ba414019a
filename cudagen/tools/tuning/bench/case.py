"""What the bench is sent."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ....runtime.arrays.dtypes import is_inexact, item_size
from ....runtime.frameworks.arguments import Layout
from ....runtime.schema.description import VariableInfo
from ...compiling.built import Built

# A page of the GPU. A copy lies within one as the caller's array does.
ALIGNMENT = 2 << 20


class Region(NamedTuple):
    """Memory that one array has, or several that overlap."""

    size: int
    skew: int  # the remainder of its address
    content: bytearray | int  # or the byte that poisons an output


def poison(dtype: str | None) -> int:
    """A byte of NaN in any floating format; or of an integer that few results are."""
    return 0xFF if is_inexact(dtype) else 0xA5


class Placed(NamedTuple):
    """An array within a region."""

    region: int
    offset: int
    dtype: str | None
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None

    def extent(self) -> tuple[int, int]:
        return extent(self.offset, self.dtype, self.shape, self.strides)


def extent(
    address: int, dtype: str | None, shape: Sequence[int], strides: Sequence[int] | None
) -> tuple[int, int]:
    """Of an array's first byte, and the one after its last."""
    size, step, steps = item_size(dtype or "uint8"), 1, []
    for axis in reversed(range(len(shape))):
        steps.append((strides[axis] if strides else step) * (shape[axis] - 1) * size)
        step *= shape[axis]
    start = address + sum(each for each in steps if each < 0)
    return (start, start + sum(map(abs, steps)) + size) if step else (address, address)


class Case(NamedTuple):
    """A call in which every output is passed."""

    device: int
    regions: Sequence[Region]
    layout: Layout
    leaves: Sequence[Any]  # with a `Placed` for each array
    results: Mapping[str, Placed]  # what it writes, for its caller or a backward
    references: Mapping[str, Placed]  # what some of them must hold
    modules: Sequence[str]  # the names of those whose structs are among the leaves
    variables: Sequence[tuple[VariableInfo, bytes]] = ()
    rtol: float | None = None
    atol: float | None = None


class Candidate(NamedTuple):
    built: Built
    display_name: str  # of its module
    name: str  # of its kernel
    symbol: str  # of the untuned member, which tells it from its overloads
    lets: Mapping[str, Any]
