"""Makes a call that torch must see, through the handler that its adapter named."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from ...arrays.torch import AUTOGRAD, DISPATCHER
from ...dispatch.function import Function
from ...native.encoding import call_plan, slot_specs
from ...native.slots import SAME, WHOLE, Slot
from ...native.specs import CallSpec, Step
from ...types.base import NO, YES
from ..arguments import Leaves, Structure
from ..gradients import Backward
from ..specialization import Specialization, specialize
from . import autograd, operators
from .library import Tensor, adapter, torch
from .shapes import abstract

# The type of such a leaf is all that its specialization depends on.
_SIMPLE_TYPES = int, float, bool, type(None)


def call(function: Function, structure: Structure, leaves: Leaves, handler: str) -> Any:
    """Make a call as an autograd node, as an operator, or under a transform."""
    spec = specialize(function, structure, leaves, abstract)
    if handler is AUTOGRAD:
        backward = autograd.backward_for(spec, leaves)
        made = autograd.track(backward, spec.run, leaves)
        function.plans.learn_once(backward, partial(tracked_plan, backward, leaves))
    elif handler is DISPATCHER:
        made = operators.dispatch_function(spec, leaves)
    else:
        made = autograd.transform(spec, _runner_below_transforms(spec), leaves)
    return spec.result(leaves, made)


def _runner_below_transforms(spec: Specialization) -> autograd.Run:
    """Return the function to run once torch.func has unwrapped the tensors."""

    def run(*leaves: Any) -> Sequence[Tensor]:
        if adapter.is_intercepted(leaves):
            return operators.dispatch_function(spec, leaves)
        # A wrapper may have hidden a ZeroTensor.
        return spec.run(*map(autograd.materialize, leaves))

    return run


def tracked_plan(backward: Backward, leaves: Leaves) -> Any:
    """Return a plan that takes such calls straight to autograd.

    The plan launches nothing. It checks the types of the leaves and which of them are
    tracked, and makes the autograd node. That node then replays the plan of an
    untracked call. Returns None if the call needs work that no plan does.
    """
    spec = backward.spec
    keywords, trees = spec.structure
    names = [None] * (len(leaves) - len(keywords)) + list(keywords)
    inputs = [
        _input(leaf, names[index], index in backward.wanted)
        for index, leaf in enumerate(leaves)
    ]
    # A saved input must be copied if a write overlaps it, and only Python checks that.
    saved_inputs = (set(backward.saved_arrays) & spec.dtypes.keys()) - set(spec.written)
    may_copy = spec.written_floats or (spec.written and saved_inputs)
    if any(trees) or may_copy or not all(inputs):
        return None

    # Steps name values by index: first the leaves, and then the result of each step.
    guards = [*adapter.unwatched(), (torch._C._are_functorch_transforms_active, False)]
    steps = [Step("expect", guard) for guard in guards]
    every, made = tuple(range(len(leaves))), len(leaves) + len(steps)
    make_node = partial(autograd.apply_eagerly, backward, spec.run)
    steps.append(Step("call", make_node, every))
    if spec.makes_one_output:
        steps.append(Step("call", itemgetter(0), (made,)))
    else:
        steps.append(Step("tuple", operands=every))
        steps.append(Step("call", spec.result, (made + 1, made)))
    return call_plan(
        CallSpec(
            inputs=slot_specs([slot for slot in inputs if slot]),
            keywords=keywords,
            steps=tuple(steps),
            first_effect=len(guards),
            result=len(leaves) + len(steps) - 1,
        )
    )


def _input(leaf: Any, keyword: str | None, is_tracked: bool) -> Slot | None:
    """Return how a plan checks a leaf, or None if it cannot."""
    if isinstance(leaf, torch.Tensor):
        ranges = [("writable", NO if is_tracked else YES)]
        return Slot(adapter.name, leaf, ranges=ranges, library=adapter)
    if keyword == "dtype":
        return Slot(SAME, leaf)
    return Slot(WHOLE, leaf) if type(leaf) in _SIMPLE_TYPES else None
