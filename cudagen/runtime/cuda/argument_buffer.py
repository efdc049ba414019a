"""The memory that a launch's arguments are handed to the driver in."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import lru_cache


class ArgumentBuffer:
    """A buffer, and a pointer to each value in it.

    Given pointers, the driver places each value itself. Only it knows where in the
    constant bank a tensor map is aligned.
    """

    def __init__(self, size: int, offsets: Sequence[int]) -> None:
        buffer = bytearray(size or 1)  # Quicker to pack into than ctypes' own.
        first = ctypes.c_char.from_buffer(buffer)
        start = ctypes.addressof(first)
        self._pointers = (ctypes.c_void_p * len(offsets))(*[start + o for o in offsets])
        # One attribute each, as a plan's lookup must find the thread first.
        self.for_bindings = buffer, ctypes.addressof(self._pointers) if offsets else 0
        self.for_ctypes = buffer, ctypes.byref(first), ctypes.byref(self._pointers)


@lru_cache(maxsize=256)
def idle_buffers(size: int, offsets: tuple[int, ...]) -> list[ArgumentBuffer]:
    """Those of one layout. A launch of any kernel takes one, and puts it back."""
    return []
