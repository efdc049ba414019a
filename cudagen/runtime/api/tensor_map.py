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
    """Make a `CUtensorMap` argument, with which a kernel copies tiles by TMA.

    The map keeps its array alive, and a launch uses that array's device and stream. It
    needs compute capability 9.0. Axes are in the array's own order, which is the
    reverse of the driver's.

    Args:
        array: A GPU array of 1 to 5 axes, of which the last is contiguous.
        box: The shape of one tile, with 1 to 256 elements on each axis.
        swizzle: The span of the swizzle in bytes: 32, 64 or 128.
        steps: For each axis, n to take every nth element.
        l2_promotion: The size of the L2 cache's requests in bytes: 64, 128 or 256.
        nan_fill: Whether reading outside the array gives NaN, and not zero.
        written: Whether the kernel stores through the map. If so, an array that must
            not be written, such as a read-only one, is refused.

    Returns:
        An argument for a parameter of type `CUtensorMap`.

    Raises:
        TypeError: `array` is not an array on a GPU.
        ValueError: The map breaks one of the driver's rules, which the message names.

    Example:
        ```python
        a_map = cudagen.tensor_map(a, (64, 64), swizzle=128)
        tiles.prefetch[(8, 4), 1](a_map)
        ```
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
    made.tobytes()  # Raise now if it breaks a rule, and not at its first launch.
    return made


def _axes(name: str, value: object) -> tuple[int, ...]:
    items = value if isinstance(value, (tuple, list)) else (value,)
    return tuple(whole_number(_NAME, name, item) for item in items)


class Latest(NamedTuple):
    """A map's last encoding, which a plan reuses while the array is unchanged."""

    dtype: str
    written: bool
    data: bytes  # its array's address, shape and strides as int64, and then the map


class TensorMap:
    """The result of `tensor_map`. It reads its array again at every launch."""

    def __init__(self, array: object, options: tuple[Any, ...], written: bool) -> None:
        self.array, self._options, self._written = array, options, written
        self._accepted: object = None

    def __repr__(self) -> str:
        return (
            f"<tensor map of {describe(self.array)}, with the box {self._options[0]}>"
        )

    def __cudagen_bytes__(self, arrays: list[Array]) -> bytes:
        """Return the map's bytes and add its array to `arrays`, or raise a Refusal."""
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
                raise Refusal(ValueError, "an invalid tensor map", rule)
            self._accepted = array.address, tiling
        arrays.append(array)
        made = encode_tensor_map(CUDA.place([array], ANYWHERE), tiling, array.address)
        facts = array.address, *tiling.shape, *tiling.strides
        data = struct.pack(f"<{len(facts)}q", *facts) + made
        self.__cudagen_latest__ = Latest(sys.intern(tiling.dtype), self._written, data)
        return made

    def tobytes(self) -> bytes:
        """Return the map's 128 bytes, for a map that you copy to the GPU yourself."""
        try:
            return self.__cudagen_bytes__([])
        except Refusal as refusal:
            raise refusal.kind(f"{_NAME}: {refusal.got}; {refusal.way_out}") from None

    __bytes__ = tobytes
