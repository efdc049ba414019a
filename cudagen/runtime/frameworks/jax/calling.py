"""Makes a call with JAX's arrays. Every other argument is static."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib import import_module
from typing import Any

from ...arrays.array import is_tracer
from ...arrays.readers import is_array
from ...calls.function import Function, function_of
from ...description.parameters import returned
from ..arguments import Layout, constant, unflatten
from ..form import form_of
from . import sharding, state
from .differentiation import differentiable
from .launches import abstract
from .refusals import explaining, refuse_kinds, refuse_writes
from .versions import require_supported

jax: Any = import_module("jax")


def call(function: Function, layout: Layout, leaves: Sequence[Any], _: object) -> Any:
    arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
    others = [leaf for leaf in leaves if not isinstance(leaf, jax.Array)]
    if any(map(is_array, others)):
        is_on_gpu = any(hasattr(leaf, "__cuda_array_interface__") for leaf in others)
        if is_on_gpu and not any(is_tracer(type(leaf)) for leaf in arrays):
            args, kwargs = unflatten(layout, leaves)
            return function.call.in_python(*args, **kwargs)
        refuse_kinds(function, layout, leaves)
    # A reload may have cleared JAX's caches before the kernel forgot its old function.
    function = function_of(function.module, function.key)
    statics = tuple(map(_static, leaves))
    # Equal values may differ, as 1, True and 1.0 do, and 0.0 and -0.0.
    return _jitted(function, layout, statics, repr(statics))(*arrays)


def _static(leaf: Any) -> Any:
    if isinstance(leaf, jax.Array):
        return ...
    return leaf if isinstance(leaf, jax.ShapeDtypeStruct) else constant(leaf)


@lru_cache(1024)
def _jitted(
    function: Function, layout: Layout, statics: Sequence[Any], _: str
) -> Callable[..., Any]:
    def leaves_with(arrays: Sequence[Any]) -> list[Any]:
        remaining = iter(arrays)
        return [next(remaining) if each is ... else each for each in statics]

    def traced(*arrays: Any) -> Any:
        leaves = leaves_with(arrays)
        with explaining(layout, leaves):
            refuse_kinds(function, layout, leaves)
            form = form_of(function, layout, leaves, abstract)
        refuse_writes(form, leaves)
        whole = sharding.conform(arrays, per_device=form.is_ordered)
        outputs = differentiable(form, leaves_with)(*whole)[: len(form.outputs)]
        return returned(tuple(sharding.shard_like_inputs(form, leaves, outputs)))

    require_supported(function.title)
    state.follow(function.module)
    traced.__name__ = function.key[1]
    return jax.jit(traced)  # type: ignore[no-any-return]
