"""The memory that a launch's arguments are handed to the driver in."""

import ctypes
from functools import lru_cache
from typing import Any

# The bytes and, as ctypes passes them, their start and a pointer to each value. Last
# is the address of those pointers, for the bindings.
ArgumentBuffer = tuple[bytearray, Any, Any, int]


class Buffers:
    """Those of one layout. A launch takes an idle one, and puts it back when done.

    So no other thread can overwrite its arguments, and no signal handler. Given
    pointers, the driver places each value itself. Only it knows where in the constant
    bank a tensor map is aligned.
    """

    def __init__(self, size: int, offsets: tuple[int, ...]) -> None:
        self._size, self._offsets = size, offsets
        self.idle: list[ArgumentBuffer] = []

    def new(self) -> ArgumentBuffer:
        buffer = bytearray(self._size or 1)  # Quicker to pack into than ctypes' own.
        first = ctypes.c_char.from_buffer(buffer)
        places = [ctypes.addressof(first) + offset for offset in self._offsets]
        pointers = (ctypes.c_void_p * len(places))(*places)
        address = ctypes.addressof(pointers) if places else 0
        return buffer, ctypes.byref(first), ctypes.byref(pointers), address


buffers_for = lru_cache(maxsize=256)(Buffers)  # Many kernels have the same layout.
