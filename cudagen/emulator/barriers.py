"""The block and cluster barriers of a wave. No barrier waits for an ended thread."""

import numpy as np

from .buffers import Values
from .threads import WARP, Wave


class _Barrier:
    """One of a block's sixteen named barriers, tracked for every block of a wave."""

    def __init__(self, wave: Wave) -> None:
        self.has_arrived = np.zeros(len(wave.lanes), bool)
        self.is_waiting = np.zeros(len(wave.lanes), bool)
        self.expected = np.zeros(len(wave.blocks), np.int64)  # threads; 0 means all


class Barriers:
    """Tracks which lanes have arrived at each barrier, and which must still wait."""

    def __init__(self, wave: Wave) -> None:
        self._wave, self._order = wave, wave.memory.order
        lanes, self._block_lanes = len(wave.lanes), wave.launch.block_lanes
        self._in_use: dict[int, _Barrier] = {}
        self.is_blocked = np.zeros(lanes, bool)
        # For a barrier that reduces: each lane's vote and, once the barrier is
        # complete, how many lanes of its block voted true (`ayes`) and false (`noes`).
        self._votes: Values | None = None
        self.ayes = self.noes = np.zeros(0, np.uint32)
        self._cluster_lanes = self._block_lanes * wave.launch.cluster_blocks
        # Whether each lane is at a cluster barrier that is not yet complete.
        self._is_at_cluster = np.zeros(lanes, bool)

    def arrive(
        self,
        lanes: Values,
        numbers: Values,
        expected: Values | None,
        waits: bool,
        votes: Values | None = None,
    ) -> None:
        """Bring lanes to barriers. `expected` counts threads, and None means all."""
        is_everyone = len(lanes) == self._wave.live_count
        if is_everyone and expected is None and votes is None and not self._in_use:
            if self._order:
                self._order.meet_in_blocks(lanes, is_everyone=True)
            return
        if votes is not None:
            if self._votes is None:
                self._votes = np.zeros(len(self.is_blocked), bool)
                self.ayes, self.noes = np.zeros((2, len(self.is_blocked)), np.uint32)
            self._votes[lanes] = votes
        numbers = np.broadcast_to(numbers, lanes.shape)
        counts = np.broadcast_to(0 if expected is None else expected, lanes.shape)
        for number in np.unique(numbers).tolist():
            if number not in self._in_use:
                self._in_use[number] = _Barrier(self._wave)
            barrier, own = self._in_use[number], lanes[numbers == number]
            barrier.has_arrived[own] = True
            barrier.is_waiting[own] = self.is_blocked[own] = waits
            barrier.expected[own // self._block_lanes] = counts[numbers == number]
        self.settle()

    def arrive_at_cluster(self, lanes: Values) -> None:
        self._is_at_cluster[lanes] = True
        self.settle()

    def has_cluster_arrived(self, lanes: Values) -> Values:
        return ~self._is_at_cluster[lanes]

    def settle(self) -> None:
        """Release each barrier that an arrival or an exit has completed."""
        for number, barrier in list(self._in_use.items()):
            self._settle(barrier)
            if not barrier.has_arrived.any():
                del self._in_use[number]
        if self._is_at_cluster.any():
            is_done = self._is_at_cluster | ~self._wave.is_live
            is_complete = is_done.reshape(-1, self._cluster_lanes).all(axis=1)
            self._is_at_cluster &= ~is_complete.repeat(self._cluster_lanes)

    def _settle(self, barrier: _Barrier) -> None:
        """Release a barrier in each block where it is complete.

        Like a GPU, this counts whole warps. A warp has arrived once all its live
        threads have.
        """
        shape = len(self._wave.blocks), -1, WARP
        arrived = barrier.has_arrived.reshape(shape)
        live = self._wave.is_live.reshape(shape)
        is_done: Values = np.all(arrived | ~live, axis=2)
        has_arrived = is_done & arrived.any(axis=2)
        has_enough = (barrier.expected > 0) & (
            has_arrived.sum(axis=1) * WARP >= barrier.expected
        )
        is_complete = is_done.all(axis=1) | has_enough
        released = (arrived & (has_arrived & is_complete[:, None])[..., None]).reshape(
            -1
        )
        if not released.any():
            return
        if self._votes is not None:
            for totals, votes in (self.ayes, self._votes), (self.noes, ~self._votes):
                counts = (released & votes).reshape(shape).sum(axis=(1, 2))
                totals[released] = counts.repeat(self._block_lanes)[released]
        self.is_blocked &= ~(released & barrier.is_waiting)
        barrier.has_arrived &= ~released
        if self._order:
            lanes = np.flatnonzero(released)
            self._order.meet_in_blocks(lanes, len(lanes) == self._wave.live_count)
