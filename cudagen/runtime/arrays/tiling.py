"""Describes a tensor map, and checks it against the driver's documented rules."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .array import Array, contiguous_strides
from .dtypes import item_size

ALIGNMENT = 16  # of the address, of every stride, and of a row of the box

# The dtypes that the driver knows. Any other is copied as unsigned integers of its
# size.
FLOATS = "float16", "bfloat16", "float32", "float64"
DATA_TYPES = *FLOATS, "int32", "int64"


class Tiling(NamedTuple):
    """Everything about a tensor map but its address.

    Axes are in the array's own order, and strides count elements. While a plan is
    traced, any of the numbers may be a tracer.
    """

    dtype: str
    shape: Sequence[Any]
    strides: Sequence[Any]
    box: Sequence[Any]
    steps: Sequence[Any]
    swizzle: Any
    l2_promotion: Any
    nan_fill: Any

    def numbers(self) -> tuple[Any, ...]:
        """Flatten all but the dtype into one tuple, which `of_numbers` reads back."""
        return (*self.shape, *self.strides, *self.box, *self.steps, *self[5:])

    @classmethod
    def of_numbers(cls, dtype: str, numbers: Sequence[int]) -> "Tiling":
        rank = len(numbers) // 4  # Floor division discards the three trailing options.
        shape, strides, box, steps = (numbers[i * rank :][:rank] for i in range(4))
        return cls(dtype, shape, strides, box, steps, *numbers[-3:])

    def broken_rule(self, address: Any) -> str | None:
        """Describe the first rule that the map breaks, or return None.

        An empty array passes here, since it matters only if a kernel is launched.
        """
        return self._of_array(address) or self._of_box() or self._of_options()

    def _of_array(self, address: Any) -> str | None:
        dtype, shape, strides = self[:3]
        size, rank = item_size(dtype), len(shape)
        if size not in (1, 2, 4, 8):
            return f"an element has 1, 2, 4 or 8 bytes, but {dtype} has {size}"
        if not 1 <= rank <= 5:
            return f"the array must have 1 to 5 axes, but has {rank}"
        if any(length > 2**31 for length in shape):
            return f"an axis has at most 2**31 elements, but the shape is {shape}"
        if address % ALIGNMENT:
            return "the array's address must be a multiple of 16 bytes; pass a copy"
        if len(strides) != rank or (strides[-1] != 1 and shape[-1] != 1):
            return "the array's last axis must be contiguous; pass a copy"
        for axis, stride in enumerate(strides[:-1]):
            step = stride * size
            if (step % ALIGNMENT or not 0 <= step < 2**40) and shape[axis] > 1:
                return (
                    "each stride but the last must be a multiple of 16 bytes, from 0 "
                    f"to 2**40, but axis {axis} of shape {shape} has {step}; pad the "
                    "rows"
                )
        return None

    def _of_box(self) -> str | None:
        rank = len(self.shape)
        for name, numbers, most in ("box", self.box, 256), ("steps", self.steps, 8):
            if len(numbers) != rank:
                return f"{name} must have the array's {rank} axes, but is {numbers}"
            if not all(1 <= number <= most for number in numbers):
                return f"each axis of {name} must be 1 to {most}, but it is {numbers}"
        if self.steps[-1] != 1:
            return f"the last of steps must be 1, but they are {self.steps}"
        row = self.box[-1] * item_size(self.dtype)
        has = f"but {self.box[-1]} of {self.dtype} are {row}"
        if row % ALIGNMENT:
            return f"the box's last axis must be a multiple of 16 bytes, {has}"
        if self.swizzle not in (0, 32, 64, 128):
            return f"swizzle must be None, 32, 64 or 128, but is {self.swizzle}"
        if self.swizzle and row > self.swizzle:
            span = f"the swizzle's {self.swizzle} bytes"
            return f"the box's last axis must be at most {span}, {has}"
        return None

    def _of_options(self) -> str | None:
        if (promotion := self.l2_promotion) not in (0, 64, 128, 256):
            return f"l2_promotion must be None, 64, 128 or 256, but is {promotion}"
        if self.nan_fill and self.dtype not in FLOATS:
            return f"nan_fill needs floats of 16 bits or more, but got {self.dtype}"
        return None


def tiling_of(array: Array, *options: Any) -> Tiling:
    """Return the tiling of an array. `options` are the fields from `box` on."""
    shape = tuple(array.shape)
    strides = contiguous_strides(shape) if array.contiguous else array.strides
    return Tiling(array.dtype or "uint8", shape, tuple(strides or ()), *options)


class TensorMapOf(NamedTuple):
    """The value of a contract's `tensor_map(...)`, before its array has an address."""

    array: str  # the operand
    tiling: Tiling

    def __repr__(self) -> str:
        return f"a tensor map of {self.array}, with the box {self.tiling.box}"
