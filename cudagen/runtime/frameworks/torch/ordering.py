"""Keeps calls that use a module's variables in the order of the program.

torch chains the operators that are registered as effects, and neither merges nor drops
them. But an effect may not mutate a tensor. So a call that does stands between two
effects: the first makes a token, the call mutates it, and the second takes it.
"""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from .. import NAMESPACE
from .release import torch

TOKEN = "Tensor(token!) cudagen_token"  # in a schema, after the operands

_library = torch.library.Library(NAMESPACE, "FRAGMENT")


def register_effect(operator: Any) -> None:
    effects = import_module("torch._higher_order_ops.effects")
    effects._register_effectful_op(operator, effects._EffectType.ORDERED)


def define_effect(
    schema: str, run: Callable[..., Any], fake: Callable[..., Any]
) -> Any:
    """Define an operator that is an effect. Its name must be in `loading.HELPERS`."""
    name = _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    operator = getattr(getattr(torch.ops, NAMESPACE), name).default
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(operator, fake, lib=_library)
    register_effect(operator)
    return operator


def in_order(call: Callable[[Any], Any], operands: Sequence[Any]) -> Any:
    """Return `call(token)`, which must declare that it mutates the token."""
    devices = [each.device for each in operands if isinstance(each, torch.Tensor)]
    # A token on the host would keep the graph from being captured.
    host = torch.device("cpu")
    token = _begin(next((each for each in devices if each != host), host))
    result = call(token)
    _end(token)
    return result


def _new_token(device: Any) -> Any:
    return torch.empty(1, dtype=torch.uint8, device=device)


_begin = define_effect("begin_ordered(Device device) -> Tensor", _new_token, _new_token)
_end = define_effect("end_ordered(Tensor token) -> ()", lambda _: None, lambda _: None)
