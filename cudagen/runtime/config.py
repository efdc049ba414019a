"""The shape and options of a launch, and the parsers for each way to write them.

`from_subscript` serves `k[...]`, `from_options` serves `k.configure`, and `from_items`
serves `k.forall`. They check types and signs. A back end checks the device's limits.
"""

import operator
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, Self, cast

from . import emulation
from .errors import describe
from .schema.description import Dimensions, Needs

NOTHING: Dimensions = (0, 0, 0)  # the grid of `forall(0)`

_FORALL_THREADS = 256  # the threads in a block of `forall`
_FORALL_TILE = 16  # the width of that block, for items in two dimensions
_OPTIONS = "shared", "stream", "device", "cluster", "cooperative"
_HINTS = "dependent", "carveout", "priority"


class Config(NamedTuple):
    """Everything about a launch but its kernel and arguments.

    Pickles and the C extension depend on the order of the fields.
    """

    grid: Dimensions
    block: Dimensions
    shared: int | None = None
    stream: int | None = None
    device: Any = None  # the `id` of a device
    cluster: Dimensions | None = None
    cooperative: bool | None = None
    # The items that a `forall` must cover. The grid depends on the overload, so
    # `covering` turns them into a grid once the overload is chosen.
    items: Dimensions | None = None
    dependent: bool = False
    carveout: int | None = None
    priority: int | None = None
    overrides: tuple[tuple[str, float], ...] = ()  # a shader's constants, by name

    def covering(self, needs: Needs) -> Self:
        """Return this config with a grid and block that cover its `items`."""
        block = needs.block or self.block
        cluster = self.cluster or needs.cluster or (1, 1, 1)
        grid = []
        for count, threads, blocks in zip(
            self.items or (), block, cluster, strict=True
        ):
            clusters = -(-count // (threads * blocks))  # rounded up
            grid.append(clusters if needs.grid_of_clusters else clusters * blocks)
        x, y, z = grid
        return self._replace(grid=(x, y, z), block=block, items=None)

    @property
    def has_hints(self) -> bool:
        return self.dependent or self.carveout is not None or self.priority is not None


# A config with no options, so that only the arrays choose the device.
ANYWHERE = Config(NOTHING, NOTHING)


def from_subscript(display_name: str, shape: object) -> Config:
    """Make the config of `k[grid, block]` or `k[grid, block, shared]`."""
    if type(shape) is not tuple or len(shape) not in (2, 3):
        raise TypeError(
            f"{display_name}: launch it as k[grid, block](...) or "
            "k[grid, block, shared](...); k.configure() takes the rest"
        )
    grid = dimensions(display_name, "grid", shape[0])
    block = dimensions(display_name, "block", shape[1])
    if len(shape) == 2 or shape[2] is None:
        return Config(grid, block)
    return Config(grid, block, whole_number(display_name, "shared", shape[2]))


def from_options(
    display_name: str,
    grid: object,
    block: object,
    shared: object = None,
    stream: object = None,
    device: object = None,
    cluster: object = None,
    cooperative: object = None,
    dependent: object = False,
    carveout: object = None,
    priority: object = None,
) -> Config:
    """Make the config of `k.configure(...)`."""
    if carveout is not None:
        carveout = whole_number(display_name, "carveout, in percent,", carveout, 0, 100)
    if priority is not None:
        priority = whole_number(display_name, "priority", priority, -(2**31), 2**31 - 1)
    return from_subscript(display_name, (grid, block, shared))._replace(
        stream=_stream_handle(display_name, stream),
        device=device_ordinal(display_name, device),
        cluster=(
            None if cluster is None else dimensions(display_name, "cluster", cluster)
        ),
        cooperative=None if cooperative is None else bool(cooperative),
        dependent=bool(dependent),
        carveout=carveout,
        priority=priority,
    )


def forall_block(needs: Sequence[Needs], axes: int) -> Dimensions:
    """Return the block of `forall`, small enough for each of these kernels."""
    threads = min(_FORALL_THREADS, *(each.max_threads or 1024 for each in needs))
    width = threads if axes == 1 else min(_FORALL_TILE, threads)
    return width, threads // width, 1


def from_items(
    display_name: str, n: object, needs: Sequence[Needs], options: dict[str, Any]
) -> Config:
    """Make the config of `k.forall(n, **options)`, for kernels with these needs."""
    if unknown := [name for name in options if name not in _OPTIONS + _HINTS]:
        name, known = min(unknown), ", ".join(_OPTIONS + _HINTS)
        raise TypeError(
            f"{display_name}: forall has no option {name}; it takes {known}"
        )
    sizes = n if isinstance(n, (tuple, list)) else (n,)
    if len(sizes) not in (1, 2):
        raise ValueError(
            f"{display_name}: forall takes n or (width, height) but got {len(sizes)}"
            " sizes"
        )
    x, y, *_ = *(whole_number(display_name, "forall", size) for size in sizes), 1
    config = from_options(display_name, 1, forall_block(needs, len(sizes)), **options)
    return config._replace(items=(x, y, 1)) if x * y else config._replace(grid=NOTHING)


def whole_number(
    display_name: str, what: str, value: Any, least: int = 0, most: int | None = None
) -> int:
    """Return an option as an int, or raise an error that names it as `what`."""
    try:
        number = operator.index(value)
    except TypeError:
        hint = "; divide with //" if isinstance(value, float) else ""
        raise TypeError(
            f"{display_name}: {what} takes integers but got {describe(value)}{hint}"
        ) from None
    if number < least:
        raise ValueError(
            f"{display_name}: {what} must be at least {least} but got {number}"
        )
    if most is not None and number > most:
        raise ValueError(
            f"{display_name}: {what} must be at most {most} but got {number}"
        )
    return number


def dimensions(display_name: str, what: str, value: object) -> Dimensions:
    """Return an int, or a sequence of up to three, as x, y and z."""
    if type(value) is int and value > 0:
        return value, 1, 1
    if type(value) is tuple and len(value) == 3:
        x, y, z = value
        if type(x) is type(y) is type(z) is int and min(value) > 0:
            return value
    extents = value if isinstance(value, (tuple, list)) else (value,)
    if not 1 <= len(extents) <= 3:
        raise ValueError(
            f"{display_name}: {what} has one to three dimensions but got {len(extents)}"
        )
    x, y, z, *_ = *(whole_number(display_name, what, n, least=1) for n in extents), 1, 1
    return x, y, z


def _stream_handle(display_name: str, stream: Any) -> int | None:
    """Return the `CUstream` of any library's stream, as an int."""
    if stream is None:
        return None
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle, torch = stream, cast(Any, sys.modules.get("torch"))
    if torch and type(stream) is torch.Stream and handle.device.type == "cuda":
        names = "stream_id", "device_index", "device_type"
        handle = torch.cuda.Stream(**{name: getattr(stream, name) for name in names})
    # Unwrap the streams of older torch, CuPy and Numba, and then a ctypes handle.
    for attribute in "cuda_stream", "ptr", "handle", "value":
        handle = getattr(handle, attribute, handle)
    is_number = isinstance(handle, int) and not isinstance(handle, bool)
    wrapped = handle is None or type(handle).__name__ in ("CUstream", "cudaStream_t")
    if is_number or wrapped:
        return whole_number(display_name, "stream", int(handle or 0))
    raise TypeError(
        f"{display_name}: stream takes a stream of torch, CuPy or cuda.core, or its"
        f" handle, but got {describe(stream)}"
    )


def device_ordinal(display_name: str, device: object) -> int | None:
    """Return the number of a GPU, given as an int or as any library's device."""
    kind = getattr(device, "type", "cuda")
    if kind == "cpu" and emulation.current():
        return None
    if kind != "cuda":
        raise ValueError(f"{display_name}: device must be a GPU but got {device}")
    if not isinstance(device, str):  # The devices of torch, CuPy and cuda.core.
        for attribute in "index", "id", "device_id":
            device = getattr(device, attribute, device)
    return None if device is None else whole_number(display_name, "device", device)
