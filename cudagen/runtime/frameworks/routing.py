"""Decides whether a call that no plan accepted needs a framework."""

import sys
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from importlib import import_module
from typing import Any, NamedTuple, cast

from ..arrays.array import is_tracer
from ..arrays.readers import library_of
from ..dispatch.function import Function
from ..native import NativeBase
from .arguments import flatten, is_container


class _Route(NamedTuple):
    framework: str | None  # its folder
    # Given the leaves, it tells who must see the call; None if nobody does.
    audience: Callable[[Sequence[Any]], object]
    trees: tuple[None, ...] | None  # None if an argument has parts


def route(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Hand a call to the framework that must see it, or else to the slow path."""
    leaves: Any = (*args, *kwargs.values()) if kwargs else args
    framework, audience, trees = _route(*map(type, leaves))
    layout: Any = tuple(kwargs), trees
    if trees is None:
        layout, leaves = flatten(args, kwargs)
        framework, audience, _ = _route(*map(type, leaves))
    if framework and (who := audience(leaves)):
        return _entry(framework)(function, layout, leaves, who)
    if not framework and sys.modules.get("jax"):
        state = import_module(".jax.state", __package__)
        if state.claims(function, leaves):
            return _entry("jax")(function, layout, leaves, True)
    return function.slow_path(*args, **kwargs)


class _Routed(NativeBase):
    def __init__(self, function: Function) -> None:
        self._calls, self._call = function.plans.made, partial(route, function)


def routed(function: Function) -> Callable[..., Any]:
    """Return the function as users call it: its plans first, and then `route`."""
    if _Routed not in function.cache:
        function.cache[_Routed] = _Routed(function)
    return cast(_Routed, function.cache[_Routed])


@lru_cache(1024)
def _route(*kinds: type) -> _Route:
    trees = None if any(map(is_container, kinds)) else (None,) * len(kinds)
    libraries = list(filter(None, map(library_of, kinds)))
    of_jax = any(
        kind.__module__.partition(".")[0] in ("jax", "jaxlib") for kind in kinds
    )
    # Beside another library's arrays, JAX's are only read, through DLPack.
    if any(map(is_tracer, kinds)) or (of_jax and not libraries):
        return _Route("jax", bool, trees)
    for library in libraries:
        if library.audience:
            return _Route(library.name, library.audience, trees)
    return _Route(None, bool, trees)


@cache
def _entry(framework: str) -> Any:
    return import_module(f".{framework}.calling", __package__).call
