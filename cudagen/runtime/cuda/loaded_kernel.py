"""A kernel on one device, and the call that starts it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, cached_property
from math import prod
from typing import TYPE_CHECKING, Any

from ..arrays.array import DEFAULT_STREAM, Array
from ..description.schema import KernelInfo
from ..description.targets import Target
from ..launching.config import Config
from ..types.checks import NO
from ..types.signature import Signature
from .argument_buffer import buffers_for
from .device import Device
from .driver import bindings, check, failure, is_capturing, version
from .limits import CLUSTER_FACTS, FIRST_WITH_CLUSTERS, limits_of
from .placement import streams_of

if TYPE_CHECKING:
    from ..launching.back_end import Timer
    from .occupancy import Occupancy

_MOST_ACCEPTED = 32
_FIRST_WITH_CARVEOUT = 12, 5


def has_carveout() -> bool:
    return version() >= _FIRST_WITH_CARVEOUT


@cache
def _key(name: str) -> Any:
    return getattr(bindings().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")


class CudaKernel:
    def __init__(
        self,
        info: KernelInfo,
        signature: Signature,
        device: Device,
        module: Any,
        target: Target | None,
        when_captured: Callable[[], object] | None,
    ) -> None:
        """`when_captured` is called if a graph captures a launch."""
        self.when_captured = when_captured
        # Whether it can wait for the kernel ahead of it.
        self.can_wait = bool(target and target.number >= 90)
        self.needs, self.signature, self.device = info.needs, signature, device
        self._cuda, self._title = device.cuda, signature.title
        # A function's signature has a field for each piece of a parameter.
        self.offsets = tuple([offset for _, _, offset in info.params])
        self._buffers = buffers_for(signature.layout.size, self.offsets)
        # With each, its shape for cuLaunchKernel; empty if it needs attributes.
        self._accepted: dict[Config, tuple[int, ...]] = {}
        doing = f"loading {self._title}"
        with device.current() as cuda:
            result = cuda.cuModuleGetFunction(module, info.symbol.encode())
            self.handle = check(result, doing)
            threads = self._get("MAX_THREADS_PER_BLOCK", doing)
            static = self._get("SHARED_SIZE_BYTES", doing)
            # Only a ceiling: each launch is given what it asks for.
            dynamic = device.max_shared - static
            self._set("MAX_DYNAMIC_SHARED_SIZE_BYTES", dynamic, doing)
            if device.capability >= FIRST_WITH_CLUSTERS:
                self._set("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1, doing)
        self._largest_block = threads, dynamic
        self._limits = limits_of(self.needs, device, threads, static)

    def _get(self, name: str, doing: str) -> Any:
        return check(self._cuda.cuFuncGetAttribute(_key(name), self.handle), doing)

    def _set(self, name: str, value: int, doing: str) -> None:
        check(self._cuda.cuFuncSetAttribute(self.handle, _key(name), value), doing)

    def check(self, config: Config) -> None:
        if config not in self._accepted:
            self._accept(config)

    def _accept(self, config: Config) -> tuple[int, ...]:
        self._limits.admit(self._title, config)
        if is_cooperative := self.is_cooperative(config):
            limit = self.max_active_blocks(config)
            if prod(config.grid) > limit:
                raise ValueError(
                    f"{self._title}: a cooperative launch can have {limit} such blocks "
                    f"on {self.device} but got {prod(config.grid)}; size the grid with "
                    "max_active_blocks()"
                )
        if len(self._accepted) >= _MOST_ACCEPTED:
            self._accepted.clear()
        plain_shape: tuple[int, ...] = ()
        if not (config.cluster or is_cooperative or config.has_hints):
            plain_shape = *config.grid, *config.block, config.shared or 0
        return self._accepted.setdefault(config, plain_shape)

    def is_cooperative(self, config: Config) -> bool:
        wanted = config.cooperative
        return self.needs.grid_sync if wanted is None else wanted

    def shapes_like(self, config: Config) -> tuple[list[Any], list[Any]]:
        """For a plan: the ranges of every shape, and of a clustered or cooperative one.

        A cooperative plan is for these blocks alone.
        """
        plain, special = list[Any](), list[Any]()
        for fact, allowed, _ in self._limits.checks:
            (special if fact in CLUSTER_FACTS else plain).append((fact, allowed))
        if not self.is_cooperative(config):
            return plain, [*special, ("cooperative", NO)]
        shape = self._limits.admit(self._title, config)
        return plain, [
            *special,
            ("threads", range(shape.threads, shape.threads + 1)),
            ("shared", range(shape.shared, shape.shared + 1)),
            ("blocks", range(self.max_active_blocks(config) + 1)),
        ]

    def max_active_blocks(self, config: Config) -> int:
        grid = config.cluster or self.needs.cluster or (1, 1, 1)
        config = config._replace(grid=grid, shared=config.shared or 0)
        shape = self._limits.admit(self._title, config)
        cluster = config.cluster or self.needs.cluster
        stream = config.stream or DEFAULT_STREAM
        blocks = self._occupancy.blocks(shape.threads, shape.shared, cluster, stream)
        if not blocks:  # As a grid, 0 would launch nothing in silence.
            raise ValueError(
                f"{self._title}: {self.device} cannot place a cluster {cluster} of "
                "such blocks; use a smaller cluster, or less shared memory"
            )
        return blocks // prod(cluster or ()) if self.needs.grid_of_clusters else blocks

    def largest_cluster(self, stream: int) -> int:
        """Return the most blocks that a cluster can have, whatever their size."""
        return self._occupancy.largest_cluster(*self._largest_block, stream)

    @cached_property
    def _occupancy(self) -> Occupancy:
        from .occupancy import Occupancy

        return Occupancy(self.device, self.handle, self._title)

    def submit(
        self,
        config: Config,
        values: list[Any],
        arrays: list[Array],
        timer: Timer | None,
    ) -> None:
        config = config.covering(self.needs) if config.items else config
        device, plain_shape = self.device, self._accepted.get(config)
        if plain_shape is None:
            plain_shape = self._accept(config)
        if config.stream is None:
            stream, *others = streams_of(arrays, device.ordinal)
        else:
            stream, others = config.stream, []
        leases = [array.lease for array in arrays if array.lease is not None]
        entered = device.enter_to_launch()
        try:
            if self.when_captured and self.is_captured(stream):
                self.when_captured()
            if not (others or leases or timer):
                return self._start(config, plain_shape, stream, values)
            from .ordering import ordered

            timing = timer(self._title, device, stream) if timer else nullcontext()
            with ordered(device, stream, others), timing:
                self._start(config, plain_shape, stream, values)
            if leases:
                from .leases import hold

                hold(device, stream, leases)
        finally:
            if entered:
                device.leave()

    def is_captured(self, stream: int) -> bool:
        """Return whether a launch on `stream` would go into a graph."""
        return is_capturing(self._cuda, stream)

    def _start(
        self,
        config: Config,
        plain_shape: tuple[int, ...],
        stream: int,
        values: list[Any],
    ) -> None:
        try:
            arguments = self._buffers.idle.pop()
        except IndexError:
            arguments = self._buffers.new()
        buffer, _, _, params = arguments
        self.signature.layout.pack_into(buffer, 0, *values)
        if plain_shape:
            result = self._cuda.cuLaunchKernel(
                self.handle, *plain_shape, stream, params, 0
            )
        else:
            extended = self._extended(config, stream)
            result = self._cuda.cuLaunchKernelEx(extended, self.handle, params, 0)
        self._buffers.idle.append(arguments)
        if result[0]:
            raise failure(result[0], f"launching {self._title}")

    def _extended(self, config: Config, stream: int) -> Any:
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
        # A launch is as right without these, so each is dropped where it is unknown.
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
