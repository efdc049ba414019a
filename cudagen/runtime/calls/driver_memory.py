"""Allocates, copies and fills with the driver, where an array's library cannot."""

import weakref
from collections.abc import Sequence
from math import prod
from typing import Any

from ..arrays.array import DEFAULT_STREAM, Array
from ..arrays.dtypes import item_size
from ..cuda import device as devices
from ..cuda.driver import check
from ..cuda.placement import ordinal_of, streams_of
from ..types.numbers import Floating

_DOING = "preparing an output or scratch array"


def allocate(like: Array, shape: Sequence[int], dtype: str) -> Array:
    device = _device_of(like)
    with device.current() as cuda:
        address = check(cuda.cuMemAlloc(prod(shape) * item_size(dtype) or 1), _DOING)
    array = Array(int(address), dtype, shape, device.ordinal, True, None, None)
    array.stream, array.lease = DEFAULT_STREAM, _Allocation()
    weakref.finalize(array.lease, _free, device, address)
    return array


def copy(array: Array) -> Array:
    """Copy a contiguous array, on its own stream."""
    made, device = allocate(array, array.shape, str(array.dtype)), _device_of(array)
    size = prod(array.shape) * item_size(str(array.dtype))
    (made.stream,) = streams_of([array], device.ordinal)
    made.lease = made.lease, array.lease
    with device.current() as cuda:
        result = cuda.cuMemcpyAsync(made.address, array.address, size, made.stream)
    check(result, "copying an array that the kernel also writes")
    return made


def fill(array: Array, value: Any) -> None:
    """The driver sets no more than four bytes alike, so each byte is set on its own."""
    data, count = _bytes_of(value, array.dtype or "uint8"), prod(array.shape)
    device = _device_of(array)
    (stream,) = streams_of([array], device.ordinal)
    with device.current() as cuda:
        for at, byte in enumerate(data if count else b""):
            start, step = array.address + at, len(data)
            check(cuda.cuMemsetD2D8Async(start, step, byte, 1, count, stream), _DOING)


def _device_of(array: Array) -> devices.Device:
    return devices.get(ordinal_of(array))


def _free(device: devices.Device, address: Any) -> None:
    with device.current() as cuda:
        cuda.cuMemFree(address)


class _Allocation:
    """Its memory is freed with it."""


def _bytes_of(value: Any, dtype: str) -> bytes:
    size = item_size(dtype)
    if dtype.startswith("complex"):
        return _bytes_of(value, f"float{4 * size}").ljust(size, b"\0")
    if "float" in dtype and value:
        return Floating(dtype, dtype).encode(value, [])
    return int(value).to_bytes(size, "little", signed=value < 0)
