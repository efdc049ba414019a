"""The plan that takes a call on tracked tensors straight to its autograd node."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from ...arrays.array import Guard
from ...native.encoding import call_plan, slot_specs
from ...native.slots import SAME, WHOLE, Slot
from ...native.specs import CallSpec, Step
from ...types.base import NO, YES
from ..arguments import Leaves
from ..gradients import Backward
from ..specialization import Specialization
from . import autograd
from .library import adapter, torch

# For a leaf of one of these types, the specialization depends only on the type.
_SIMPLE_TYPES = int, float, bool, type(None)


def tracked_plan(
    backward: Backward,
    leaves: Leaves,
    count: int,
    autocast: Sequence[Guard],
    with_casts: Callable[[Leaves], Any],
) -> Any:
    """Return a plan that takes such calls straight to autograd.

    The plan launches nothing. It checks the types of the leaves and which of them are
    tracked, and makes the autograd node. That node then replays the plan of an
    untracked call. Returns None if the call needs work that no plan does.

    The caller passed `count` of the leaves. The rest ask for optional outputs.
    `autocast` holds the guards on autocast's state. If the call is refused under
    autocast, `with_casts` makes it again with its inputs cast.
    """
    spec = backward.spec
    keywords, trees = spec.structure
    names = [None] * (len(leaves) - len(keywords)) + list(keywords)
    inputs = [
        _input(leaf, names[index], index in backward.wanted)
        for index, leaf in enumerate(leaves[:count])
    ]
    # A saved input must be copied if a write overlaps it, and only Python checks that.
    saved_inputs = (set(backward.saved_arrays) & spec.dtypes.keys()) - set(spec.written)
    may_copy = spec.written_floats or (spec.written and saved_inputs)
    if any(trees) or may_copy or not all(inputs):
        return None

    # Steps name values by index: first the leaves, and then the result of each step.
    guards = [*adapter.unwatched(), (torch._C._are_functorch_transforms_active, False)]
    guards += autocast
    steps = [Step("expect", guard) for guard in guards]
    steps += [Step("constant", leaf) for leaf in leaves[count:]]
    made = count + len(steps)
    every = (*range(count), *range(count + len(guards), made))
    make_node = partial(autograd.apply_eagerly, backward, spec.run)
    if torch._C._is_any_autocast_enabled():
        steps.append(
            Step("call", partial(_node_or_casts, spec, make_node, with_casts), every)
        )
    elif spec.makes_one_output:
        steps += Step("call", make_node, every), Step("call", itemgetter(0), (made,))
    else:
        steps += Step("call", make_node, every), Step("tuple", operands=every)
        steps.append(Step("call", spec.result, (made + 1, made)))
    return call_plan(
        CallSpec(
            inputs=slot_specs([slot for slot in inputs if slot]),
            keywords=tuple(filter(None, names[:count])),
            steps=tuple(steps),
            first_effect=len(guards),
            result=count + len(steps) - 1,
        )
    )


def _node_or_casts(
    spec: Specialization,
    make_node: autograd.Run,
    with_casts: Callable[[Leaves], Any],
    *leaves: Any,
) -> Any:
    """Make a planned call under autocast. If it is refused, try it with casts."""
    try:
        return spec.result(leaves, make_node(*leaves))
    except (ValueError, OverflowError):  # A wrong call raises before it launches.
        pass
    return with_casts(leaves)


def _input(leaf: Any, keyword: str | None, is_tracked: bool) -> Slot | None:
    """Return how a plan checks a leaf, or None if it cannot."""
    if isinstance(leaf, torch.Tensor):
        ranges = [("writable", NO if is_tracked else YES)]
        return Slot(adapter.name, leaf, ranges=ranges, library=adapter)
    if keyword == "dtype" or (keyword and type(leaf) is bool):  # as in `lse=True`
        return Slot(SAME, leaf)
    return Slot(WHOLE, leaf) if type(leaf) in _SIMPLE_TYPES else None
