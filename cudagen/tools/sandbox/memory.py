"""GPU memory that exposes a faulty kernel.

Each array lies between two *fences*, or guard zones. An output starts as *poison*, a
known byte pattern.
"""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple, Self

from ...runtime.arrays.dtypes import is_inexact, item_size
from ...runtime.backends.cuda import driver
from ...runtime.backends.cuda.driver import check

# A copy starts at the same offset within a page as the original, so both have the same
# alignment.
PAGE_SIZE = 2 << 20

FENCE_SIZE = 16 << 10
_KINDS_OF_FENCE = 32
_DOING = "copying the arguments of a call"


class Region(NamedTuple):
    """The memory of one array, or of several that overlap, in a form that pickles."""

    name: str  # of its first array
    dtype: str | None  # None if its arrays have several
    size: int
    page_offset: int = 0
    # The initial bytes, repeated to fill the region. None for an output, which is
    # poisoned instead.
    content: bytes | bytearray | None = None


class Filler(NamedTuple):
    """The byte patterns for fences and poison, which a correct kernel never reads."""

    fence: int = 0xCD  # As a float, it is negative.
    float_poison: int = 0xFF  # Repeated, it is NaN in every floating format.
    integer_poison: int = 0xA5

    def for_array(self, number: int) -> Self:
        """Vary the fence by array, so that a copy from fence to fence is detected."""
        return self._replace(fence=self.fence - number % _KINDS_OF_FENCE)

    def poison(self, dtype: str | None) -> int:
        """Return the byte that an output or scratch array starts with."""
        return self.float_poison if is_inexact(dtype) else self.integer_poison


USUAL = Filler()
OTHER_FENCE = Filler(fence=0x7B)  # As a float, it is huge and positive.
OTHER_POISON = Filler(float_poison=0x7B, integer_poison=0x5A)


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
        if data:
            address = self.address + offset
            check(self._cuda.cuMemcpyDtoH(data, address, len(data)), _DOING)
        return data

    def fill(self, byte: int, offset: int = 0, size: int | None = None) -> None:
        size = self.size if size is None else size
        check(self._cuda.cuMemsetD8(self.address + offset, byte, size), _DOING)


class FencedCopy:
    """A region on the GPU, between two fences that reveal a write past either end."""

    def __init__(self, region: Region, filler: Filler) -> None:
        self.name, self._dtype, self.size = region.name, region.dtype, region.size
        self._buffer = Buffer(region.size + 2 * FENCE_SIZE + PAGE_SIZE)
        self._buffer.fill(filler.fence)
        self._fence = bytes([filler.fence]) * FENCE_SIZE
        earliest = self._buffer.address + FENCE_SIZE
        self.address = earliest + (region.page_offset - earliest) % PAGE_SIZE
        self._offset = self.address - self._buffer.address
        self._is_output = region.content is None
        self._initial: Buffer | None = None
        if content := region.content:
            for start in range(0, self.size, len(content)):
                left = self.size - start
                part = content if left >= len(content) else content[:left]
                self._buffer.write(part, self._offset + start)

    def free(self) -> None:
        self._buffer.free()
        if self._initial:
            self._initial.free()

    def read(self) -> bytearray:
        """Return the bytes between the fences."""
        return self._buffer.read(self._offset, self.size)

    def snapshot(self) -> Buffer:
        """Copy the present content into a new buffer."""
        snapshot = Buffer(self.size)
        self._copy(snapshot.address, self.address)
        return snapshot

    def make_restorable(self) -> None:
        """Save the content for `restore`. An output needs none, as it is poisoned."""
        if not (self._is_output or self._initial):
            self._initial = self.snapshot()

    def restore(self, filler: Filler) -> None:
        """Undo what a kernel wrote between the fences."""
        if self._is_output:
            self._buffer.fill(filler.poison(self._dtype), self._offset, self.size)
        elif self._initial:
            self._copy(self.address, self._initial.address)

    def repair_fences(self) -> bool:
        """Rewrite any damaged fence, and return whether there was one."""
        fences = self._offset - FENCE_SIZE, self._offset + self.size
        broken = [
            at for at in fences if self._buffer.read(at, FENCE_SIZE) != self._fence
        ]
        for offset in broken:
            self._buffer.write(self._fence, offset)
        return bool(broken)

    def _copy(self, destination: int, source: int) -> None:
        check(driver.api().cuMemcpyDtoD(destination, source, self.size), _DOING)
