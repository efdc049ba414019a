"""Adopts host arrays as device arrays, and allocates, copies and fills them.

On a GPU every allocation is aligned to 256 bytes, and contracts and kernels rely on
that. So an adopted array gets a made-up address, at which its allocation is aligned
too. Its `footprint` keeps the real address.
"""

import copy
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from ...arrays.array import HOST, Array
from ...arrays.dtypes import item_size
from ...arrays.readers import read
from ...arrays.views import unwrapped
from ...errors import Refusal
from ...types.numbers import bytes_of
from .engine import emulator, np

CPU = "cpu"  # the `device` of an adopted array
ALIGNMENT = 256

_MADE_UP = 1 << 62  # No real address has this bit.


def adopt(array: Array) -> Array:
    """Give a host array the emulated device and an address. Leave others unchanged."""
    if array.memory is HOST and array.device is None:
        array.footprint = array.footprint or copy.copy(array)
        array.device, start = CPU, _allocation_of(array)
        # Multiply the start by ALIGNMENT, which aligns it and keeps allocations apart.
        if start % ALIGNMENT:
            array.address += _MADE_UP + start * (ALIGNMENT - 1)
    return array


def _allocation_of(array: Array) -> int:
    """Return the real address of the allocation that an array is a view of."""
    owner, start = array.lease, array.address
    while owner is not None:
        if hasattr(owner, "untyped_storage"):  # a torch tensor
            return int(owner.data_ptr() - owner.storage_offset() * owner.element_size())
        if isinstance(owner, np.ndarray):
            start = owner.ctypes.data
        owner = getattr(owner, "base", None)
    return start


def memory_of(array: Array) -> np.ndarray[Any, Any]:
    """Return an adopted array's real memory, as opaque items in its own shape."""
    real = array.footprint
    assert real
    owner = real.lease
    # Use NumPy's own strides, since a record's field may step by a fraction of an item.
    if isinstance(owner, np.ndarray):
        size, strides = owner.itemsize, owner.strides
    else:
        size = item_size(real.dtype or "uint8")
        strides = tuple(size * each for each in real.strides or ())
    return emulator.view_of(real.address, real.shape, strides, size, owner)


def phantom_of(array: Array) -> np.ndarray[Any, Any]:
    """Return a stand-in for an abstract array: its `fill`, repeated in its shape."""
    dtype = array.dtype or "uint8"
    data = bytes_of(array.fill, dtype) if array.fill else bytes(item_size(dtype))
    return np.broadcast_to(np.frombuffer(data, f"V{len(data)}")[0], array.shape)


def allocate(like: Sequence[Array], shape: Sequence[int], dtype: str) -> Array:
    """Make an array with the library of `like[0]`, or else NumPy, and `poison` it."""
    if like and (library := like[0].library):
        made = library.allocate(unwrapped(like[0].source), shape, dtype)
    else:
        records = (each.record for each in like if each.record and each.dtype == dtype)
        made = np.empty(shape, next(records, None) or numpy_dtype(dtype))
    array = adopt(read(made))
    poison(array)
    return array


def poison(array: Array) -> None:
    """Fill new memory, so that a kernel that reads it always gives the same bits."""
    memory_of(array).reshape(-1).view(np.uint8)[...] = emulator.Options().poison[0]


def numpy_dtype(name: str) -> np.dtype[Any]:
    """Return NumPy's dtype of this name, or raise TypeError."""
    if not hasattr(np, name):
        # Importing this adds bfloat16 and narrower floats to NumPy. It is imported by
        # name, so that PyInstaller does not bundle it.
        import_module("ml_dtypes")
    return np.dtype(name)


def values_of(array: Array) -> np.ndarray[Any, Any]:
    """Return an adopted array's real memory, with its own dtype."""
    return memory_of(array).view(array.record or numpy_dtype(str(array.dtype)))


def contiguous_copy(array: Array) -> Array:
    """Return a copy of an array, in C order."""
    if array.library:
        made = read(array.library.copy(unwrapped(array.source)))
    else:
        made = read((values_of if array.dtype else memory_of)(adopt(array)).copy())
        made.record = array.record
    made.dtype = array.dtype  # A raw view has none.
    return adopt(made)


def fill(array: Array, value: float) -> None:
    """Set every element."""
    items = memory_of(array)
    data = bytes_of(value, array.dtype or f"uint{8 * items.itemsize}")
    if len(data) != items.itemsize:
        raise Refusal(TypeError, f"an array of {array.dtype}", "it cannot be filled")
    items[...] = np.frombuffer(data, items.dtype)[0]
