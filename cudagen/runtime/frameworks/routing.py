"""Decides whether torch or JAX must see a call.

How a call reaches a framework:

1. The function's plans try the call first. A plan refuses JAX's tracers, tensors that
   autograd tracks, and any tensor while torch is tracing, so such calls arrive at
   `route`. (Dynamo cannot trace a plan, so under torch.compile a call goes straight to
   `torch/dynamo.py`.)
2. `route` flattens the arguments, and finds the framework from the types of the leaves.
3. JAX takes every call on its arrays. torch takes a call only if its adapter names a
   handler for it: autograd, autocast, torch's dispatcher or a torch.func transform.
4. A call with no arrays has no types to go by. JAX still takes it if JAX is tracing, or
   if the call must wait its turn behind calls that JAX has queued.
5. The framework's `calls.call` makes the call. If none took it, the slow path does.
"""

import sys
from collections.abc import Callable
from functools import cache, lru_cache, partial
from importlib import import_module
from typing import Any, NamedTuple, cast

from ..arrays.array import is_tracer
from ..arrays.readers import library_of
from ..dispatch.function import Function
from ..native import NativeBase
from .arguments import Leaves, flatten, is_container


class _Route(NamedTuple):
    """What the types of a call's values say about where it goes."""

    framework: str | None  # "torch" or "jax"
    handler_for: Callable[[Leaves], str | None] | None  # torch's; see step 3
    flat_trees: tuple[None, ...] | None  # the trees, if every value is a leaf


def route(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Hand a call to the framework that must see it, or else to the slow path."""
    leaves: Leaves = (*args, *kwargs.values()) if kwargs else args
    framework, handler_for, flat_trees = _route_for(*map(type, leaves))
    if flat_trees is None:
        structure, leaves = flatten(args, kwargs)
        framework, handler_for, _ = _route_for(*map(type, leaves))
    else:
        structure = tuple(kwargs), flat_trees

    if framework and handler_for:
        if handler := handler_for(leaves):
            return _entry_point(framework)(function, structure, leaves, handler)
    elif framework == "jax" or _jax_claims(function, leaves):
        return _entry_point("jax")(function, structure, leaves)
    return function.slow_path(*args, **kwargs)


def routed(function: Function) -> Callable[..., Any]:
    """Return a function as users call it: its plans first, and then `route`."""
    if _Routed not in function.cache:
        function.cache[_Routed] = _Routed(function)
    return cast(_Routed, function.cache[_Routed])


class _Routed(NativeBase):
    def __init__(self, function: Function) -> None:
        self._calls, self._call = function.plans.made, partial(route, function)


@lru_cache(1024)
def _route_for(*kinds: type) -> _Route:
    flat_trees = None if any(map(is_container, kinds)) else (None,) * len(kinds)
    libraries = list(filter(None, map(library_of, kinds)))
    has_jax_array = any(
        kind.__module__.partition(".")[0] in ("jax", "jaxlib") for kind in kinds
    )
    # A JAX array among another library's arrays is only read, through DLPack.
    if any(map(is_tracer, kinds)) or (has_jax_array and not libraries):
        return _Route("jax", None, flat_trees)
    for library in libraries:
        if library.handler_for:
            return _Route(library.name, library.handler_for, flat_trees)
    return _Route(None, None, flat_trees)


@cache
def _entry_point(framework: str) -> Any:
    return import_module(f".{framework}.calls", __package__).call


def _jax_claims(function: Function, leaves: Leaves) -> bool:
    if not sys.modules.get("jax"):
        return False
    return bool(import_module(".jax.state", __package__).claims(function, leaves))
