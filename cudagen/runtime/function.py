"""A kernel loaded on one device: its limits there, and the call that starts it."""

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Any

from .config import Config, Dimensions
from .device import Device
from .driver import check, failure

if TYPE_CHECKING:
    from .code import Entry

_PORTABLE_CLUSTER, _LARGEST_CLUSTER = 8, 16


class Function:
    def __init__(self, entry: "Entry", device: Device, module: Any) -> None:
        self.entry, self.device, self.cuda = entry, device, device.cuda
        self.label = entry.label
        self._stage = entry.signature.stage
        with device.current() as cuda:
            result = cuda.cuModuleGetFunction(module, entry.symbol.encode())
            self.handle = check(result, f"loading {self.label}")
            self.max_threads = self._get("MAX_THREADS_PER_BLOCK")
            self._static_shared = self._get("SHARED_SIZE_BYTES")
            self._device_shared = device.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
            self.max_shared = self._device_shared - self._static_shared
            # Only a ceiling: each launch is given what it asks for.
            self._set("MAX_DYNAMIC_SHARED_SIZE_BYTES", self.max_shared)

    def _get(self, name: str) -> int:
        key = getattr(self.cuda.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        result = self.cuda.cuFuncGetAttribute(key, self.handle)
        return int(check(result, f"loading {self.label}"))

    def _set(self, name: str, value: int) -> None:
        key = getattr(self.cuda.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        result = self.cuda.cuFuncSetAttribute(self.handle, key, value)
        check(result, f"loading {self.label}")

    def _refuse(self, problem: str) -> ValueError:
        return ValueError(f"{self.label}: {problem}")

    def check(self, config: Config) -> None:
        """Raise, with the limit, where the driver would only say "invalid value"."""
        self._check_extents("grid", config.grid, self.device.max_grid)
        self._check_block(config.block, config.shared or 0)
        if self.entry.dynamic_shared and config.shared is None:
            raise self._refuse(
                "it uses extern __shared__ memory but got no size; launch it as "
                "k[grid, block, shared], in bytes"
            )
        if cluster := config.cluster or self.entry.cluster:
            self._check_cluster(cluster, config.grid)
        if self._is_cooperative(config):
            limit = self.max_active_blocks(config.block, config.shared or 0)
            if prod(config.grid) > limit:
                raise self._refuse(
                    f"a cooperative launch can have {limit} such blocks on "
                    f"{self.device} but got {prod(config.grid)}; size the grid with "
                    "max_active_blocks()"
                )

    def _check_extents(self, what: str, got: Dimensions, most: Sequence[int]) -> None:
        if got[0] > most[0] or got[1] > most[1] or got[2] > most[2]:
            raise self._refuse(
                f"{what} is {got} but the limit on {self.device} is {tuple(most)}"
            )

    def _check_block(self, block: Dimensions, shared: int) -> None:
        if prod(block) > self.max_threads:
            raise self._refuse(
                f"block has {prod(block)} threads but this kernel's limit on "
                f"{self.device} is {self.max_threads}"
            )
        self._check_extents("block", block, self.device.max_block)
        if self.entry.block not in (None, block):
            raise self._refuse(f"block must be {self.entry.block} but got {block}")
        if shared > self.max_shared:
            raise self._refuse(
                f"shared is {shared} bytes but the limit is {self.max_shared}: "
                f"{self.device} has {self._device_shared} per block, and the kernel "
                f"declares {self._static_shared}"
            )

    def _check_cluster(self, cluster: Dimensions, grid: Dimensions) -> None:
        if self.device.capability < 90:
            raise self._refuse(
                f"clusters need compute capability 9.0, and this is {self.device}"
            )
        if self.entry.cluster not in (None, cluster):
            raise self._refuse(
                f"it is compiled for cluster {self.entry.cluster} but got {cluster}"
            )
        if any(blocks % size for blocks, size in zip(grid, cluster, strict=True)):
            raise self._refuse(f"grid {grid} must be a multiple of cluster {cluster}")
        if prod(cluster) > _LARGEST_CLUSTER:
            raise self._refuse(
                f"cluster has {prod(cluster)} blocks but the limit is "
                f"{_LARGEST_CLUSTER}"
            )
        if prod(cluster) > _PORTABLE_CLUSTER:
            with self.device.current():
                self._set("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)

    def _is_cooperative(self, config: Config) -> bool:
        wanted = config.cooperative
        return self.entry.grid_sync if wanted is None else wanted

    def max_active_blocks(self, block: Dimensions, shared: int) -> int:
        self._check_block(block, shared)
        with self.device.current() as cuda:
            result = cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                self.handle, prod(block), shared
            )
        each = int(check(result, f"asking the occupancy of {self.label}"))
        return each * self.device.attribute("MULTIPROCESSOR_COUNT")

    def submit(self, config: Config, stream: int, values: Sequence[Any]) -> None:
        """Start the kernel. Its context is current, and `config` has been checked."""
        grid, block, shared, _, _, cluster, cooperative = config
        if cluster or cooperative or self.entry.grid_sync:
            extended = self._extended(config, stream)
            result = self.cuda.cuLaunchKernelEx(
                extended, self.handle, self._stage(values), 0
            )
        else:
            result = self.cuda.cuLaunchKernel(
                self.handle, *grid, *block, shared or 0, stream, self._stage(values), 0
            )
        if result[0]:
            raise failure(result[0], f"launching {self.label}")

    def _extended(self, config: Config, stream: int) -> Any:
        cuda = self.cuda
        ids = cuda.CUlaunchAttributeID
        attributes = []
        if config.cluster:
            attribute = cuda.CUlaunchAttribute()
            attribute.id = ids.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            size = attribute.value.clusterDim
            size.x, size.y, size.z = config.cluster
            attributes.append(attribute)
        if self._is_cooperative(config):
            attribute = cuda.CUlaunchAttribute()
            attribute.id = ids.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
            attribute.value.cooperative = 1
            attributes.append(attribute)
        extended = cuda.CUlaunchConfig()
        extended.gridDimX, extended.gridDimY, extended.gridDimZ = config.grid
        extended.blockDimX, extended.blockDimY, extended.blockDimZ = config.block
        extended.sharedMemBytes = config.shared or 0
        extended.hStream = cuda.CUstream(stream)
        extended.attrs, extended.numAttrs = attributes, len(attributes)
        return extended
