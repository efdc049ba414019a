"""Allocates, copies and fills with the driver, where an array's library cannot."""

import weakref
from collections.abc import Sequence
from math import prod

from ...arrays.array import DEFAULT_STREAM, Array
from ...arrays.dtypes import item_size
from ...types.numbers import bytes_of
from .device import Gpu
from .driver import check
from .streams import streams_of

_DOING = "preparing an output or scratch array"


class _Allocation:
    """Stands for one `cuMemAlloc`, which is freed when this object is collected."""


def allocate(gpu: Gpu, shape: Sequence[int], dtype: str) -> Array:
    """Make an array that is freed once it is dropped and its kernel is done."""
    with gpu.current() as cuda:
        address = check(cuda.cuMemAlloc(prod(shape) * item_size(dtype) or 1), _DOING)
    array = Array(int(address), dtype, shape, gpu.ordinal, True, None, None)
    array.stream, array.lease = DEFAULT_STREAM, _Allocation()
    weakref.finalize(array.lease, _free, gpu, address)
    return array


def copy(gpu: Gpu, array: Array) -> Array:
    """Copy a contiguous array, on its own stream."""
    made = allocate(gpu, array.shape, str(array.dtype))
    size = prod(array.shape) * item_size(str(array.dtype))
    (made.stream,) = streams_of([array], gpu.ordinal)
    made.lease = made.lease, array.lease
    with gpu.current() as cuda:
        result = cuda.cuMemcpyAsync(made.address, array.address, size, made.stream)
    check(result, "copying an array that the kernel also writes")
    return made


def assign(gpu: Gpu, target: Array, source: Array) -> None:
    """Copy between contiguous arrays, on the target's stream."""
    size = prod(source.shape) * item_size(str(source.dtype))
    if not size or target.address == source.address:
        return
    (stream,) = streams_of([target], gpu.ordinal)
    (own,) = streams_of([source], gpu.ordinal)
    with gpu.current() as cuda:
        if own != stream:
            check(cuda.cuStreamSynchronize(own), _DOING)
        check(cuda.cuMemcpyAsync(target.address, source.address, size, stream), _DOING)
        # The source's owner may reuse its memory as soon as the call returns.
        if own != stream or source.lease is not None:
            check(cuda.cuStreamSynchronize(stream), _DOING)


def fill(gpu: Gpu, array: Array, value: float) -> None:
    """Set every element, one byte at a time: the driver has no fill of 64 bits."""
    data, count = bytes_of(value, array.dtype or "uint8"), prod(array.shape)
    (stream,) = streams_of([array], gpu.ordinal)
    with gpu.current() as cuda:
        for at, byte in enumerate(data if count else b""):
            start, step = array.address + at, len(data)
            check(cuda.cuMemsetD2D8Async(start, step, byte, 1, count, stream), _DOING)


def _free(gpu: Gpu, address: object) -> None:
    with gpu.current() as cuda:
        cuda.cuMemFree(address)
