"""Structs that stand for something simpler: an array, a number, or nothing at all.

Each still takes its own class, or its bytes, as any struct does.
"""

import ctypes
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from ..arrays.array import Array, contiguous_strides
from ..arrays.dtypes import item_size
from ..arrays.readers import readers
from ..arrays.views import unwrapped
from ..errors import Refusal, describe
from ..schema.description import FLAT, STRIDED, TypeInfo
from .aggregates import StructType
from .base import ACCEPTED, EXACT, WIDENED, CType, Field
from .numbers import Floating, plain_number

_BYTES = bytes, bytearray, memoryview, ctypes.Structure, ctypes.Union

# The arguments of `StructType`
Struct = tuple[str, TypeInfo, list[Field], Callable[[], type]]


def _is_spelled_out(value: object) -> bool:
    """Return whether a value is the struct itself, or its bytes."""
    return hasattr(value, "__cudagen_type__") or isinstance(value, _BYTES)


class Tag(StructType):
    """An empty struct. It takes None, or the value in a type like `std::true_type`."""

    def __init__(self, struct: Struct) -> None:
        super().__init__(*struct)
        self.values = struct[1].values

    def convert(self, value: object, arrays: list[Array]) -> bytes:
        if value is None:
            return bytes(self.size)
        number = plain_number(value) if self.values else None
        if number is None:
            if _is_spelled_out(value):
                return super().convert(value, arrays)
            return self._copy(value, "None or ")
        if number not in self.values:
            raise Refusal(ValueError, repr(value), f"pass None or {self.values[0]}")
        return bytes(self.size)

    def closeness(self, value: object) -> int:
        return super().closeness(value) if _is_spelled_out(value) else ACCEPTED


class StandIn(StructType):
    """A struct that takes the values of a simpler type, `like`.

    `std::array` takes those of a C array, and `c10::Half` those of a half.
    """

    like: CType

    def __init__(self, struct: Struct, like: CType) -> None:
        super().__init__(*struct)
        self.like = like

    def convert(self, value: object, arrays: list[Array]) -> bytes:
        if _is_spelled_out(value):
            return super().convert(value, arrays)
        if isinstance(self.like, Floating) and self._may_be_bytes(value):
            return self._copy(value, "")  # A `uint16`, say, holds the half's bits.
        try:
            return self._convert_plain(value, arrays)
        except Refusal:
            if not self._may_be_bytes(value):
                raise
        return super().convert(value, arrays)

    def _may_be_bytes(self, value: Any) -> bool:
        """Return whether a value is a buffer of records or integers of this size."""
        try:
            view = memoryview(value)
        except (TypeError, ValueError, BufferError):
            return False
        return view.nbytes == self.size and view.format[-1] in "}bBhHiIlLqQP"

    def _convert_plain(self, value: object, arrays: list[Array]) -> bytes:
        return self.like.encode(value, arrays)

    def closeness(self, value: object) -> int:
        if _is_spelled_out(value) or self._may_be_bytes(value):
            return super().closeness(value)
        # Score below every plain type, so that an overload that takes one wins.
        return self.like.closeness(value) + WIDENED - EXACT - 1


