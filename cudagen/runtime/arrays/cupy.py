"""CuPy arrays, read five times faster than through their array interface."""

from typing import Any

from .array import DEFAULT_STREAM, Array


class Library:
    def __init__(self, cupy: Any) -> None:
        current = cupy.cuda.get_current_stream
        self.raw_stream = lambda device: current(device).ptr
        self._stream = lambda device: current(device).ptr or DEFAULT_STREAM
        self._dtypes: dict[Any, str] = {}  # NumPy works out `dtype.name` in Python

    def read(self, array: Any) -> Array:
        memory, dtype = array.data, array.dtype
        name = self._dtypes.get(dtype)
        if name is None:
            name = self._dtypes[dtype] = dtype.name if dtype.isnative else dtype.str
        device = memory.device_id
        return Array(
            memory.ptr,
            name,
            device if device >= 0 else None,
            array.flags.c_contiguous,
            None,
            self._stream,
        )
