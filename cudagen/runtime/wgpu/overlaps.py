"""Keeps a function's result independent of whether its arrays share memory.

Every call is examined here, with or without a plan, so the two cannot disagree. The
rule is that of any function. WebGPU adds that one buffer cannot be bound both as `read`
and as `read_write`.
"""

from collections.abc import Mapping
from typing import Any

from ..arrays.array import Array, records
from ..calls.binding.aliasing import overlapping_reads
from ..calls.binding.member import Member
from .libraries import np


class Overlaps:
    """The pairs of one function's arrays that may need a copy if they share memory."""

    def __init__(self, member: Member) -> None:
        self._member = member
        bound = [
            name
            for name, operand in member.operands.items()
            if operand.is_array and member.ctypes[name]
        ]
        self._read_only = {
            name for name in bound if all(each.const for each in member.ctypes[name])
        }
        writable = [name for name in bound if name not in self._read_only]
        self._rivals = [
            (name, [each for each in bound if each not in writable[: count + 1]])
            for count, name in enumerate(writable)
        ]

    def to_copy(self, arrays: Mapping[str, Any]) -> list[str]:
        """Return the arrays to copy first, or raise if two written ones overlap."""
        copied: list[str] = []
        for name, others in self._rivals:
            if (array := arrays.get(name)) is not None:
                for other in others:
                    if _may_overlap(array, arrays.get(other)):
                        copied += self._resolve(name, array, other, arrays[other])
        return copied and [*dict.fromkeys(copied)]

    def _resolve(self, name: str, array: Any, other: str, rival: Any) -> list[str]:
        """Return the one of two arrays to copy, if any. The first is `read_write`."""
        if other in self._read_only and type(array) is not np.ndarray:
            return [other] if all(array.shape) and all(rival.shape) else []
        pair = {name: _memory_of(array), other: _memory_of(rival)}
        return overlapping_reads(self._member, pair, {})


def _may_overlap(array: Any, other: Any) -> bool:
    """Tell quickly whether two arrays have the same buffer, or meet on the host."""
    if type(array) is np.ndarray:
        return type(other) is np.ndarray and np.may_share_memory(array, other)
    return array.__cudagen_buffer__ is getattr(other, "__cudagen_buffer__", None)


def _memory_of(array: Any) -> Array:
    """Describe where an array's elements are. A device array starts its buffer."""
    on_host, size = type(array) is np.ndarray, array.dtype.itemsize
    address = array.ctypes.data if on_host else 0
    if not on_host or array.flags.c_contiguous:
        return Array(address, records(size), array.shape, None, True, None, None)
    # NumPy's strides need not be whole elements, so each element is an axis of bytes.
    found = Array(address, "uint8", (*array.shape, size), None, False, None, None)
    found.strides = (*array.strides, 1)
    return found
