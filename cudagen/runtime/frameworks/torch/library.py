"""Imports torch, and registers operators and their effects with `torch.library`."""

import re
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, TypeAlias, cast

from ...arrays.readers import library_of
from ...arrays.torch import Adapter
from .. import NAMESPACE

OLDEST = 2, 8


def require_supported(version: str) -> None:
    """Raise ImportError if this release of torch is older than cudagen supports."""
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        raise ImportError(
            f"cudagen needs torch {OLDEST[0]}.{OLDEST[1]} or later for gradients, "
            f"torch.compile and torch_op, but this is torch {version}; upgrade torch"
        )


torch: Any = import_module("torch")
require_supported(torch.__version__)

# torch is optional, so the type checker cannot see its types. These aliases only
# document what is meant.
Tensor: TypeAlias = Any
Operator: TypeAlias = Any

adapter = cast(Adapter, library_of(torch.Tensor))
_library = torch.library.Library(NAMESPACE, "FRAGMENT")


def define_operator(
    schema: str,
    run: Callable[..., object],
    fake: Callable[..., object],
    *,
    autograd: Callable[..., object] | None = None,
    is_effect: bool = False,
) -> Operator:
    """Define an operator in cudagen's namespace.

    A new process can load an exported graph only if it can define the graph's operators
    from their names. So list a helper operator in `hooks._HELPER_OPERATORS` too.

    Args:
        schema: Its name and signature, in torch's notation.
        run: Runs it on real tensors.
        fake: Returns what `run` would, for tensors that have no memory.
        autograd: Runs first. It takes the operator and then its arguments.
        is_effect: Whether a compiler must keep every call, and keep them in order.
    """
    name = _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    operator = getattr(getattr(torch.ops, NAMESPACE), name).default
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(operator, fake, lib=_library)
    if autograd:
        _library.impl(name, partial(autograd, operator), "Autograd")
    if is_effect:
        register_effect(operator)
    return operator


def register_effect(operator: Operator) -> None:
    """Tell torch's compilers never to merge, drop or reorder an operator's calls."""
    effects = import_module("torch._higher_order_ops.effects")
    effects._register_effectful_op(operator, effects._EffectType.ORDERED)


# The last parameter of an operator that is called through `in_order`.
TOKEN = "Tensor(token!) cudagen_token"


def in_order(operator: Operator, *args: Any) -> Any:
    """Call an operator that mutates tensors, in order with the graph's effects.

    An effect is an operator that torch never drops or reorders, but it may not mutate a
    tensor. So the call stands between two effects: the first makes a token, the
    operator claims to mutate the token, and the second reads it.
    """
    # A token on the host would keep a CUDA graph from capturing the call.
    host = torch.device("cpu")
    devices = (each.device for each in args if isinstance(each, torch.Tensor))
    token = _begin(next((device for device in devices if device != host), host))
    result = operator(*args, token)
    _end(token)
    return result


def _new_token(device: object) -> Tensor:
    return torch.empty(1, dtype=torch.uint8, device=device)


def do_nothing(*args: object) -> None:
    """Serve as the fake of an operator that returns nothing."""


_begin = define_operator(
    "begin_ordered(Device device) -> Tensor", _new_token, _new_token, is_effect=True
)
_end = define_operator(
    "end_ordered(Tensor token) -> ()", do_nothing, do_nothing, is_effect=True
)
