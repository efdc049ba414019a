"""`cudagen.tensor_map`: a `CUtensorMap` argument that knows its array."""

import struct
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, SupportsIndex

from ..arrays.array import HOST, Array
from ..arrays.readers import readers
from ..arrays.tiling import tiling_of
from ..arrays.views import unwrapped
from ..backends.cuda.backend import CUDA
from ..backends.protocol import encode_tensor_map
from ..config import ANYWHERE, whole_number
from ..errors import Refusal, describe

_NAME = "cudagen.tensor_map"

Axes = SupportsIndex | Sequence[SupportsIndex]


def tensor_map(
    array: object,
    box: Axes,
    swizzle: int | None = None,
    *,
    steps: Axes | None = None,
    l2_promotion: int | None = None,
    nan_fill: bool = False,
    written: bool = False,
) -> "TensorMap":
    """A `CUtensorMap` for tiles of the shape `box`, in the array's own axis order.

    It keeps the array alive, and a launch follows it to its device and stream.
    `swizzle` and `l2_promotion` count bytes. `steps` takes every nth element of an
    axis. `nan_fill` reads NaN for 0 outside the array. With `written`, an array that
    must not change is refused.
    """
    tile = _axes("box", box)
    options = (
        tile,
        (1,) * len(tile) if steps is None else _axes("steps", steps),
        whole_number(_NAME, "swizzle", swizzle or 0),
        whole_number(_NAME, "l2_promotion", l2_promotion or 0),
        bool(nan_fill),
    )
    made = TensorMap(unwrapped(array), options, bool(written))
    made.tobytes()
    return made


def _axes(name: str, value: Any) -> tuple[int, ...]:
    items = value if isinstance(value, (tuple, list)) else (value,)
    return tuple(whole_number(_NAME, name, item) for item in items)


class Latest(NamedTuple):
    """What a plan needs to pack a map again."""

    dtype: str
    written: bool
    data: bytes  # its array's address, shape and strides as int64, and then the map


class TensorMap:
    """It reads its array at every launch, as a pointer's argument is read."""

    def __init__(self, array: object, options: tuple[Any, ...], written: bool) -> None:
        self.array, self._options, self._written = array, options, written
        self._accepted: object = None

    def __repr__(self) -> str:
        return (
            f"<tensor map of {describe(self.array)}, with the box {self._options[0]}>"
        )

    def __cudagen_bytes__(self, arrays: list[Array]) -> bytes:
        """As a type's `convert`."""
        array = readers[type(self.array)](self.array)
        if array is None or array.memory is HOST:
            got = "an array in host memory" if array else describe(self.array)
            raise Refusal(TypeError, got, "pass an array on the GPU")
        if array.negated:
            raise Refusal(ValueError, "a negated or conjugated view", "pass a copy")
        if self._written and array.locked:
            raise Refusal(ValueError, array.locked, "the kernel cannot write that")
        tiling = tiling_of(array, *self._options)
        if (array.address, tiling) != self._accepted:
            empty = None if all(tiling.shape) else "no axis may be empty"
            if rule := tiling.broken_rule(array.address) or empty:
                raise Refusal(ValueError, "a map that breaks a rule", rule)
            self._accepted = array.address, tiling
        arrays.append(array)
        made = encode_tensor_map(CUDA.place([array], ANYWHERE), tiling, array.address)
        facts = array.address, *tiling.shape, *tiling.strides
        data = struct.pack(f"<{len(facts)}q", *facts) + made
        self.__cudagen_latest__ = Latest(sys.intern(tiling.dtype), self._written, data)
        return made

    def tobytes(self) -> bytes:
        """For a map that is to lie in the GPU's memory."""
        try:
            return self.__cudagen_bytes__([])
        except Refusal as refusal:
            raise refusal.kind(f"{_NAME}: {refusal.got}; {refusal.way_out}") from None

    __bytes__ = tobytes
