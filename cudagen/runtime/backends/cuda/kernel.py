"""A kernel on one GPU: the limits of its launches, and the call that starts one."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache
from math import prod
from typing import Any, NamedTuple

from ...arrays.array import Array
from ...config import Config
from ...native.argument_buffer import buffers_for
from ...native.slots import Ranges
from ...native.specs import DriverFields
from ...native.target import Target as PlanTarget
from ...schema.description import KernelInfo
from ...schema.targets import Target
from ...types.base import NO
from ...types.signature import Arguments, Signature
from ..limits import CLUSTER_FACTS, FIRST_WITH_CLUSTERS, limits_of
from ..protocol import LoadedKernel, PreparedLaunch, Timer
from .device import Gpu
from .driver import address_of, bindings, check, failure, is_capturing, version
from .occupancy import Occupancy, green_context_of, multiprocessors
from .streams import hold, ordered, streams_of

_MOST_ACCEPTED = 32  # how many checked configs a kernel remembers
_FIRST_WITH_CARVEOUT = 12, 5  # a version of the driver


def has_carveout() -> bool:
    """Return whether the driver takes a shared memory carveout with each launch."""
    return version() >= _FIRST_WITH_CARVEOUT


@cache
def _key(name: str) -> object:
    return getattr(bindings().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")


class _Prepared(NamedTuple):
    kernel: "CudaKernel"
    config: Config
    arguments: Arguments

    def start(self, timer: Timer | None) -> None:
        self.kernel.submit(
            self.config, self.arguments.values, self.arguments.arrays, timer
        )


class CudaKernel(LoadedKernel, PlanTarget):
    """One `CUfunction`, in its GPU's primary context."""

    def __init__(
        self,
        info: KernelInfo,
        signature: Signature,
        device: Gpu,
        module: Any,
        target: Target | None,
        when_captured: Callable[[], object] | None,
    ) -> None:
        """Find the function in a loaded module, and opt in to the GPU's full limits.

        `target` is what the module was built for. `when_captured` is called whenever a
        graph captures a launch.
        """
        self.when_captured = when_captured
        # Only code for 9.0 or later can wait for the kernel ahead of it, as a
        # programmatic dependent launch must.
        self.can_wait = bool(target and target.number >= 90)
        self.needs, self.signature, self.device = info.needs, signature, device
        self._cuda, self._display_name = device.cuda, signature.display_name
        # The offsets come from `info`, since for a call `signature` may split a struct
        # into its fields.
        self.offsets = tuple([offset for _, _, offset in info.params])
        self._buffers = buffers_for(signature.layout.size, self.offsets)
        self._accepted: set[Config] = set()
        doing = f"loading {self._display_name}"
        with device.current() as cuda:
            result = cuda.cuModuleGetFunction(module, info.symbol.encode())
            self.handle = check(result, doing)
            threads = self._get("MAX_THREADS_PER_BLOCK", doing)
            static = self._get("SHARED_SIZE_BYTES", doing)
            # This only raises the ceiling. Each launch still gets what it asks for.
            dynamic = device.max_shared - static
            self._set("MAX_DYNAMIC_SHARED_SIZE_BYTES", dynamic, doing)
            if device.capability >= FIRST_WITH_CLUSTERS:
                self._set("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1, doing)
        self.ordinal = device.ordinal
        self._occupancy = Occupancy(device, self.handle, self._display_name)
        self._largest_block = threads, dynamic
        self._limits = limits_of(self.needs, device, threads, static)

    def _get(self, name: str, doing: str) -> int:
        result = self._cuda.cuFuncGetAttribute(_key(name), self.handle)
        return int(check(result, doing))

    def _set(self, name: str, value: int, doing: str) -> None:
        check(self._cuda.cuFuncSetAttribute(self.handle, _key(name), value), doing)

    def prepare(self, config: Config, arguments: Arguments) -> PreparedLaunch:
        config = config.covering(self.needs) if config.items else config
        self.check(config)
        return _Prepared(self, config, arguments)

    def check(self, config: Config) -> None:
        """Raise ValueError if the kernel cannot be launched in this shape."""
        if config in self._accepted:
            return
        self._limits.admit(self._display_name, config)
        if self.is_cooperative(config):
            limit = self.max_active_blocks(config)
            if prod(config.grid) > limit:
                raise ValueError(
                    f"{self._display_name}: a cooperative launch can have {limit} such "
                    f"blocks on {self.device} but got {prod(config.grid)}; size the "
                    "grid with max_active_blocks()"
                )
        if len(self._accepted) >= _MOST_ACCEPTED:
            self._accepted.clear()
        self._accepted.add(config)

    def limit(self, name: str, config: Config, arrays: Sequence[Array]) -> int:
        stream = config.stream or streams_of(arrays, self.ordinal)[0]
        if name == "SMS":
            return multiprocessors(self.device, stream)
        if name == "MAX_CLUSTER_BLOCKS":
            return self._occupancy.largest_cluster(*self._largest_block, stream)
        return self.max_active_blocks(config._replace(stream=stream))

    def max_active_blocks(self, config: Config) -> int:
        """Return how many blocks of this shape can run at once."""
        grid = config.cluster or self.needs.cluster or (1, 1, 1)
        config = config._replace(grid=grid, shared=config.shared or 0)
        shape = self._limits.admit(self._display_name, config)
        cluster = config.cluster or self.needs.cluster
        stream = config.stream or streams_of((), self.ordinal)[0]
        blocks = self._occupancy.blocks(shape.threads, shape.shared, cluster, stream)
        # If this returned 0, a caller would use that grid and silently launch nothing.
        if not blocks:
            raise ValueError(
                f"{self._display_name}: {self.device} cannot place a cluster {cluster}"
                " of such blocks; use a smaller cluster, or less shared memory"
            )
        return blocks // prod(cluster or ()) if self.needs.grid_of_clusters else blocks

    def submit(
        self,
        config: Config,
        values: list[Any],
        arrays: list[Array],
        timer: Timer | None,
    ) -> None:
        """Start a launch that has been checked, in order with its arrays' streams."""
        device = self.device
        if config.stream is None:
            stream, *others = streams_of(arrays, device.ordinal)
        else:
            stream, others = config.stream, []
        leases = [array.lease for array in arrays if array.lease is not None]
        with device.current_for_launch():
            if self.when_captured and self.is_captured(stream):
                self.when_captured()
            if not (others or leases or timer):
                return self._start(config, stream, values)
            timing = (
                timer(self._display_name, device, stream) if timer else nullcontext()
            )
            with ordered(device, stream, others), timing:
                self._start(config, stream, values)
            if leases:
                hold(device, stream, leases)

    def is_captured(self, stream: int) -> bool:
        """Return whether a launch on `stream` would go into a graph."""
        return is_capturing(self._cuda, stream)

    def _start(self, config: Config, stream: int, values: list[Any]) -> None:
        try:
            arguments = self._buffers.idle.pop()
        except IndexError:
            arguments = self._buffers.new()
        buffer, _, _, params = arguments
        self.signature.layout.pack_into(buffer, 0, *values)
        if not (config.cluster or config.has_hints or self.is_cooperative(config)):
            shape = *config.grid, *config.block, config.shared or 0
            result = self._cuda.cuLaunchKernel(self.handle, *shape, stream, params, 0)
        else:
            extended = self._extended(config, stream)
            result = self._cuda.cuLaunchKernelEx(extended, self.handle, params, 0)
        self._buffers.idle.append(arguments)
        if result[0]:
            raise failure(result[0], f"launching {self._display_name}")

    def _extended(self, config: Config, stream: int) -> Any:
        """Return the `CUlaunchConfig` of a launch that has attributes."""
        cuda, ids, attributes = self._cuda, self._cuda.CUlaunchAttributeID, []

        def add(name: str) -> Any:
            attribute = cuda.CUlaunchAttribute()
            attribute.id = getattr(ids, f"CU_LAUNCH_ATTRIBUTE_{name}")
            attributes.append(attribute)
            return attribute.value

        if config.cluster:
            size = add("CLUSTER_DIMENSION").clusterDim
            size.x, size.y, size.z = config.cluster
        if self.is_cooperative(config):
            add("COOPERATIVE").cooperative = 1
        # The rest are only hints, so each is left out where it is not supported.
        if config.dependent and self.can_wait:
            value = add("PROGRAMMATIC_STREAM_SERIALIZATION")
            value.programmaticStreamSerializationAllowed = 1
        if config.carveout is not None and has_carveout():
            add("PREFERRED_SHARED_MEMORY_CARVEOUT").sharedMemCarveout = config.carveout
        if config.priority is not None:
            add("PRIORITY").priority = config.priority
        extended = cuda.CUlaunchConfig()
        extended.gridDimX, extended.gridDimY, extended.gridDimZ = config.grid
        extended.blockDimX, extended.blockDimY, extended.blockDimZ = config.block
        extended.sharedMemBytes = config.shared or 0
        extended.hStream = cuda.CUstream(stream)
        extended.attrs, extended.numAttrs = attributes, len(attributes)
        return extended

    # The rest implements `PlanTarget`.

    def is_cooperative(self, config: Config) -> bool:
        wanted = config.cooperative
        return self.needs.grid_sync if wanted is None else wanted

    def allowed_shapes(self, config: Config) -> tuple[Ranges, Ranges]:
        plain, special = list[Any](), list[Any]()
        for fact, allowed, _ in self._limits.checks:
            (special if fact in CLUSTER_FACTS else plain).append((fact, allowed))
        if not self.is_cooperative(config):
            return plain, [*special, ("cooperative", NO)]
        # The limit of a cooperative grid holds for blocks of this shape alone.
        shape = self._limits.admit(self._display_name, config)
        return plain, [
            *special,
            ("threads", range(shape.threads, shape.threads + 1)),
            ("shared", range(shape.shared, shape.shared + 1)),
            ("blocks", range(self.max_active_blocks(config) + 1)),
        ]

    def is_confined(self, arrays: Sequence[Array]) -> bool:
        return bool(green_context_of(self.device, streams_of(arrays, self.ordinal)[0]))

    def driver_fields(self) -> DriverFields:
        return DriverFields(
            function=int(self.handle),
            context=self.device.context,
            launch=address_of("cuLaunchKernel"),
            launch_ex=address_of("cuLaunchKernelEx"),
            get_context=address_of("cuCtxGetCurrent"),
            get_device=address_of("cuCtxGetDevice"),
            push_context=address_of("cuCtxPushCurrent"),
            pop_context=address_of("cuCtxPopCurrent"),
            is_capturing=address_of("cuStreamIsCapturing") if self.when_captured else 0,
            can_wait=self.can_wait,
            has_carveout=has_carveout(),
        )
