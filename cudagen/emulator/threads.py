"""Threads that run in step, with their registers and their places in the grid.

Each thread of a wave is a *lane*. A register's value is an array with an item for each
lane, or with one item if all lanes agree. It is unsigned, or bool for a predicate, and
is never changed in place.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from .buffers import GRID_BARRIER, Values, middle_of
from .faults import Dimensions
from .memory import Access, Memory

WARP = 32
MULTIPROCESSORS = 4  # Few, so that a grid sized by this count must loop over its work.


class Launch(NamedTuple):
    """The shape of a launch."""

    grid: Dimensions  # in blocks
    block: Dimensions
    shared: int = 0  # bytes of dynamic shared memory
    cluster: Dimensions | None = None
    is_cooperative: bool = False

    @property
    def block_lanes(self) -> int:
        """The lanes in a block: its threads, rounded up to whole warps."""
        return prod(self.block) + -prod(self.block) % WARP

    @property
    def cluster_blocks(self) -> int:
        return prod(self.cluster or ())

    def indices(self, number: Any) -> tuple[Any, ...]:
        """Return the `blockIdx` of the block of this number, or of an array of numbers.

        The blocks of one cluster have consecutive numbers.
        """
        cluster = self.cluster or (1, 1, 1)
        clusters = [size // step for size, step in zip(self.grid, cluster, strict=True)]
        which, rank = divmod(number, self.cluster_blocks)
        outer, inner = unravelled(which, clusters), unravelled(rank, cluster)
        return tuple(o * n + i for o, n, i in zip(outer, cluster, inner, strict=True))


def unravelled(number: Any, sizes: Any) -> tuple[Any, Any, Any]:
    """Return x, y and z, of which x changes fastest."""
    return (
        number % sizes[0],
        number // sizes[0] % sizes[1],
        number // (sizes[0] * sizes[1]),
    )


@dataclass
class PendingCopy:
    """What a `cp.async` has read, and will store when it is waited for."""

    access: Access
    lanes: Values
    addresses: Values
    values: Values
    groups: Values  # how many groups each lane had committed before it


class Wave:
    """The blocks that run together."""

    def __init__(self, launch: Launch, blocks: range, memory: Memory) -> None:
        self.launch, self.blocks, self.memory = launch, blocks, memory
        self.lanes = np.arange(len(blocks) * launch.block_lanes)
        self.is_live = self.lanes % launch.block_lanes < prod(launch.block)
        self.live_count = len(blocks) * prod(launch.block)
        self.cycles = 0  # what `clock()` gives
        self.copies: list[PendingCopy] = []
        # Pending copies; calling one completes it.
        self.bulk_copies: list[Callable[[], None]] = []
        self._specials: dict[str, Values] = {}

    @cached_property
    def committed(self) -> Values:
        """How many groups of asynchronous copies each lane has committed."""
        return np.zeros(len(self.lanes), np.int64)

    def special(self, name: str) -> Values:
        """Return a register such as `%tid.x`."""
        if name not in self._specials:
            bits, find = SPECIAL_REGISTERS[name]
            self._specials[name] = np.array(find(self), ndmin=1).astype(raw_dtype(bits))
        return self._specials[name]

    def per_block(self, values: Any) -> Values:
        """Give each lane its block's value."""
        return np.repeat(values, self.launch.block_lanes) if len(values) > 1 else values

    @cached_property
    def numbers(self) -> Values:
        return np.arange(self.blocks.start, self.blocks.stop)

    @cached_property
    def thread(self) -> Values:
        """Each lane's number within its block."""
        return self.lanes % self.launch.block_lanes


def raw_dtype(bits: int) -> np.dtype[Any]:
    """Return the dtype of a register's values."""
    return np.dtype(bool if bits == 1 else f"u{bits // 8}")


def _with_axes(name: str, find: Callable[[Wave, int], Any]) -> dict[str, Any]:
    def of_axis(axis: int) -> Callable[[Wave], Any]:
        return lambda wave: find(wave, axis)

    return {
        f"{name}.{letter}": (32, of_axis(axis)) for axis, letter in enumerate("xyz")
    }


def _thread_index(wave: Wave, axis: int) -> Any:
    block = wave.launch.block
    return unravelled(wave.thread, block)[axis] if block[axis] > 1 else 0


def _block_index(wave: Wave, axis: int) -> Any:
    launch = wave.launch
    return (
        wave.per_block(launch.indices(wave.numbers)[axis])
        if launch.grid[axis] > 1
        else 0
    )


def _cluster(wave: Wave, axis: int) -> int:
    return (wave.launch.cluster or (1, 1, 1))[axis]


def _lanes_below(wave: Wave, inclusive: int) -> Any:
    return (1 << wave.lanes % WARP + inclusive) - 1


def _grid_barrier(wave: Wave) -> int:
    return middle_of(GRID_BARRIER) if wave.launch.is_cooperative else 0


