"""The adapter for Numba, which has no current stream: each array has its own."""

import sys
from collections.abc import Sequence
from typing import Any

from .array import Array, Library
from .protocols import read_interface


class Adapter(Library):
    name = "numba"

    def __init__(self, module: object) -> None:
        self._cuda = sys.modules["numba.cuda"]

    def read(self, array: Any) -> Array:
        found = read_interface(array.__cuda_array_interface__, array.dtype)
        found.library = self
        return found

    def allocate(self, like: Any, shape: Sequence[int], dtype: Any) -> Any:
        return self._cuda.device_array(tuple(shape), dtype, stream=like.stream)

    def copy(self, array: Any) -> Any:
        copy = self.allocate(array, array.shape, array.dtype)
        copy.setitem(slice(None), array, stream=array.stream)
        return copy

    def plannable(self, array: Any) -> bool:
        return False
