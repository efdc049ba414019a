"""GPU memory that exposes a faulty kernel: poisoned outputs, between fences.

Allocations are made in the current context, and last until the process ends.
"""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

from ...runtime.arrays.dtypes import is_inexact, item_size
from ...runtime.backends.cuda import driver
from ...runtime.backends.cuda.driver import check

# A copy starts at the same offset within a page as the original, so it is as aligned.
PAGE_SIZE = 2 << 20

_FENCE_BYTE = 0xCD
_FENCE = bytes([_FENCE_BYTE]) * (16 << 10)
_DOING = "copying the arguments of a candidate"


class Region(NamedTuple):
    """The memory of one array, or of several that overlap, in a form that pickles."""

    size: int
    page_offset: int
    content: bytearray | int  # its bytes or, for an output, the byte that poisons it


def poison(dtype: str | None) -> int:
    """Return a byte to fill an output with, so that unwritten elements stand out.

    Repeated, it is NaN in every floating format, or else an unlikely integer.
    """
    return 0xFF if is_inexact(dtype) else 0xA5


def byte_range(
    address: int,
    dtype: str | None,
    shape: Sequence[int],
    strides: Sequence[int] | None = None,
) -> tuple[int, int]:
    """Return the addresses of an array's first byte, and of the byte after its last.

    Strides count elements, and may be negative. Without them, the array is contiguous.
    """
    if not all(shape):
        return address, address
    size = item_size(dtype or "uint8")
    start, end, contiguous_stride = address, address + size, 1
    for axis in reversed(range(len(shape))):
        stride = strides[axis] if strides else contiguous_stride
        reach = stride * (shape[axis] - 1) * size
        start, end = start + min(reach, 0), end + max(reach, 0)
        contiguous_stride *= shape[axis]
    return start, end


class Buffer:
    """One allocation on the GPU. Offsets and sizes are in bytes."""

    def __init__(self, size: int) -> None:
        self._cuda, self.size = driver.api(), size
        self.address = int(check(self._cuda.cuMemAlloc(size or 1), _DOING))
        self.pointer = ctypes.c_void_p(self.address)

    def free(self) -> None:
        check(self._cuda.cuMemFree(self.address), _DOING)

    def write(self, data: bytes | bytearray, offset: int = 0) -> None:
        if data:
            address = self.address + offset
            check(self._cuda.cuMemcpyHtoD(address, data, len(data)), _DOING)

    def read(self, offset: int = 0, size: int | None = None) -> bytearray:
        data = bytearray(self.size if size is None else size)
        check(self._cuda.cuMemcpyDtoH(data, self.address + offset, len(data)), _DOING)
        return data

    def fill(self, byte: int, offset: int = 0, size: int | None = None) -> None:
        size = self.size if size is None else size
        check(self._cuda.cuMemsetD8(self.address + offset, byte, size), _DOING)


class FencedCopy:
    """A region on the GPU, between two fences that reveal a write past either end."""

    def __init__(self, region: Region) -> None:
        self._buffer = Buffer(region.size + 2 * len(_FENCE) + PAGE_SIZE)
        self._buffer.fill(_FENCE_BYTE)
        earliest = self._buffer.address + len(_FENCE)
        self.address = earliest + (region.page_offset - earliest) % PAGE_SIZE
        self._offset, self._size = self.address - self._buffer.address, region.size
        # What `restore` puts back: a snapshot, a poison byte, or nothing.
        self._initial: Buffer | int | None = None
        if isinstance(region.content, int):
            self._initial = region.content
        else:
            self._buffer.write(region.content, self._offset)

    def snapshot(self) -> Buffer:
        """Copy the present content into a new buffer."""
        snapshot = Buffer(self._size)
        self._copy(snapshot.address, self.address)
        return snapshot

    def make_restorable(self) -> None:
        """Keep the present content for `restore`, unless that poisons the region."""
        if self._initial is None:
            self._initial = self.snapshot()

    def restore(self) -> None:
        """Undo what a kernel wrote between the fences."""
        if isinstance(self._initial, Buffer):
            self._copy(self.address, self._initial.address)
        elif self._initial is not None:
            self._buffer.fill(self._initial, self._offset, self._size)

    def repair_fences(self) -> bool:
        """Rewrite any damaged fence, and return whether there was one."""
        fences = self._offset - len(_FENCE), self._offset + self._size
        broken = [at for at in fences if self._buffer.read(at, len(_FENCE)) != _FENCE]
        for offset in broken:
            self._buffer.write(_FENCE, offset)
        return bool(broken)

    def _copy(self, destination: int, source: int) -> None:
        check(driver.api().cuMemcpyDtoD(destination, source, self._size), _DOING)
