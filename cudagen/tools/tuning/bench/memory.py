"""The bench's memory, in the context that is current. It lasts as the process does."""

import ctypes

from ....runtime.backends.cuda import driver
from ....runtime.backends.cuda.driver import check
from .case import ALIGNMENT, Region

_DOING = "copying the arguments of a candidate"
_FENCE = b"\xcd" * (16 << 10)


class Buffer:
    def __init__(self, size: int) -> None:
        self._cuda, self.size = driver.api(), size
        self.address = int(check(self._cuda.cuMemAlloc(size or 1), _DOING))
        self.pointer = ctypes.c_void_p(self.address)

    def free(self) -> None:
        check(self._cuda.cuMemFree(self.address), _DOING)

    def write(self, data: bytes | bytearray, at: int = 0) -> None:
        if data:
            check(self._cuda.cuMemcpyHtoD(self.address + at, data, len(data)), _DOING)

    def read(self, at: int = 0, size: int = 0) -> bytearray:
        data = bytearray(size or self.size)
        check(self._cuda.cuMemcpyDtoH(data, self.address + at, len(data)), _DOING)
        return data

    def fill(self, byte: int, at: int = 0, size: int | None = None) -> None:
        size = self.size if size is None else size
        check(self._cuda.cuMemsetD8(self.address + at, byte, size), _DOING)


class Copy:
    """Of a region, between fences that show a write past either end."""

    def __init__(self, region: Region) -> None:
        self._buffer = Buffer(region.size + 2 * len(_FENCE) + ALIGNMENT)
        skew = (region.skew - self._buffer.address - len(_FENCE)) % ALIGNMENT
        self._start, self._size = len(_FENCE) + skew, region.size
        self.address = self._buffer.address + self._start
        self._buffer.fill(_FENCE[0])
        self._content: Buffer | int | None = None
        if isinstance(region.content, int):
            self._content = region.content
        else:
            self._buffer.write(region.content, self._start)

    def saved(self) -> Buffer:
        saved = Buffer(self._size)
        self._copy(saved.address, self.address)
        return saved

    def remember(self) -> None:
        """What it holds now is what `restore` gives it."""
        if self._content is None:
            self._content = self.saved()

    def restore(self) -> None:
        if isinstance(self._content, Buffer):
            self._copy(self.address, self._content.address)
        elif self._content is not None:
            self._buffer.fill(self._content, self._start, self._size)

    def _copy(self, to: int, source: int) -> None:
        check(driver.api().cuMemcpyDtoD(to, source, self._size), _DOING)

    def mend_fences(self) -> bool:
        """Whether one had been written to."""
        places = self._start - len(_FENCE), self._start + self._size
        broken = [at for at in places if self._buffer.read(at, len(_FENCE)) != _FENCE]
        for at in broken:
            self._buffer.write(_FENCE, at)
        return bool(broken)
