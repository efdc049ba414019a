"""What Dynamo traces in the place of a call, which it could not follow into C.

It reads the module's revision on the way, and so compiles again after a reload. Its
disk cache keeps no graph that has a function from `allow_in_graph`; Inductor's is keyed
by the operators and their arguments.
"""

from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from ...arrays.readers import library_of
from ...arrays.torch import DISPATCHER
from ...dispatch.function import function_of
from ...modules.build import Key
from ...modules.module import registry
from ...types.signature import Args, Kwargs
from ..arguments import Layout, flatten, unflatten
from ..form import form_of
from ..routing import routed
from . import guards
from .calling import call
from .release import torch
from .shapes import abstract, concrete

_library: Any = library_of(torch.Tensor)

# What `torch_op` has made, by name. A graph can hold only the name.
plain_operators = WeakValueDictionary[str, Any]()


def trace(module: str, key: Key, revision: str, args: Args, kwargs: Kwargs) -> Any:
    layout, leaves = flatten(args, kwargs)
    return _call_in_graph(module, key, revision, layout, *leaves)


def trace_launch(name: str, revision: str, args: Args, kwargs: Kwargs) -> None:
    layout, leaves = flatten(args, kwargs)
    _launch_in_graph(name, revision, layout, *leaves)


def cudagen_call(
    module: str, key: Key, revision: str, layout: Layout, *leaves: Any
) -> Any:
    """Dynamo puts this into its graph. The back end runs it, or traces through it."""
    function = function_of(registry[module], key)
    # A router would overlook a call with no tensor.
    if not _library.is_intercepted(leaves):
        args, kwargs = unflatten(layout, leaves)
        return routed(function)(*args, **kwargs)
    if guards.is_compiling():
        guards.allow_for_reload(function.module)
        guards.guard_signs_of_zeros(leaves)
        written = form_of(function, layout, leaves, abstract).written
        if len(written) > 1:
            guards.guard_apart([leaves[leaf] for leaf in written])
    return call(function, layout, leaves, _library.audience(leaves) or DISPATCHER)


def cudagen_launch(name: str, revision: str, layout: Layout, *leaves: Any) -> None:
    """Dynamo puts this into its graph for an operator from `torch_op`."""
    operator = plain_operators[name]
    if guards.is_compiling():
        guards.allow_for_reload(operator.module)
        guards.guard_signs_of_zeros(leaves)
    args, kwargs = unflatten(layout, list(map(concrete, leaves)))
    operator(*args, **kwargs)


_call_in_graph = torch.compiler.allow_in_graph(cudagen_call)
_launch_in_graph = torch.compiler.allow_in_graph(cudagen_launch)


def _run(method: Callable[..., Any], *args: Any) -> Any:
    return method(*args)


between_graphs = torch.compiler.disable(
    _run,
    reason="a cudagen variable is set and read by the host, between graphs. With "
    "fullgraph=True, do that outside the compiled function",
)
