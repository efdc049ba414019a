"""The instructions that decide where threads go next, or make them wait.

The scheduler carries out these *controls*. Any other instruction is a `Step`, which
just runs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .barriers import Barriers
from .buffers import Values
from .threads import WARP, Reader, Threads, Wave, Writer

ALL_LANES = np.array([2**32 - 1], np.uint32)
LANE = np.arange(WARP, dtype=np.uint32)


@dataclass(frozen=True)
class Jump:
    """Jumps to one of `labels`, or to the next instruction if its guard is false."""

    labels: Sequence[str]
    choice: Reader | None = None  # reads each lane's index into `labels`


@dataclass(frozen=True)
class Call:
    """Calls the function at an address. Arguments and results are in local memory."""

    address: Reader
    arguments: Sequence[range]  # their offsets in the caller's frame
    results: Sequence[range]


@dataclass(frozen=True)
class Leave:
    """Returns from a function, or ends the thread."""

    ends_thread: bool


@dataclass(frozen=True)
class Wait:
    """Arrives at a barrier, and goes on once that is complete."""

    arrive: Callable[[Threads, Barriers], None]
    # Tells which of the given lanes may go on.
    is_free: Callable[[Values, Barriers], Values]
    finish: Callable[[Threads, Barriers], None]


class Warps:
    """Arranges some lanes by warp, so that their values have the shape (warps, 32)."""

    def __init__(self, wave: Wave, lanes: Values, masks: Values) -> None:
        """Group sorted `lanes`. `masks` has each lane's member mask."""
        self.wave, self._lanes, self._masks = wave, lanes, masks
        starts = lanes[::WARP]
        self._is_dense = len(lanes) % WARP == 0 and bool(
            (starts % WARP == 0).all()
            and (lanes[WARP - 1 :: WARP] == starts + 31).all()
        )
        if self._is_dense:
            self.count = len(starts)
        else:
            numbers, rows = np.unique(lanes // WARP, return_inverse=True)
            self.count, self._places = len(numbers), rows * WARP + lanes % WARP

    def spread(self, values: Values) -> Values:
        """Arrange the lanes' values by warp, with zeros for absent lanes."""
        if self._is_dense:
            return np.broadcast_to(values, self._lanes.shape).reshape(-1, WARP)
        spread = np.zeros(self.count * WARP, values.dtype)
        spread[self._places] = values
        return spread.reshape(-1, WARP)

    def collect(self, spread: Values) -> Values:
        """Undo `spread`."""
        flat = np.broadcast_to(spread, (self.count, WARP)).reshape(-1)
        return flat if self._is_dense else flat[self._places]

    @cached_property
    def lanes(self) -> Values:
        return self.spread(self._lanes)

    @cached_property
    def is_present(self) -> Values:
        return self.spread(np.ones(1, bool))

    @cached_property
    def members(self) -> Values:
        """For each lane, the bits of the lanes that are present and in its mask."""
        return self.spread(self._masks) & bits_of(self.is_present)

    def is_member(self) -> Values:
        """Return `members` as an array of (warps, 32, 32) bools."""
        return self.members[..., None] >> LANE & 1 != 0


def bits_of(flags: Values) -> Values:
    """Pack the 32 bools of the last axis into one uint32, and keep that axis."""
    packed = np.packbits(flags, axis=-1, bitorder="little")
    return np.ascontiguousarray(packed).view(np.uint32)


@dataclass(frozen=True)
class Collective:
    """A warp instruction, which waits for all lanes of its mask and then runs once."""

    opcode: str
    mask: Reader
    sources: Sequence[Reader]
    targets: Sequence[Writer]
    compute: Callable[..., Sequence[Values]]  # takes `Warps`, and the spread sources


Control = Jump | Call | Leave | Wait | Collective
