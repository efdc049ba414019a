"""What Dynamo traces in the place of a call, which it could not follow into C."""

from importlib import import_module
from typing import Any

from ...arrays.readers import library_of
from ...arrays.torch import DISPATCHER
from ...calls.function import function_of
from ...launching.build import Args, Key, Kwargs
from ...launching.module import registry
from ..arguments import Layout, flatten, unflatten
from ..routing import router_of
from .calling import call

torch: Any = import_module("torch")
_library: Any = library_of(torch.Tensor)


def trace(module: str, key: Key, args: Args, kwargs: Kwargs) -> Any:
    layout, leaves = flatten(args, kwargs)
    return _in_graph(module, key, layout, *leaves)


def cudagen_call(module: str, key: Key, layout: Layout, *leaves: Any) -> Any:
    """Dynamo puts this into its graph. The back end runs it, or traces through it."""
    function = function_of(registry[module], key)
    # A router would overlook a call with no tensor.
    if _library.is_intercepted(leaves):
        return call(function, layout, leaves, _library.audience(leaves) or DISPATCHER)
    args, kwargs = unflatten(layout, leaves)
    return router_of(function)(*args, **kwargs)


_in_graph = torch.compiler.allow_in_graph(cudagen_call)
