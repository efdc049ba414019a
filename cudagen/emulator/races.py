"""Finds races: two unsynchronised accesses of one byte, of which one is a write.

The emulator runs threads in step, so a race seldom shows in the results. It is found
from who touched each byte, and when:

1. A clock ticks at every synchronisation. Each access is stamped with its thread, its
   instruction and the time.
2. Each piece of memory keeps the stamps of its last write, and of two threads' reads.
3. Each thread knows when it last *met* (synchronised with) its warp, its block and its
   cluster, and when it last read an atomic or volatile value.
4. Another thread's earlier access is ordered before this one if the two threads have
   met since. It is also ordered if that thread's block has published it, by a fence,
   and this thread has then read an atomic or volatile value.

Step 4 does not ask whether both threads took part in that meeting, or used one flag.
So some races are missed, but no correct program is blamed.
"""

from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from .buffers import Values
from .faults import RACE, LaneFault, Site

# The fields of a stamp, from its lowest bit. A stamp of 0 stands for no access.
_THREAD_BITS, _TIME_BITS, _SITE_BITS = 28, 21, 13
_THREADS, _TIMES, _SITES = 1 << _THREAD_BITS, 1 << _TIME_BITS, 1 << _SITE_BITS
_SITE_SHIFT = _THREAD_BITS + _TIME_BITS
# The access is atomic or volatile, or several threads have stored this very value.
_STRONG = 1 << _SITE_SHIFT + _SITE_BITS

_MOST_WAITING_READS = 32


