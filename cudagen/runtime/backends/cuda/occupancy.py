"""How much of a kernel a GPU runs at once.

A green context has only a share of its GPU, so each answer is for a stream.
"""

from functools import lru_cache
from math import prod
from typing import Any

from ...schema.description import Dimensions
from ..limits import FIRST_WITH_CLUSTERS
from .device import Gpu
from .driver import check

_DOING = "asking how much of the GPU a stream has"


def green_context_of(device: Gpu, stream: int) -> int:
    """Return the green context that confines a launch on `stream`, or 0."""
    with device.current_for_launch():
        return device.green_context(stream)


def multiprocessors(device: Gpu, stream: int) -> int:
    """Return how many multiprocessors a launch on `stream` can use."""
    if not (green := green_context_of(device, stream)):
        return device.attribute("MULTIPROCESSOR_COUNT")
    kind = device.cuda.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
    share = check(device.cuda.cuGreenCtxGetDevResource(green, kind), _DOING)
    return int(share.sm.smCount)


class Occupancy:
    """The driver's answers for one kernel on one device."""

    def __init__(self, device: Gpu, function: object, display_name: str) -> None:
        self._device, self._function = device, function
        self._doing = f"asking the occupancy of {display_name}"
        self._per_multiprocessor = lru_cache(32)(self._ask_per_multiprocessor)

    def blocks(
        self, threads: int, shared: int, cluster: Dimensions | None, stream: int
    ) -> int:
        """Return how many blocks of this size and shared memory can run at once."""
        if not cluster:
            each = self._per_multiprocessor(threads, shared)
            return each * multiprocessors(self._device, stream)
        cuda, config = self._device.cuda, self._config(threads, shared, stream)
        config.gridDimX, config.gridDimY, config.gridDimZ = cluster
        attribute = cuda.CUlaunchAttribute()
        attribute.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        size = attribute.value.clusterDim
        size.x, size.y, size.z = cluster
        config.attrs, config.numAttrs = [attribute], 1
        return self._ask(cuda.cuOccupancyMaxActiveClusters, config) * prod(cluster)

    def largest_cluster(self, threads: int, shared: int, stream: int) -> int:
        """Return the most blocks that one cluster can have, which is 1 before 9.0."""
        if self._device.capability < FIRST_WITH_CLUSTERS:
            return 1
        ask = self._device.cuda.cuOccupancyMaxPotentialClusterSize
        return max(self._ask(ask, self._config(threads, shared, stream)), 1)

    def _ask_per_multiprocessor(self, threads: int, shared: int) -> int:
        with self._device.current() as cuda:
            ask = cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor
            return int(check(ask(self._function, threads, shared), self._doing))

    def _config(self, threads: int, shared: int, stream: int) -> Any:
        config = self._device.cuda.CUlaunchConfig()
        config.gridDimX = config.gridDimY = config.gridDimZ = 1
        config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
        config.sharedMemBytes = shared
        config.hStream = self._device.cuda.CUstream(stream)
        return config

    def _ask(self, question: Any, config: Any) -> int:
        with self._device.current_for_launch():
            return int(check(question(self._function, config), self._doing))
