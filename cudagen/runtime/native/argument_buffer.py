"""The reusable memory in which a launch hands its arguments to the driver."""

import ctypes
from functools import lru_cache

# In order: the packed arguments; a ctypes reference to their start; a ctypes reference
# to `kernelParams`, which points to each argument; and that array's address as an int.
ArgumentBuffer = tuple[bytearray, object, object, int]


class Buffers:
    """A pool of argument buffers for one layout of parameters.

    A launch takes an idle buffer and puts it back when it is done, so that neither
    another thread nor a signal handler can overwrite its arguments.

    The driver gets a pointer to each argument, and not one packed block, because only
    the driver knows how a tensor map is aligned in the constant bank.
    """

    def __init__(self, size: int, offsets: tuple[int, ...]) -> None:
        self._size, self._offsets = size, offsets
        self.idle: list[ArgumentBuffer] = []

    def new(self) -> ArgumentBuffer:
        buffer = bytearray(self._size or 1)  # It packs faster than a ctypes array.
        first = ctypes.c_char.from_buffer(buffer)
        places = [ctypes.addressof(first) + offset for offset in self._offsets]
        pointers = (ctypes.c_void_p * len(places))(*places)
        address = ctypes.addressof(pointers) if places else 0
        return buffer, ctypes.byref(first), ctypes.byref(pointers), address


buffers_for = lru_cache(maxsize=256)(Buffers)  # Many kernels have the same layout.
