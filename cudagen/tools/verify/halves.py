"""Cuts a call in two along a size of `@batch`, and joins the results of the halves."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from ...runtime.contracts.batches import Split
from ...runtime.types.signature import Kwargs
from ..harness.arguments import with_arrays
from ..harness.comparing import Values, widened
from .running import Run


def can_cut(run: Run, split: Split) -> bool:
    """Return whether a framework might use this split, on at least two items."""
    member, given = run.member, run.binding.arrays
    sums = [name for name in run.results if name not in split]
    # Two halves cannot both start from the caller's values, or share a variable.
    is_shared = member.is_ordered or any(
        name not in member.operands
        or member.operands[name] not in member.outputs
        or name in member.contract.copies
        for name in sums
    )
    lengths = {run.arrays[name].shape[axis] for name, axis in split.items()}
    return not is_shared and min(lengths) > 1 and not given.keys().isdisjoint(split)


def cut(run: Run, split: Split) -> Iterator[Kwargs]:
    """Yield the arguments of the halves, which are unequal for an odd item count."""
    items = min(run.arrays[name].shape[axis] for name, axis in split.items())

    def half(is_first: bool, axis: int, array: Values) -> Values:
        middle = array.shape[axis] // items * (items // 2)
        part = np.split(array, [middle], axis)[0 if is_first else 1]
        return part.copy()

    for is_first in True, False:
        kwargs = dict(run.kwargs)
        for name, axis in split.items():
            keyword = run.member.operands[name].keyword
            if keyword in kwargs:
                kwargs[keyword] = with_arrays(
                    kwargs[keyword], partial(half, is_first, axis)
                )
        yield kwargs


def joined(
    run: Run, split: Split, parts: Sequence[Mapping[str, Values]]
) -> dict[str, Values]:
    """Return what a framework would make of the halves' results."""
    results = {}
    for name in run.results:
        first, second = (part[name] for part in parts)
        if name in split:
            results[name] = np.concatenate([first, second], split[name])
        elif not first.dtype.names:
            with np.errstate(all="ignore"):
                results[name] = np.asarray(widened(first) + widened(second))
    return results
