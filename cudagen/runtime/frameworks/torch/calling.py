"""A call with tensors that torch must see."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from ...arrays.readers import library_of
from ...arrays.torch import AUTOGRAD, DISPATCHER
from ...dispatch.function import Function
from ...native.encoding import CallSpec, Step, call_plan, slot_specs
from ...native.slots import SAME, WHOLE, Slot
from ...types.base import NO, YES
from ..arguments import Layout
from ..form import Form, form_of
from ..gradients import Backward
from . import autograd, operators
from .autograd import apply_eagerly
from .release import torch
from .shapes import abstract

_library: Any = library_of(torch.Tensor)


def call(function: Function, layout: Layout, leaves: Sequence[Any], who: object) -> Any:
    """`who` is the audience that the library's adapter has named."""
    form = form_of(function, layout, leaves, abstract)
    if who is AUTOGRAD:
        backward = autograd.backward_for(form, leaves)
        made = autograd.track(backward, form.run, leaves)
        function.plans.learn_once(backward, partial(tracked_plan, backward, leaves))
    elif who is DISPATCHER:
        made = operators.dispatch(form, *leaves)
    else:
        made = autograd.transform(form, _runner(form), leaves)
    return form.result(leaves, made)


def _runner(form: Form) -> Any:
    """For a call that has come out below every transform."""

    def run(*leaves: Any) -> Any:
        if _library.is_intercepted(leaves):
            return operators.dispatch(form, *leaves)
        is_tensor = torch.is_tensor  # A wrapper may have hidden a ZeroTensor.
        return form.run(*(autograd.in_memory(v) if is_tensor(v) else v for v in leaves))

    return run


# MERGED: Lets the C extension take a tracked call straight to autograd.
# MERGED:
# MERGED: The plan has no launch. It recognises the form and the tracked tensors, and the node
# MERGED: that it makes then follows the plan of an untracked call.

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
    steps = [Step("expect", guard) for guard in guards]
    every, made = tuple(range(len(leaves))), len(leaves) + len(steps)
    steps.append(Step("call", partial(apply_eagerly, backward, form.run), every))
    if form.makes_one_output:
        steps.append(Step("call", itemgetter(0), (made,)))
    else:
        steps.append(Step("tuple", operands=every))
        steps.append(Step("call", form.result, (made + 1, made)))
    spec = CallSpec(
        inputs=slot_specs([slot for slot in inputs if slot]),
        keywords=keywords,
        steps=tuple(steps),
        first_effect=len(guards),
        result=len(leaves) + len(steps) - 1,
    )
    return call_plan(spec)


def _input(leaf: Any, keyword: str | None, is_tracked: bool) -> Slot | None:
    if isinstance(leaf, torch.Tensor):
        ranges = [("writable", NO if is_tracked else YES)]
        return Slot(_library.name, leaf, ranges=ranges, library=_library)
    if keyword == "dtype":
        return Slot(SAME, leaf)
    return Slot(WHOLE, leaf) if type(leaf) in _SETTLED_BY_TYPE else None
