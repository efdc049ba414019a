"""A launch as a primitive of JAX: its types, its effects, `vmap`, and its lowering."""

from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any

from .. import NAMESPACE
from . import sharding, targets
from .targets import PackedLaunch

jax: Any = import_module("jax")


def bind(launch: PackedLaunch, operands: Sequence[Any]) -> list[Any]:
    """Trace a launch, and return its results."""
    per_device = launch.is_ordered
    operands = sharding.conform(operands, per_device=per_device)
    results = _primitive().bind(*operands, launch=launch)
    return sharding.conform(results, operands, per_device)


@cache
def _primitive() -> Any:
    primitive = import_module("jax.extend.core").Primitive(f"{NAMESPACE}_launch")
    primitive.multiple_results = True
    primitive.def_impl(_run)
    primitive.def_effectful_abstract_eval(_types_and_effects)
    batching = import_module("jax.interpreters.batching")
    batching.fancy_primitive_batchers[primitive] = _launch_each_item
    import_module("jax.interpreters.mlir").register_lowering(primitive, _lower)
    return primitive


def _run(*operands: Any, launch: PackedLaunch) -> Any:
    """Compile a lone launch, as is needed under `jax.disable_jit`."""
    with jax.disable_jit(False):
        return jax.jit(partial(_primitive().bind, launch=launch))(*operands)


def _types_and_effects(*operands: Any, launch: PackedLaunch) -> tuple[Any, Any]:
    types = []
    for shape, dtype in launch.results:
        if operands:  # They all have one mesh, and vary along the same axes.
            whole = jax.sharding.PartitionSpec(*[None] * len(shape))
            placed = operands[0].sharding.update(spec=whole)
            fields = {"shape": shape, "dtype": dtype, "sharding": placed}
            types.append(operands[0].update(**fields, weak_type=False))
        else:
            types.append(jax.core.ShapedArray(shape, dtype))
    if not launch.has_effect:
        return types, frozenset()
    return types, {ordered_effect() if launch.is_ordered else unordered_effect()}


def _launch_each_item(
    axis: Any, operands: Sequence[Any], dims: Sequence[Any], *, launch: PackedLaunch
) -> tuple[Any, Any]:
    """Apply `vmap` as a loop. An effect repeats even if no operand is mapped."""
    mapped = {
        index: jax.numpy.moveaxis(operands[index], dim, 0)
        for index, dim in enumerate(dims)
        if dim is not None
    }
    if not (mapped or launch.has_effect):
        return bind(launch, operands), [None] * len(launch.results)

    def step(_: None, items: Sequence[Any]) -> tuple[None, list[Any]]:
        own = dict(zip(mapped, items, strict=True))
        return None, bind(launch, [own.get(i, x) for i, x in enumerate(operands)])

    stacks = sharding.conform(list(mapped.values()))
    _, results = jax.lax.scan(step, None, stacks, length=axis.size)
    if axis.explicit_mesh_axis and (mesh := sharding.explicit_mesh(results)):
        results = [
            sharding.reshard(x, mesh, [axis.explicit_mesh_axis]) for x in results
        ]
    return results, [0] * len(results)


def _lower(context: Any, *operands: Any, launch: PackedLaunch) -> Any:
    """Emit the custom call. An ordered one also takes and gives its effect's token."""
    if launch.has_effect:
        refuse_partitioning(repr(launch), context.module_context.axis_context)
    mlir = import_module("jax.interpreters.mlir")
    inner = context.replace(tokens_in=mlir.TokenSet(), tokens_out=None)
    if launch.is_ordered:
        effect = ordered_effect()
        (token,) = jax.make_jaxpr(jax.lax.create_token)().out_avals
        inner = inner.replace(avals_in=[*context.avals_in, token])
        operands = *operands, context.tokens_in.get(effect)
    results = list(mlir.lower_fun(partial(targets.call, launch))(inner, *operands))
    if launch.is_ordered:
        passed_on = mlir.TokenSet({effect: results.pop()})
        context.set_tokens_out(context.tokens_in.update_tokens(passed_on))
    return results


# MERGED: The effects by which JAX keeps the count and the order of launches.


@cache
def unordered_effect() -> Any:
    """Return the effect of an impure FFI call, which is only never dropped."""
    example = jax.ffi.ffi_call(NAMESPACE, (), has_side_effect=True)
    (effect,) = jax.make_jaxpr(example)().effects
    return effect


@cache
def ordered_effect() -> Any:
    """Return the effect of an ordered `io_callback`.

    JAX knows this effect by identity, and refuses it where the count of calls would
    change: in `checkpoint`, and in a `cond` or `while_loop` under `vmap`. With an
    effect of our own, a branch would also run for the items that did not take it.
    """
    io_callback = import_module("jax.experimental").io_callback
    example = partial(io_callback, print, None, ordered=True)
    (effect,) = jax.make_jaxpr(example)().effects
    _keep_in_loops(effect)
    return effect


def _keep_in_loops(effect: Any) -> None:
    """Stop JAX from moving calls with `effect` out of a `scan` that it differentiates.

    Up to 0.12.1 it runs all that depends on no loop variable once, before the loop,
    whatever its effects, and has no switch for that. Later releases lack the function.
    """
    if jax.__version_info__ >= (0, 12, 2):
        return
    loops: Any = import_module("jax._src.lax.control_flow.loops")
    hoist = loops._scan_known_hoisting  # noqa: SLF001

    def hoist_if_pure(body: Any, constants: Any, residuals: int, *rest: int) -> Any:
        if effect in body.effects:
            return body, constants, [False] * residuals, []
        return hoist(body, constants, residuals, *rest)

    loops._scan_known_hoisting = hoist_if_pure  # noqa: SLF001


def refuse_partitioning(display_name: str, devices: Any) -> None:
    """Raise if XLA would spread a launch with an effect over several devices.

    `devices` is the axis context of the lowering. XLA cannot partition such a call, and
    replicas of it would each use their own device's variables.
    """
    if hasattr(devices, "manual_axes"):  # within `shard_map`
        sizes = devices.mesh.shape.items()
        is_spread = any(n > 1 and axis not in devices.manual_axes for axis, n in sizes)
    else:
        is_spread = getattr(devices, "num_devices", 1) > 1
    if is_spread:
        raise NotImplementedError(
            f"{display_name} has an effect, as it has no outputs or uses a variable"
            " that a kernel may write, so XLA cannot spread its call over several"
            " devices. Call it within jax.shard_map over all axes of the mesh, or on"
            " one device"
        )
