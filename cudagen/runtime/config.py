"""The shape and place of a launch, as the caller gave them."""

import operator
from typing import Any, NamedTuple

from .errors import describe

Dimensions = tuple[int, int, int]

NOTHING: Dimensions = (0, 0, 0)  # the grid of `forall(0)`


class Config(NamedTuple):
    grid: Dimensions
    block: Dimensions
    shared: int | None = None
    stream: int | None = None
    device: int | None = None
    cluster: Dimensions | None = None
    cooperative: bool | None = None

    @property
    def is_plain(self) -> bool:
        """Whether a plan can launch it."""
        return not (self.cluster or self.cooperative or self.grid is NOTHING)


def whole_number(label: str, what: str, value: Any, least: int = 0) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        hint = "; divide with //" if isinstance(value, float) else ""
        raise TypeError(
            f"{label}: {what} takes integers but got {describe(value)}{hint}"
        ) from None
    if number < least:
        raise ValueError(f"{label}: {what} must be at least {least} but got {number}")
    return number


def dimensions(label: str, what: str, value: Any) -> Dimensions:
    if type(value) is int and value > 0:
        return value, 1, 1
    extents = value if isinstance(value, (tuple, list)) else (value,)
    if not 1 <= len(extents) <= 3:
        raise ValueError(
            f"{label}: {what} has one to three dimensions but got {len(extents)}"
        )
    x, y, z, *_ = *(whole_number(label, what, n, least=1) for n in extents), 1, 1
    return x, y, z


def stream_handle(label: str, stream: Any) -> int | None:
    if stream is None:
        return None
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    # Older releases of torch, CuPy and Numba; then handles, bare or wrapped.
    for attribute in "cuda_stream", "ptr", "handle":
        stream = getattr(stream, attribute, stream)
    stream = getattr(stream, "value", stream) or 0
    if isinstance(stream, int) or type(stream).__name__ in ("CUstream", "cudaStream_t"):
        return whole_number(label, "stream", int(stream))
    raise TypeError(
        f"{label}: stream takes a stream of torch, CuPy or cuda.core, or its handle, "
        f"but got {describe(stream)}"
    )


def device_ordinal(label: str, device: Any) -> int | None:
    if getattr(device, "type", "cuda") != "cuda":
        raise ValueError(f"{label}: device must be a GPU but got {device}")
    if not isinstance(device, str):  # The devices of torch, CuPy and cuda.core.
        for attribute in "index", "id", "device_id":
            device = getattr(device, attribute, device)
    return None if device is None else whole_number(label, "device", device)
