"""Which device and stream a launch goes to."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from ..arrays.array import DEFAULT_STREAM, DEVICE, MANAGED, Array, Library, not_on_gpu
from ..common.errors import CudaError
from ..launching.config import NOTHING, Config
from . import device as devices


def place(arrays: Sequence[Array], config: Config) -> int:
    for array in arrays:
        if array.device is None and array.address and array.memory is DEVICE:
            array.device = devices.ordinal_of_address(array.address)
    for array in arrays:
        if array.device is not None:
            return array.device
    if config.device is not None:
        return config.device
    if config.stream is not None:
        return devices.ordinal_of_stream(config.stream)
    for array in arrays:  # Any device could reach it, but it has a home.
        home = array.memory is MANAGED and devices.ordinal_of_address(array.address)
        if type(home) is int:
            return home
    return devices.current_ordinal()


def ordinal_of(array: Array) -> int:
    """Where a launch with only this array would go."""
    return place([array], Config(NOTHING, NOTHING))


def reach(array: Array) -> None:
    """Host memory must be pinned, which only the driver knows."""
    with suppress(CudaError):  # With no driver, nothing is.
        if (address := devices.mapped_address(array.address)) is not None:
            array.address = address
            return
    raise not_on_gpu("host", f"{(array.library or Library).way_to_gpu}, or pin it")


def streams_of(arrays: Sequence[Array], device: int) -> list[int]:
    """The arrays' streams. The first, a library's current one if any, is to be used."""
    current, fixed = [], []
    asked = None
    for array in arrays:
        if array.stream is not None:
            fixed.append(array.stream or DEFAULT_STREAM)
        elif array.library and array.library.raw_stream and array.library is not asked:
            asked = array.library
            current.append(array.library.raw_stream(device) or DEFAULT_STREAM)
    streams = current + fixed or [DEFAULT_STREAM]
    return streams if len(streams) == 1 else list(dict.fromkeys(streams))
