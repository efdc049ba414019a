"""A call with tensors that torch must see."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ...arrays.readers import library_of
from ...arrays.torch import AUTOGRAD, DISPATCHER
from ...calls.function import Function
from ..arguments import Layout
from ..form import Form, form_of
from . import autograd, operators
from .plans import tracked_plan
from .release import torch
from .shapes import abstract

_library: Any = library_of(torch.Tensor)


def call(function: Function, layout: Layout, leaves: Sequence[Any], who: object) -> Any:
    """`who` is the audience that the library's adapter has named."""
    form = form_of(function, layout, leaves, abstract)
    if who is AUTOGRAD:
        backward = autograd.backward_for(form, leaves)
        made = autograd.track(backward, form.run, leaves)
        function.call.learn_once(backward, partial(tracked_plan, backward, leaves))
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
