"""Checks a launch's grid, block, shared memory and cluster against a GPU's limits.

The driver would refuse the same launches, but would say only "invalid value".
"""

from collections.abc import Iterator
from functools import lru_cache
from math import prod
from operator import mod
from typing import NamedTuple, Protocol, Self

from ..config import NOTHING, Config
from ..schema.description import Dimensions, Needs
from ..types.base import Check, enforce

FIRST_WITH_CLUSTERS = 90  # a compute capability
_LARGEST_CLUSTER = 16  # in blocks


class Hardware(Protocol):
    """The limits of a GPU. Its `str` names it in messages."""

    ordinal: int
    capability: int
    max_grid: Dimensions
    max_block: Dimensions
    max_shared: int


class _AnyGpu:
    ordinal, capability, max_shared = 0, 90, 2**31
    max_grid: Dimensions = 2**31 - 1, 65535, 65535
    max_block: Dimensions = 1024, 1024, 64

    def __str__(self) -> str:
        return "any GPU"


ANY_GPU = _AnyGpu()  # for checking a launch when there is no driver to ask


class Shape(NamedTuple):
    """A launch's shape as plain numbers. Each `Check` limits one of these fields."""

    grid_x: int
    grid_y: int
    grid_z: int
    block_x: int
    block_y: int
    block_z: int
    threads: int
    shared: int  # -1 if none was given
    device: int
    cluster_x: int  # The cluster's fields are 0 in a launch without clusters.
    cluster_y: int
    cluster_z: int
    cluster_blocks: int
    uneven: bool  # The clusters do not divide the grid.

    @classmethod
    def of(cls, config: Config, needs: Needs, device: int) -> Self:
        """Describe a launch whose arrays are on the GPU numbered `device`."""
        grid, block = config.grid, config.block
        cluster = config.cluster or needs.cluster
        shared = -1 if config.shared is None else config.shared
        asked = device if config.device is None else config.device
        uneven = any(map(mod, grid, cluster or ()))
        cluster = cluster or NOTHING
        return cls(
            *grid, *block, prod(block), shared, asked, *cluster, prod(cluster), uneven
        )

    def axes(self, of: str) -> tuple[int, ...]:
        """Return the x, y and z of "grid", "block" or "cluster"."""
        return tuple(getattr(self, f"{of}_{axis}") for axis in "xyz")


CLUSTER_FACTS = Shape._fields[Shape._fields.index("cluster_x") :]

_COMPLAINTS = {
    "device": "configured for device {s.device} but the arrays are on device "
    "{gpu.ordinal}; leave out device=, or move them",
    "grid": "grid is {grid} but the limit on {gpu} is {gpu.max_grid}",
    "threads": "block has {s.threads} threads but this kernel's limit on {gpu} is "
    "{high}",
    "block": "block is {block} but the limit on {gpu} is {gpu.max_block}",
    "required block": "block must be {needs.block} but got {block}",
    "shared": "shared is {s.shared} bytes but the limit is {high}: {gpu} has "
    "{gpu.max_shared} per block, and the kernel declares {static}",
    "no shared": "it uses extern __shared__ memory but got no size; launch it as "
    "k[grid, block, shared], in bytes",
    "no clusters": "clusters need compute capability 9.0, and this is {gpu}",
    "required cluster": "it is compiled for cluster {needs.cluster} but got {cluster}",
    "uneven": "grid {grid} must be a multiple of cluster {cluster}",
    "cluster_blocks": "cluster has {s.cluster_blocks} blocks but the limit is {high}",
}


class Limits:
    """The shapes in which one kernel can be launched on one GPU."""

    def __init__(
        self, needs: Needs, device: Hardware, max_threads: int, static_shared: int
    ) -> None:
        self.checks = tuple(_shape_checks(needs, device, max_threads, static_shared))
        self._needs, self._ordinal = needs, device.ordinal
        self._remembered = lru_cache(maxsize=32)(self._checked_shape)

    def admit(self, display_name: str, config: Config) -> Shape:
        """Return the launch's shape, or raise ValueError if it breaks a limit."""
        try:
            return self._remembered(config)
        except ValueError as error:
            raise ValueError(f"{display_name}: {error}") from None

    def _checked_shape(self, config: Config) -> Shape:
        shape = Shape.of(config, self._needs, self._ordinal)
        enforce(self.checks, shape)
        return shape


limits_of = lru_cache(maxsize=64)(Limits)  # Most kernels can share one.


def limits_on_any_gpu(needs: Needs) -> Limits:
    """Return the limits that a kernel has on every GPU. They need no driver."""
    return limits_of(needs, ANY_GPU, needs.max_threads or 1024, 0)


def _shape_checks(
    needs: Needs, device: Hardware, max_threads: int, static_shared: int
) -> Iterator[Check]:
    """Yield the checks of a shape, in the order in which failures are reported."""

    def within(fact: str, low: int, high: int, complaint: str = "") -> Check:
        def refusal(s: Shape) -> ValueError:
            axes = {of: s.axes(of) for of in ("grid", "block", "cluster")}
            why = _COMPLAINTS[complaint or fact].format(s=s, high=high, **axes, **known)
            return ValueError(why)

        return Check(fact, range(low, high + 1), refusal)

    known = {"gpu": device, "needs": needs, "static": static_shared}
    yield within("device", device.ordinal, device.ordinal)
    for axis, most in zip("xyz", device.max_grid, strict=True):
        yield within(f"grid_{axis}", 1, most, "grid")
    yield within("threads", 1, max_threads)
    for axis, size in zip("xyz", needs.block or device.max_block, strict=True):
        least, complaint = (size, "required block") if needs.block else (1, "block")
        yield within(f"block_{axis}", least, size, complaint)
    yield within("shared", -1, device.max_shared - static_shared)
    if needs.dynamic_shared:
        yield within("shared", 0, device.max_shared, "no shared")
    if device.capability < FIRST_WITH_CLUSTERS:
        yield within("cluster_x", 0, 0, "no clusters")
    for axis, size in zip("xyz", needs.cluster or (), strict=False):
        yield within(f"cluster_{axis}", size, size, "required cluster")
    if not needs.grid_of_clusters:
        yield within("uneven", 0, 0)
    # Each axis is limited too, because their product could overflow in a C plan.
    for fact in "blocks", "x", "y", "z":
        yield within(f"cluster_{fact}", 0, _LARGEST_CLUSTER, "cluster_blocks")
