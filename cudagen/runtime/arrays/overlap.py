"""Finds out whether two arrays share memory.

Element `i` of an array starts at `address + sum(i[axis] * stride[axis])`. Two arrays
share a byte if a sum of their strides, each taken a bounded number of times, spans the
distance between them. A search from the largest stride down settles that in a few steps
for the views that slicing makes.
"""

from collections import Counter
from math import gcd, prod

from .array import Array, contiguous_strides
from .dtypes import item_size

# Past this many steps of the search, the arrays count as overlapping.
_MOST_STEPS = 10_000


def overlap(a: Array, b: Array) -> bool:
    """Return whether two arrays share a byte. Views that only interleave do not."""
    if a.space is not b.space or not (all(a.shape) and all(b.shape)):
        return False
    (a_start, a_end), (b_start, b_end) = span_of(a), span_of(b)
    if a_end <= b_start or b_end <= a_start:
        return False
    # Count up from the first byte of one, and down from the last byte of the other.
    counts = _counts(a) + _counts(b)
    return _is_sum(b_end - 1 - a_start, sorted(counts.items()), [_MOST_STEPS])


def are_same_elements(a: Array, b: Array) -> bool:
    """Return whether both have the same elements, in the same order."""
    if a.address != b.address or _item_size(a) != _item_size(b):
        return False
    if a.contiguous and b.contiguous:
        return prod(a.shape) == prod(b.shape)
    return _axes(a) == _axes(b)


def span_of(array: Array) -> tuple[int, int]:
    """Return the address of an array's lowest byte, and the one after its highest."""
    start, size = array.address, _item_size(array)
    if array.contiguous or not array.strides:
        return start, start + prod(array.shape) * size
    end = start + size
    for length, stride in zip(array.shape, array.strides, strict=True):
        if stride < 0:
            start = start + (length - 1) * stride * size
        else:
            end = end + (length - 1) * stride * size
    return start, end


def _item_size(array: Array) -> int:
    return item_size(array.dtype or "uint8")


def _axes(array: Array) -> list[tuple[int, int]]:
    """Return the length, and the stride in bytes, of each axis longer than 1."""
    size, strides = _item_size(array), array.strides or contiguous_strides(array.shape)
    pairs = zip(array.shape, strides, strict=True)
    return [(length, stride * size) for length, stride in pairs if length != 1]


def _counts(array: Array) -> Counter[int]:
    """Map each stride to the most steps along it. An item's bytes have stride 1."""
    counts = Counter({1: _item_size(array) - 1})
    for length, stride in _axes(array):
        if stride:
            counts[abs(stride)] += length - 1
    return counts


def _is_sum(total: int, terms: list[tuple[int, int]], budget: list[int]) -> bool:
    """Return whether `total` is a sum of the strides, each taken at most its count."""
    if not terms:
        return total == 0
    if total % gcd(*(stride for stride, _ in terms)):
        return False
    *smaller, (stride, count) = terms
    reach = sum(each * times for each, times in smaller)
    fewest, most = max(-((reach - total) // stride), 0), min(total // stride, count)
    for times in range(fewest, most + 1):
        budget[0] -= 1
        if budget[0] < 0 or _is_sum(total - times * stride, smaller, budget):
            return True
    return False