class ArrayView(StandIn):
    """A span, mdspan or tensor accessor, which takes an array.

    In memory it is the pointer `like`, followed by the integers `sizes`.
    """

    def __init__(
        self, struct: Struct, like: CType, layout: TypeInfo, sizes: list[Field]
    ) -> None:
        super().__init__(struct, like)
        self.sizes = sizes  # the extents that its type leaves open, then any strides
        self.order, self.extents = layout.order, layout.extents
        self._width = layout.size

    def _convert_plain(self, value: object, arrays: list[Array]) -> bytes:
        array = readers[type(value)](value)
        if array is None and value is not None:
            raise Refusal(TypeError, describe(value), "pass a device array or None")
        data = bytearray(self.size)
        data[:8] = self.like.encode(array, arrays)
        if array is None:
            return bytes(data)
        strides = array.strides
        if strides is None:
            strides = contiguous_strides(array.shape)
        elif not strides and not array.contiguous:
            got = "an array whose strides are not whole elements"
            raise Refusal(ValueError, got, "pass a copy")
        elif self.order == FLAT and array.dtype:  # Only `raw` waives this.
            got = "an array that is not contiguous in C order"
            raise Refusal(ValueError, got, "it cannot follow strides, so pass a copy")
        numbers = self.measure(array.shape, strides, array.dtype or own_dtype(value))
        for (_, ctype, offset), number in zip(self.sizes, numbers, strict=True):
            data[offset : offset + ctype.size] = ctype.encode(number, [])
        return bytes(data)

    def lengths(self, sizes: Sequence[Any], dtype: str | None) -> list[Any]:
        """Return the shape that these values of `sizes` stand for.

        It is empty unless each of the view's elements is exactly one `dtype`.
        """
        if not dtype or item_size(dtype) != self._width:
            return []
        given = iter(sizes)
        return [next(given) if fixed is None else fixed for fixed in self.extents]

    def measure(
        self, shape: Sequence[Any], strides: Sequence[Any], dtype: str | None
    ) -> list[Any]:
        """Return a value for each of `sizes`, or raise a Refusal.

        1. Count the shape and strides in the view's elements, which may be vectors.
        2. Check them against the rank, extents and order in the view's type.
        3. Check that the view's index type can hold them.

        Any of the numbers may be a tracer.
        """

        def refusal(way_out: str, kind: type[Exception] = ValueError) -> Refusal:
            return Refusal(kind, f"an array of shape {tuple(shape)}", way_out)

        item = item_size(dtype) if dtype else self._width
        lengths, steps = list(shape), list(strides)
        if self.order == FLAT:
            size = prod(shape) * item
            if size % self._width != 0:
                raise refusal(f"pass whole elements of {self._width} bytes")
            lengths, steps = [size // self._width], [1]
        elif item != self._width:  # An element such as `float4` takes the last axis.
            lanes, rest = divmod(self._width, item)
            is_whole = not rest and lengths[-1:] == [lanes] and steps[-1] == 1
            element = f"element of {self._width} bytes"
            if not is_whole:
                raise refusal(f"its last axis must be one {element}")
            if any(step % lanes != 0 for step in steps[:-1]):
                raise refusal(f"a stride ends within an {element}, so pass a copy")
            lengths, steps = lengths[:-1], [step // lanes for step in steps[:-1]]

        if len(lengths) != len(self.extents):
            rank = len(self.extents) + len(shape) - len(lengths)
            raise refusal(f"pass one of {rank} {'axis' if rank == 1 else 'axes'}")
        pairs = list(zip(lengths, self.extents, strict=True))
        if any(fixed is not None and length != fixed for length, fixed in pairs):
            wanted = ", ".join("any" if n is None else str(n) for n in self.extents)
            raise refusal(f"its extents are ({wanted})")
        if self.order == "F" and not _is_column_major(lengths, steps):
            raise refusal("pass one in Fortran order, as x.T of a contiguous x is")
        if self.order == "C" and not _is_column_major(lengths[::-1], steps[::-1]):
            raise refusal("it cannot follow strides, so pass one in C order")
        numbers = [length for length, fixed in pairs if fixed is None]
        if self.order == STRIDED:
            numbers += steps
        if self.sizes:  # The kernel computes offsets in the type of its sizes.
            index: Any = self.sizes[0].ctype
            axes = zip(lengths, steps, strict=True)
            reach = sum((n - 1) * max(step, step * -1) for n, step in axes)
            fits = (index.low < 0 or not step < 0 for step in steps)
            if not all(fits):
                raise refusal("its strides cannot be negative, so pass a copy")
            if index.size < 8 and any(
                n > index.high for n in (*numbers, reach, prod(lengths))
            ):
                way_out = f"it is too large for indices of {8 * index.size} bits"
                raise refusal(way_out, OverflowError)
        return numbers


def own_dtype(value: object) -> str | None:
    """Return an array's real dtype, even if `cudagen.raw` hides it."""
    plain = unwrapped(value)
    array = readers[type(plain)](plain)
    return array.dtype if array else None


def _is_column_major(lengths: Sequence[Any], steps: Sequence[Any]) -> bool:
    wanted = contiguous_strides(lengths[::-1])[::-1]
    axes = zip(lengths, steps, wanted, strict=True)
    return not all(lengths) or all(n == 1 or got == step for n, got, step in axes)
