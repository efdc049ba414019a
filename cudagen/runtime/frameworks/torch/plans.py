"""Lets the C extension take a tracked call straight to autograd.

The plan has no launch. It recognises the form and the tracked tensors, and the node
that it makes then follows the plan of an untracked call.
"""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from ...arrays.readers import library_of
from ...calls.binding.tracing import Program
from ...cuda.fast import native, native_plan
from ...cuda.fast.slots import SAME, WHOLE, Slot
from ...types.checks import NO, YES
from ..gradients import Backward
from .autograd import apply_eagerly
from .release import torch

_library: Any = library_of(torch.Tensor)

_SETTLED_BY_TYPE = int, float, bool, type(None)


def tracked_plan(backward: Backward, leaves: Sequence[Any]) -> Any:
    """None if only Python can tell that a call has this form."""
    form = backward.form
    keywords, trees = form.layout
    names = [None] * (len(leaves) - len(keywords)) + list(keywords)
    inputs = [
        _input(leaf, names[index], index in backward.wanted)
        for index, leaf in enumerate(leaves)
    ]
    # Only Python copies an input that the backward takes and a write may reach.
    kept = {*backward.arrays} & form.dtypes.keys() - {*form.written}
    if any(trees) or form.rewritten or (form.written and kept) or not all(inputs):
        return None

    guards = [*_library.unwatched(), (torch._C._are_functorch_transforms_active, False)]
    steps: list[Any] = [("expect", guard, ()) for guard in guards]
    every, first = tuple(range(len(leaves))), len(leaves) + len(steps)
    steps += [("call", partial(apply_eagerly, backward, form.run), every)]
    if form.makes_one_output:
        steps += [("call", itemgetter(0), (first,))]
    else:
        steps += [("tuple", None, every), ("call", form.result, (first + 1, first))]
    program, last = Program().packed(), len(leaves) + len(steps) - 1
    rows = tuple(map(native_plan.row_of, filter(None, inputs)))
    return native.extension.call_plan(
        keywords, rows, program, tuple(steps), len(guards), last
    )


def _input(leaf: Any, keyword: str | None, is_tracked: bool) -> Slot | None:
    if isinstance(leaf, torch.Tensor):
        ranges = [("writable", NO if is_tracked else YES)]
        return Slot(_library.name, leaf, ranges=ranges, library=_library)
    if keyword == "dtype":
        return Slot(SAME, leaf)
    return Slot(WHOLE, leaf) if type(leaf) in _SETTLED_BY_TYPE else None
