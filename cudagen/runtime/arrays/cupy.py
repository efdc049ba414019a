"""The adapter for CuPy. It is five times faster than `__cuda_array_interface__`."""

import sys
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from .array import Array, Guard, Library, in_elements
from .protocols import dtype_name


class Adapter(Library):
    name, address_of = "cupy", attrgetter("data.ptr")

    def __init__(self, cupy: Any) -> None:
        self._cupy, current = cupy, cupy.cuda.get_current_stream
        self.raw_stream = lambda device: current(device).ptr
        self._dtypes: dict[object, str] = {}  # NumPy's `dtype.name` is slow.

    def read(self, array: Any) -> Array:
        memory, dtype = array.data, array.dtype
        name = self._dtypes.get(dtype)
        if name is None:
            name = self._dtypes[dtype] = dtype_name(dtype.str, dtype)
        device = memory.device_id if memory.device_id >= 0 else None
        contiguous = array.flags.c_contiguous
        found = Array(memory.ptr, name, array.shape, device, contiguous, None, self)
        found.record = dtype if found.record_size else None
        if not contiguous:
            found.strides = in_elements(array.strides, dtype.itemsize)
        return found

    def allocate(self, like: Any, shape: Sequence[int], dtype: str) -> Any:
        with like.device:
            return self._cupy.empty(shape, dtype)

    def copy(self, array: Any) -> Any:
        with array.device:
            return array.copy(order="C")

    def allocation(self, like: Any, shape: Sequence[int], dtype: str) -> Any:
        return self._cupy.ndarray, shape, sys.modules["numpy"].dtype(dtype)

    def guards(self, like: Any, is_outermost: bool) -> list[Guard]:
        # The function that `allocation` returns uses the current device.
        return [(self._cupy.cuda.runtime.getDevice, like.data.device_id)]

    @staticmethod
    def fill(array: Any, value: float) -> None:
        with array.device:
            array.fill(value)

    @staticmethod
    def assign(target: Any, source: Any) -> None:
        with target.device:
            target[...] = source

    def native_helpers(self, array: Any) -> tuple[object, ...]:
        # CuPy exports this C function to extensions, in a capsule named by signature.
        streams = sys.modules.get("cupy_backends.cuda.stream")
        exported = getattr(streams, "__pyx_capi__", {}).get("get_stream_ptr")
        return array.dtype, self.raw_stream, exported, type(array.data)
