"""What Dynamo must check, beyond its own guards, to reuse a graph with a call."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from itertools import combinations
from typing import Any

from ...modules.module import FIRST_REVISION, Module
from .aliasing import are_views_of_one
from .release import torch
from .shapes import concrete

_guards = import_module("torch._dynamo.guards")
_sources = import_module("torch._dynamo.source")
_translators = import_module("torch._dynamo.symbolic_convert").tls

_GUARDS_OF_NUMBERS = "CONSTANT_MATCH", "EQUALS_MATCH", "TYPE_MATCH"
_COMPILES_PER_RELOAD = 8  # as many as torch allows a new function
_allowed: set[tuple[int, str, str]] = set()


def is_compiling() -> bool:
    """Return whether this thread is within Dynamo, or a back end that it has called."""
    return getattr(_translators, "current_tx", None) is not None


def allow_for_reload(module: Module) -> None:
    """Raise torch's limits on compiling, which the graphs of old code count against."""
    # In recent releases of torch, each thread has settings of its own.
    key = threading.get_ident(), module.name, module.revision
    if module.revision != FIRST_REVISION and key not in _allowed:
        _allowed.add(key)
        torch._dynamo.config.recompile_limit += _COMPILES_PER_RELOAD
        torch._dynamo.config.accumulated_recompile_limit += _COMPILES_PER_RELOAD


def guard_signs_of_zeros(leaves: Sequence[Any]) -> None:
    """Tell -0.0 from 0.0, which Dynamo compares with `==`.

    `leaves` are the last arguments of the node that is being traced. A zero among them
    may have been computed, so every zero that the function was given is guarded.
    """
    values = list(map(concrete, leaves))
    if not any(map(_has_zero, values)):
        return
    installed = _translators.current_tx.output.guards
    if not any(guard.create_fn is _same_zeros for guard in installed):
        _install(_same_zeros)
    # Dynamo would put sympy's zero, which has no sign, in the place of a symbol.
    if node := torch._dynamo.utils.get_current_node():
        for index, leaf in enumerate(leaves, -len(leaves)):
            if isinstance(leaf, torch.SymFloat) and not values[index]:
                node.update_arg(len(node.args) + index, values[index])


def guard_apart(written: Sequence[Any]) -> None:
    """Compile again if inputs that one call writes come to share a storage."""
    inputs = [
        each
        for each in _translators.current_tx.output.tracked_fakes
        if any(are_views_of_one(each.fake, tensor) for tensor in written)
    ]
    for a, b in combinations(inputs, 2):
        if not are_views_of_one(a.fake, b.fake):
            _install(partial(_other_storages, sources=(a.source, b.source)))


def _install(create: Any) -> None:
    _guards.install_guard(_sources.GlobalStateSource().make_guard(create))


def _has_zero(value: Any) -> bool:
    if type(value) in (tuple, list):
        are_numbers = all(isinstance(each, (int, float, complex)) for each in value)
        return are_numbers and any(map(_has_zero, value))
    if type(value) is complex:
        return not (value.real and value.imag)
    return type(value) is float and not value


# Dynamo calls these two once the graph is compiled, when all its own guards are known.


def _same_zeros(builder: Any, _: Any) -> None:
    guards = builder.check_fn_manager.output_graph.guards
    kinds = ((guard.name, guard.inner_create_fn().__name__) for guard in guards)
    names = {name for name, kind in kinds if kind in _GUARDS_OF_NUMBERS}
    helpers = _guards._get_closure_vars()
    for name in sorted(names):
        value = None
        with suppress(Exception):  # Not every source can be read again.
            value = eval(name, dict(builder.scope), helpers)
        if _has_zero(value):
            _require(builder, f"repr({name}) == {repr(value)!r}")


def _other_storages(builder: Any, _: Any, sources: Sequence[Any]) -> None:
    names = (each.make_guard(_other_storages).name for each in sources)
    _require(builder, " != ".join(f"{name}.untyped_storage()._cdata" for name in names))


def _require(builder: Any, condition: str) -> None:
    builder.add_python_lambda_leaf_guard_to_root([condition], [condition])