# Each special register's width in bits, and a function that computes its value.
SPECIAL_REGISTERS: dict[str, tuple[int, Callable[[Wave], Any]]] = {
    **_with_axes("%tid", _thread_index),
    **_with_axes("%ntid", lambda wave, axis: wave.launch.block[axis]),
    **_with_axes("%ctaid", _block_index),
    **_with_axes("%nctaid", lambda wave, axis: wave.launch.grid[axis]),
    **_with_axes(
        "%clusterid", lambda w, axis: _block_index(w, axis) // _cluster(w, axis)
    ),
    **_with_axes(
        "%nclusterid", lambda w, axis: w.launch.grid[axis] // _cluster(w, axis)
    ),
    **_with_axes(
        "%cluster_ctaid", lambda w, axis: _block_index(w, axis) % _cluster(w, axis)
    ),
    **_with_axes("%cluster_nctaid", _cluster),
    "%cluster_ctarank": (
        32,
        lambda w: w.per_block(w.numbers % w.launch.cluster_blocks),
    ),
    "%cluster_nctarank": (32, lambda wave: wave.launch.cluster_blocks),
    "%is_explicit_cluster": (1, lambda wave: wave.launch.cluster is not None),
    "%laneid": (32, lambda wave: wave.lanes % WARP),
    "%warpid": (32, lambda wave: wave.thread // WARP),
    "%nwarpid": (32, lambda wave: 64),
    "%smid": (32, lambda wave: wave.per_block(wave.numbers % MULTIPROCESSORS)),
    "%nsmid": (32, lambda wave: MULTIPROCESSORS),
    "%gridid": (64, lambda wave: 1),
    "%lanemask_eq": (32, lambda wave: 1 << wave.lanes % WARP),
    "%lanemask_lt": (32, lambda wave: _lanes_below(wave, 0)),
    "%lanemask_le": (32, lambda wave: _lanes_below(wave, 1)),
    "%lanemask_ge": (32, lambda wave: ~_lanes_below(wave, 0)),
    "%lanemask_gt": (32, lambda wave: ~_lanes_below(wave, 1)),
    "%dynamic_smem_size": (32, lambda wave: wave.launch.shared),
    # The driver passes the address of a cooperative launch's barrier in these.
    "%envreg1": (32, lambda wave: _grid_barrier(wave) >> 32),
    "%envreg2": (32, lambda wave: _grid_barrier(wave) & 0xFFFFFFFF),
}


class Registers:
    """The registers of one call of a function, for all lanes of the wave."""

    def __init__(self, wave: Wave, bits: Mapping[str, int]) -> None:
        self._wave, self._bits = wave, bits
        self._values: dict[str, Values] = {}
        self._unshared: set[str] = set()  # registers whose arrays can change in place

    def read(self, key: str, lanes: Values) -> Values:
        if (values := self._values.get(key)) is None:
            is_special = key in SPECIAL_REGISTERS
            zero = np.zeros(1, raw_dtype(self._bits[key]))
            values = self._wave.special(key) if is_special else zero
        if len(values) > len(lanes):
            return values[lanes]
        self._unshared.discard(key)
        return values

    def write(self, key: str, lanes: Values, values: Values) -> None:
        count = len(self._wave.lanes)
        if len(lanes) == count or (
            len(values) == 1 and len(lanes) == self._wave.live_count
        ):
            self._values[key] = values
            self._unshared.discard(key)
            return
        if key not in self._unshared:
            whole = np.empty(count, values.dtype)
            whole[...] = self._values.get(key, 0)
            self._values[key] = whole
            self._unshared.add(key)
        self._values[key][lanes] = values


class Threads(dict[str, Values]):
    """Some lanes at one instruction, with their registers while they run."""

    __slots__ = ("changed", "frame_start", "lanes", "memory", "registers", "wave")

    def __init__(
        self, wave: Wave, registers: Registers, frame_start: int, lanes: Values
    ) -> None:
        """Gather lanes. `frame_start` is the local address of the function's frame."""
        self.wave, self.memory, self.registers = wave, wave.memory, registers
        self.frame_start, self.lanes = frame_start, lanes
        self.changed: set[str] = set()

    def __missing__(self, key: str) -> Values:
        values = self[key] = self.registers.read(key, self.lanes)
        return values

    def save(self, needed: frozenset[str]) -> None:
        """Write back the registers that are still needed, before the lanes diverge."""
        for key in self.changed & needed:
            self.registers.write(key, self.lanes, self[key])
        self.changed.clear()

    def keep_only(self, needed: frozenset[str]) -> None:
        """Free the values that no later instruction reads."""
        for key in self.keys() - needed:
            del self[key]
        self.changed &= needed

    def each(self, values: Values) -> Values:
        """Return values with an item for each lane, even if all agree."""
        return np.broadcast_to(values, self.lanes.shape)


Step = Callable[[Threads], None]
Reader = Callable[[Threads], Values]
Writer = Callable[[Threads, Values], None]
