"""Makes a Config from each form in which callers give a launch its shape."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, cast

from ..common.errors import describe
from ..description.schema import Dimensions, Needs
from ..launching.config import NOTHING, Config, dimensions, whole_number

_FORALL_THREADS, _FORALL_TILE = 256, 16
_OPTIONS = "shared", "stream", "device", "cluster", "cooperative"
_HINTS = "dependent", "carveout", "priority"


def from_subscript(title: str, shape: Any) -> Config:
    if type(shape) is not tuple or len(shape) not in (2, 3):
        raise TypeError(
            f"{title}: launch it as k[grid, block](...) or "
            "k[grid, block, shared](...); k.configure() takes the rest"
        )
    grid = dimensions(title, "grid", shape[0])
    block = dimensions(title, "block", shape[1])
    if len(shape) == 2 or shape[2] is None:
        return Config(grid, block)
    return Config(grid, block, whole_number(title, "shared", shape[2]))


def from_options(
    title: str,
    grid: Any,
    block: Any,
    shared: Any = None,
    stream: Any = None,
    device: Any = None,
    cluster: Any = None,
    cooperative: Any = None,
    dependent: Any = False,
    carveout: Any = None,
    priority: Any = None,
) -> Config:
    if carveout is not None:
        carveout = whole_number(title, "carveout, in percent,", carveout, 0, 100)
    if priority is not None:
        priority = whole_number(title, "priority", priority, -(2**31), 2**31 - 1)
    return from_subscript(title, (grid, block, shared))._replace(
        stream=_stream_handle(title, stream),
        device=device_ordinal(title, device),
        cluster=None if cluster is None else dimensions(title, "cluster", cluster),
        cooperative=None if cooperative is None else bool(cooperative),
        dependent=bool(dependent),
        carveout=carveout,
        priority=priority,
    )


def forall_block(needs: Sequence[Needs], axes: int) -> Dimensions:
    threads = min(_FORALL_THREADS, *(each.max_threads or 1024 for each in needs))
    width = threads if axes == 1 else min(_FORALL_TILE, threads)
    return width, threads // width, 1


def from_items(
    title: str, n: Any, needs: Sequence[Needs], options: dict[str, Any]
) -> Config:
    if unknown := options.keys() - _OPTIONS - {*_HINTS}:
        name, known = min(unknown), ", ".join(_OPTIONS + _HINTS)
        raise TypeError(f"{title}: forall has no option {name}; it takes {known}")
    sizes = n if isinstance(n, (tuple, list)) else (n,)
    if len(sizes) not in (1, 2):
        raise ValueError(
            f"{title}: forall takes n or (width, height) but got {len(sizes)} sizes"
        )
    x, y, *_ = *(whole_number(title, "forall", size) for size in sizes), 1
    config = from_options(title, 1, forall_block(needs, len(sizes)), **options)
    return config._replace(items=(x, y, 1)) if x * y else config._replace(grid=NOTHING)


def _stream_handle(title: str, stream: Any) -> int | None:
    if stream is None:
        return None
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle, torch = stream, cast(Any, sys.modules.get("torch"))
    if torch and type(stream) is torch.Stream and handle.device.type == "cuda":
        names = "stream_id", "device_index", "device_type"
        handle = torch.cuda.Stream(**{name: getattr(stream, name) for name in names})
    # Older releases of torch, CuPy and Numba; then handles, bare or wrapped.
    for attribute in "cuda_stream", "ptr", "handle", "value":
        handle = getattr(handle, attribute, handle)
    is_number = isinstance(handle, int) and not isinstance(handle, bool)
    wrapped = handle is None or type(handle).__name__ in ("CUstream", "cudaStream_t")
    if is_number or wrapped:
        return whole_number(title, "stream", int(handle or 0))
    raise TypeError(
        f"{title}: stream takes a stream of torch, CuPy or cuda.core, or its handle, "
        f"but got {describe(stream)}"
    )


def device_ordinal(title: str, device: Any) -> int | None:
    if getattr(device, "type", "cuda") != "cuda":
        raise ValueError(f"{title}: device must be a GPU but got {device}")
    if not isinstance(device, str):  # The devices of torch, CuPy and cuda.core.
        for attribute in "index", "id", "device_id":
            device = getattr(device, attribute, device)
    return None if device is None else whole_number(title, "device", device)