class Order:
    """What is known to have happened before each thread's next access."""

    def __init__(
        self, blocks: int, block_lanes: int, cluster_blocks: int, sites: Sequence[Site]
    ) -> None:
        """Make an order. `sites` lists the kernel's memory instructions by number."""
        self._block_lanes = block_lanes
        self._cluster_lanes = block_lanes * cluster_blocks
        self._sites, self._blocks = sites, min(blocks, _THREADS // block_lanes + 1)
        # When each block ran its last fence of any scope, its last fence that
        # reaches other blocks, and its last atomic or volatile write. Pages that stay
        # zero take no memory.
        self._fenced, self._published, self._signalled = np.zeros(
            (3, self._blocks), "i4"
        )
        self.records: list[Record] = []

    def start_wave(self, first_thread: int, lanes: int) -> None:
        self._first, self._lanes = first_thread % _THREADS, lanes
        self._met = np.zeros((4, lanes), "i4")
        self._warp, self._block, self._cluster, self._acquired = self._met
        # True if threads of one block may have synchronised differently.
        self._is_uneven = False
        self._numbered = self._warp, self._warp  # as in `_threads_of`
        self.now = 1
        self.settled = 0  # when every thread of the wave last met its block

    def stamps(self, lanes: Values, site: int, is_strong: bool) -> Values:
        """Return the stamps of an access that these lanes make now."""
        shared = self.now << _THREAD_BITS | site % _SITES << _SITE_SHIFT
        return self._threads_of(lanes) + (shared | _STRONG * is_strong)

    def _threads_of(self, lanes: Values) -> Values:
        """Return the lanes' thread numbers in the launch, caching the last answer."""
        if lanes is not self._numbered[0]:
            self._numbered = lanes, lanes + self._first & _THREADS - 1
        return self._numbered[1]

    # Synchronisation

    def meet_in_warps(self, lanes: Values) -> None:
        self._meet(self._warp, lanes, 32)

    def meet_in_blocks(self, lanes: Values, is_everyone: bool) -> None:
        """Record a block barrier. `is_everyone` means every live thread is in it."""
        self._meet(self._block, lanes, self._block_lanes)
        if is_everyone:
            self.settled = self.now
        else:
            self._is_uneven = True

    def meet_in_clusters(self, lanes: Values) -> None:
        self._meet(self._cluster, lanes, self._cluster_lanes)

    def acquire(self, lanes: Values) -> None:
        """Note that these threads have read an atomic or volatile value."""
        self._acquired[lanes], self._is_uneven = self._tick(), True

    def signal(self, lanes: Values) -> None:
        """Note that these threads have written an atomic or volatile value."""
        self._signalled[self._blocks_of(lanes)] = self._tick()

    def fence(self, lanes: Values, reaches_other_blocks: bool) -> None:
        blocks = self._blocks_of(lanes)
        self._fenced[blocks] = self._signalled[blocks] = self._tick()
        if reaches_other_blocks:
            self._published[blocks] = self.now

    def _meet(self, times: Values, lanes: Values, width: int) -> None:
        if self._is_uneven:  # Threads that meet share what each has seen.
            known = self._met[1:].reshape(3, -1, width).max(axis=2)
            self._met[1:, lanes] = known[:, lanes // width]
        times[lanes] = self._tick()

    def _tick(self) -> int:
        if self.now == _TIMES - 1:  # Start afresh, rather than confuse old and new.
            for record in self.records:
                record.forget()
            self._met[...], self.now, self.settled = 0, 0, 0
        self.now += 1
        return self.now

    def _blocks_of(self, lanes: Values) -> Values:
        return self._threads_of(lanes) // self._block_lanes

    # Judging

    def first_unordered(self, earlier: Values, lanes: Values, are_writes: bool) -> int:
        """Return the index of a stamp that is not ordered before its lane, or -1."""
        threads = earlier & _THREADS - 1
        is_other = (earlier != 0) & (threads != self._threads_of(lanes))
        suspects = np.flatnonzero(is_other)
        if not len(suspects):
            return -1
        earlier, lanes, threads = earlier[suspects], lanes[suspects], threads[suspects]
        others, times = threads - self._first, earlier >> _THREAD_BITS & _TIMES - 1
        in_block = others // self._block_lanes == lanes // self._block_lanes
        is_ordered = in_block & (times < self._block[lanes])
        if is_ordered.all():
            return -1
        is_ordered |= (others >> 5 == lanes >> 5) & (times < self._warp[lanes])
        in_cluster = others // self._cluster_lanes == lanes // self._cluster_lanes
        is_ordered |= in_cluster & (times < self._cluster[lanes])

        # A read needs no fence: it is over before a later write of its thread starts.
        blocks = threads // self._block_lanes
        released = self._signalled[blocks]
        if are_writes:
            released = np.where(in_block, self._fenced[blocks], self._published[blocks])
        is_released = (times < released) | (earlier >= _STRONG)
        # Each wave has its own clock, so an earlier wave's time counts as 0.
        is_of_this_wave = (others >= 0) & (others < self._lanes)
        is_ordered |= is_released & (times * is_of_this_wave < self._acquired[lanes])
        return -1 if is_ordered.all() else int(suspects[is_ordered.argmin()])

    def explain(self, stamp: int) -> tuple[Site | None, int]:
        """Return the instruction of a stamp, and its thread's number in the launch."""
        is_known = len(self._sites) <= _SITES
        site = self._sites[stamp >> _SITE_SHIFT & _SITES - 1] if is_known else None
        return site, stamp & _THREADS - 1


class Record:
    """The stamps of one buffer, or of a wave's shared memory.

    They are kept for each *piece* of `grain` bytes. That is the width of the narrowest
    access so far, and at most 8.
    """

    def __init__(
        self, order: Order, size: int, is_private: bool, name: Callable[[int], str]
    ) -> None:
        """`is_private` means that no two blocks share it. `name` names an offset."""
        self._order, self._size, self._name = order, size, name
        self._is_private, self.grain = is_private, 8
        self.forget()
        order.records.append(self)

    def forget(self) -> None:
        self._writes: Values | None = None
        self._readers: Values | None = None  # two rows
        # Most reads are never followed by a write, so they wait here until one comes.
        self._waiting: list[tuple[Values, Values]] = []
        self._last_write = self._last_read = 0

    def narrow_to(self, width: int) -> None:
        """Make sure that an access of this width covers whole pieces."""
        if width < self.grain:
            self._enter_reads()
            if self._writes is not None:
                self._writes = self._writes.repeat(self.grain // width)
            if self._readers is not None:
                self._readers = self._readers.repeat(self.grain // width, axis=1)
            self.grain = width

    def read(self, pieces: Values, lanes: Values, site: int, is_strong: bool) -> None:
        order = self._order
        if self._writes is not None and not self._is_settled(self._last_write):
            earlier = self._writes[pieces]
            earlier[earlier >= _STRONG] = 0
            self._require_order(earlier, pieces, lanes, "reads", "writes")
        if self._is_settled(self._last_read):
            self._waiting.clear()
        elif len(self._waiting) >= _MOST_WAITING_READS:
            self._enter_reads()
        self._waiting.append((pieces, order.stamps(lanes, site, is_strong)))
        self._last_read = order.now

    def write(
        self,
        pieces: Values,
        lanes: Values,
        site: int,
        is_strong: bool,
        changes: Values,
        is_lost: Values | None = None,
    ) -> None:
        """Check and record a write. A piece whose value does not change cannot race.

        `is_lost` marks where another lane of this instruction stored another value.
        """
        if self._writes is None:
            self._writes = np.zeros(self._count(), np.int64)
        writes, stamps = self._writes, self._order.stamps(lanes, site, is_strong)
        if is_lost is not None and not is_strong and is_lost.any():
            loser = int(is_lost.argmax())
            winner = np.flatnonzero((pieces == pieces[loser]) & ~is_lost)[-1]
            self._raise(stamps[winner], pieces[loser], lanes[loser], "writes", "writes")
        if not changes.all():
            same, earlier = pieces[~changes], writes[pieces[~changes]]
            is_other = (earlier != 0) & (
                (earlier ^ stamps[~changes]) & _THREADS - 1 != 0
            )
            writes[same[is_other]] |= _STRONG
            pieces, lanes, stamps = pieces[changes], lanes[changes], stamps[changes]
        if self._last_write and not self._is_settled(self._last_write):
            earlier = writes[pieces]
            if is_strong:
                earlier[earlier >= _STRONG] = 0
            self._require_order(earlier, pieces, lanes, "writes", "writes")
        if self._last_read and not (is_strong or self._is_settled(self._last_read)):
            self._enter_reads()
            for row in () if self._readers is None else self._readers:
                self._require_order(row[pieces], pieces, lanes, "writes", "reads")
        writes[pieces], self._last_write = stamps, self._order.now
        if not is_strong and (is_shared := writes[pieces] != stamps).any():
            writes[pieces[is_shared]] |= _STRONG

    def _is_settled(self, time: int) -> bool:
        """Return whether a barrier orders all accesses up to this time."""
        return self._is_private and time < self._order.settled

    def _count(self) -> int:
        return -(-(self._size + 8) // 8) * 8 // self.grain

    def _enter_reads(self) -> None:
        """Record the pending reads, keeping two threads' stamps for each piece.

        Two are enough: a later writer can be one of those threads, but not both, so it
        still sees a read by another thread.
        """
        if self._waiting and self._readers is None:
            self._readers = np.zeros((2, self._count()), np.int64)
        for pieces, stamps in self._waiting:
            assert self._readers is not None
            latest, other = self._readers
            before = latest[pieces]
            latest[pieces] = stamps
            is_other = (before != 0) & ((before ^ stamps) & _THREADS - 1 != 0)
            other[pieces[is_other]] = before[is_other]
            is_displaced = latest[pieces] != stamps
            other[pieces[is_displaced]] = stamps[is_displaced]
        self._waiting.clear()

    def _require_order(
        self, earlier: Values, pieces: Values, lanes: Values, verb: str, other_verb: str
    ) -> None:
        found = self._order.first_unordered(earlier, lanes, other_verb == "writes")
        if found >= 0:
            self._raise(earlier[found], pieces[found], lanes[found], verb, other_verb)

    def _raise(
        self, stamp: int, piece: int, lane: int, verb: str, other_verb: str
    ) -> NoReturn:
        name = self._name(int(piece) * self.grain)
        earlier = f"{other_verb} {name}", *self._order.explain(int(stamp))
        reason = f", which another thread {other_verb}, and nothing orders the two"
        raise LaneFault(RACE, int(lane), f"{verb} {name}", reason, earlier)
