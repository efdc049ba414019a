"""Lets torch.compile trace a call, and adds the guards that its graph needs.

Dynamo cannot follow a call into the C extension, so it traces `trace` instead:

1. `trace` flattens the arguments, and Dynamo records one node, `cudagen_call`.
2. Dynamo runs that node on fake tensors, which is when our guards are installed.
3. torch.compile's back end traces through the node, and finds the operator behind it.
   (The `eager` back end just runs it.)

The module's revision is an argument of the node, so Dynamo guards on it, and compiles
again after a reload. No disk cache goes stale: AOTAutograd's cache skips graphs with a
function from `allow_in_graph`, and Inductor's is keyed by operators and their
arguments.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from itertools import combinations
from typing import Any

from ...arrays.torch import DISPATCHER
from ...dispatch.lookup import function_of
from ...modules.build import Key
from ...modules.module import FIRST_REVISION, Module, registry
from ...types.signature import Args, Kwargs
from ..arguments import Leaves, Structure, flatten, unflatten
from ..routing import routed
from ..specialization import specialize
from .autocast import choice_for, with_casts
from .calls import call
from .library import Tensor, adapter, torch
from .mutation import share_storage
from .operators import launchers
from .shapes import abstract, concrete

_guards = import_module("torch._dynamo.guards")
_sources = import_module("torch._dynamo.source")
_this_thread = import_module("torch._dynamo.symbolic_convert").tls

_GUARDS_ON_NUMBERS = "CONSTANT_MATCH", "EQUALS_MATCH", "TYPE_MATCH"
_COMPILES_PER_RELOAD = 8  # torch's own limit on the compiles of one function
_reloads_seen: set[tuple[int, str, str]] = set()


def trace(name: str, key: Key | None, revision: str, args: Args, kwargs: Kwargs) -> Any:
    """Replace a call while Dynamo traces. `name` and `key` are `Operation.callee`."""
    # In torch 2.10, Dynamo cannot inspect the class of a DTensor that the graph made.
    structure, leaves = flatten(args, kwargs, (torch.Tensor,))
    return _call_in_graph(name, key, revision, structure, *leaves)


def cudagen_call(
    name: str, key: Key | None, revision: str, structure: Structure, *leaves: Any
) -> Any:
    """Make a call from within Dynamo's graph. A printed graph shows this name."""
    if _is_compiling():
        _allow_recompiles(registry[name] if key else launchers[name].module)
        _guard_signs_of_zeros(leaves)
    if key is None:
        args, kwargs = unflatten(structure, list(map(concrete, leaves)))
        return launchers[name](*args, **kwargs)

    function = function_of(registry[name], key)
    if not adapter.is_intercepted(leaves):
        args, kwargs = unflatten(structure, leaves)
        return routed(function)(*args, **kwargs)
    if _is_compiling():
        cast = with_casts(leaves, choice_for(function, structure, leaves).casts)
        written = specialize(function, structure, cast, abstract).written
        if len(written) > 1:
            _guard_storages([leaves[leaf] for leaf in written])
    # Bypass `route`, which would keep a call with no tensors away from torch.
    return call(function, structure, leaves, adapter.find_handler(leaves) or DISPATCHER)


_call_in_graph = torch.compiler.allow_in_graph(cudagen_call)


def _call_method(method: Callable[..., Any], *args: object) -> Any:
    return method(*args)


# Breaks the graph, and calls a variable's `get` or `set` outside it.
between_graphs = torch.compiler.disable(
    _call_method,
    reason=(
        "a cudagen variable is set and read by the host, between graphs. With "
        "fullgraph=True, do that outside the compiled function"
    ),
)

# The same for a plain launch. Dynamo would otherwise compile the slow path itself.
launch_between_graphs = torch.compiler.disable(
    _call_method,
    reason=(
        "a plain cudagen launch cannot be part of a graph. With fullgraph=True, "
        "call the kernel as a function, or through cudagen.torch_op"
    ),
)


def _is_compiling() -> bool:
    """Return whether this thread is within Dynamo, or a back end that Dynamo called."""
    return getattr(_this_thread, "current_tx", None) is not None


def _allow_recompiles(module: Module) -> None:
    """Raise torch's recompile limits once per reload, as stale graphs use them up."""
    # In recent releases of torch, each thread has its own settings.
    reload = threading.get_ident(), module.name, module.revision
    if module.revision != FIRST_REVISION and reload not in _reloads_seen:
        _reloads_seen.add(reload)
        torch._dynamo.config.recompile_limit += _COMPILES_PER_RELOAD
        torch._dynamo.config.accumulated_recompile_limit += _COMPILES_PER_RELOAD


def _guard_signs_of_zeros(leaves: Leaves) -> None:
    """Recompile if a zero changes its sign, which Dynamo's `==` would not notice.

    A zero among the leaves may have been computed from any input, so this guards every
    zero that the compiled function was given.
    """
    values = list(map(concrete, leaves))
    if not any(map(_has_zero, values)):
        return
    installed = _this_thread.current_tx.output.guards
    if not any(guard.create_fn is _require_same_zeros for guard in installed):
        _install_guard(_require_same_zeros)
    # Dynamo would replace a symbolic zero with sympy's, which has no sign. So write the
    # real value into the node, whose last arguments are the leaves.
    if node := torch._dynamo.utils.get_current_node():
        first = len(node.args) - len(leaves)
        for index, leaf in enumerate(leaves):
            if isinstance(leaf, torch.SymFloat) and not values[index]:
                node.update_arg(first + index, values[index])


def _has_zero(value: Any) -> bool:
    if type(value) in (tuple, list):
        are_numbers = all(isinstance(each, (int, float, complex)) for each in value)
        return are_numbers and any(map(_has_zero, value))
    if type(value) is complex:
        return value.real == 0 or value.imag == 0
    return type(value) is float and value == 0


def _guard_storages(written: Sequence[Tensor]) -> None:
    """Recompile if two written inputs, separate now, later share a storage."""
    inputs = [
        each
        for each in _this_thread.current_tx.output.tracked_fakes
        if any(share_storage(each.fake, tensor) for tensor in written)
    ]
    for a, b in combinations(inputs, 2):
        if not share_storage(a.fake, b.fake):
            _install_guard(partial(_require_two_storages, sources=(a.source, b.source)))


def _install_guard(create: Callable[..., None]) -> None:
    """Have Dynamo call `create` after compiling, when all its own guards are known."""
    _guards.install_guard(_sources.GlobalStateSource().make_guard(create))


def _require_same_zeros(builder: Any, _: object) -> None:
    # A guard's name is the expression that reads its value, such as `L['scale']`.
    expressions = {
        guard.name
        for guard in builder.check_fn_manager.output_graph.guards
        if guard.inner_create_fn().__name__ in _GUARDS_ON_NUMBERS
    }
    helpers = _guards._get_closure_vars()
    for expression in sorted(expressions):
        value = None
        with suppress(Exception):  # Not every expression can be evaluated again.
            value = eval(expression, dict(builder.scope), helpers)
        if _has_zero(value):
            _require(builder, f"repr({expression}) == {repr(value)!r}")


def _require_two_storages(builder: Any, _: object, sources: Sequence[Any]) -> None:
    a, b = (source.make_guard(_require_two_storages).name for source in sources)
    _require(builder, f"{a}.untyped_storage()._cdata != {b}.untyped_storage()._cdata")


def _require(builder: Any, condition: str) -> None:
    builder.add_python_lambda_leaf_guard_to_root([condition], [condition])
