"""Finds the axes along which `@batch` lets a call be split into parts, or merged."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any

from ..schema.contracts import Contract, Operand, starred

Shapes = Mapping[str, Sequence[Any]]  # by operand
# One way to split a call: the axis at which each array is cut. An input that is left
# out is shared by the parts, and an output that is left out is their sum.
Split = Mapping[str, int]


def axes_of(operand: Operand, size: str, rank: int) -> range | None:
    """Return the axes that a size stands for in an array, or None if it lacks the size.

    A starred size may stand for any number of axes, even none.
    """
    shape, start = operand.shape or (), 0
    for axis in shape:
        count = rank - len(shape) + 1 if starred(axis) else 1
        if axis in (size, ["star", size]):
            return range(start, start + count)
        start += count
    return None


def splits_of(contract: Contract, shapes: Shapes) -> Iterator[Split]:
    """Yield each way to split a call whose arrays have these shapes."""
    operands = [each for each in contract.operands if each.name in shapes]
    for size in contract.batch:
        groups = {
            each.name: axes
            for each in operands
            if (axes := axes_of(each, size, len(shapes[each.name]))) is not None
        }
        counts = {len(axes) for axes in groups.values()}
        if not counts or min(counts) == 0:
            continue
        name = max(groups, key=lambda name: len(groups[name]))
        for place, axis in enumerate(groups[name]):
            # In `x[*rows] -> y[rows]`, y is flat. Only a cut along the outermost axis
            # of x, ignoring axes of length 1, gives each part a contiguous piece of y.
            if len(counts) == 1 or prod(shapes[name][groups[name].start : axis]) == 1:
                yield {n: axes[min(place, len(axes) - 1)] for n, axes in groups.items()}
