"""The JAX primitive of a launch: its types, its effects, `vmap`, and its lowering."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any

from .. import NAMESPACE
from . import JaxArray, jax, sharding, targets
from .targets import ArrayType, PackedLaunch


def bind(launch: PackedLaunch, operands: Sequence[JaxArray]) -> list[JaxArray]:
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


def _run(*operands: JaxArray, launch: PackedLaunch) -> Any:
    """Compile and run one launch alone, as happens under `jax.disable_jit`."""
    with jax.disable_jit(False):
        return jax.jit(partial(_primitive().bind, launch=launch))(*operands)


def _types_and_effects(
    *operand_types: Any, launch: PackedLaunch
) -> tuple[list[object], frozenset[object]]:
    types = result_types(operand_types, launch.results)
    if not launch.has_effect:
        return types, frozenset()
    effect = _ordered_effect() if launch.is_ordered else _unordered_effect()
    return types, frozenset([effect])


def result_types(
    operand_types: Sequence[Any], results: Sequence[ArrayType]
) -> list[object]:
    """Return the results' types, with the mesh and varying axes of the operands."""
    if not operand_types:
        return [jax.core.ShapedArray(shape, dtype) for shape, dtype in results]
    first, types = operand_types[0], []
    for shape, dtype in results:
        placed = first.sharding.update(
            spec=jax.sharding.PartitionSpec(*[None] * len(shape))
        )
        types.append(
            first.update(shape=shape, dtype=dtype, sharding=placed, weak_type=False)
        )
    return types


def _launch_each_item(
    axis: Any,
    operands: Sequence[JaxArray],
    dims: Sequence[int | None],
    *,
    launch: PackedLaunch,
) -> tuple[list[JaxArray], Sequence[int | None]]:
    """Apply `vmap` as a loop. A launch with an effect loops even if unmapped."""
    if not launch.has_effect and all(dim is None for dim in dims):
        return bind(launch, operands), [None] * len(launch.results)
    return each_item(partial(bind, launch), axis, operands, dims)


def each_item(
    call: Callable[[Sequence[JaxArray]], Sequence[JaxArray]],
    axis: Any,
    operands: Sequence[JaxArray],
    dims: Sequence[int | None],
) -> tuple[list[JaxArray], Sequence[int | None]]:
    """Make a call for each item of a `vmap`, and return its results and their axes."""
    mapped = {
        index: jax.numpy.moveaxis(operands[index], dim, 0)
        for index, dim in enumerate(dims)
        if dim is not None
    }

    def step(_: None, items: Sequence[JaxArray]) -> tuple[None, list[JaxArray]]:
        item_at = dict(zip(mapped, items, strict=True))
        return None, list(call([item_at.get(i, x) for i, x in enumerate(operands)]))

    batches = sharding.conform(list(mapped.values()))
    _, results = jax.lax.scan(step, None, batches, length=axis.size)
    return [as_mapped(axis, result, 0) for result in results], [0] * len(results)


def as_mapped(axis: Any, result: JaxArray, dim: int) -> JaxArray:
    """Shard a result along its mapped axis, as `vmap` expects for sharded inputs."""
    if not (mesh := sharding.explicit_mesh([result])):
        return result
    return sharding.reshard(result, mesh, [*[None] * dim, axis.explicit_mesh_axis])


def _lower(context: Any, *operands: object, launch: PackedLaunch) -> list[object]:
    """Emit the custom call. An ordered one also takes and returns a token."""
    if launch.has_effect:
        _require_one_device(launch, context.module_context.axis_context)
    mlir = import_module("jax.interpreters.mlir")
    inner = context.replace(tokens_in=mlir.TokenSet(), tokens_out=None)
    if launch.is_ordered:
        effect = _ordered_effect()
        (token_type,) = jax.make_jaxpr(jax.lax.create_token)().out_avals
        inner = inner.replace(avals_in=[*context.avals_in, token_type])
        operands = *operands, context.tokens_in.get(effect)
    if launch.relay:
        inner = launch.relay.lend_number(inner)
    results = list(mlir.lower_fun(partial(targets.call, launch))(inner, *operands))
    if launch.is_ordered:
        next_token = mlir.TokenSet({effect: results.pop()})
        context.set_tokens_out(context.tokens_in.update_tokens(next_token))
    return results


def _require_one_device(launch: PackedLaunch, axis_context: Any) -> None:
    """Raise if XLA would have to spread a launch with an effect over several devices.

    XLA cannot partition such a call, and each replica would use its own variables.
    """
    if hasattr(axis_context, "manual_axes"):  # within `shard_map`
        sizes, manual = axis_context.mesh.shape, axis_context.manual_axes
        is_spread = any(size > 1 and axis not in manual for axis, size in sizes.items())
    else:
        is_spread = getattr(axis_context, "num_devices", 1) > 1
    if is_spread:
        cause = (
            "uses a variable that a kernel may write"
            if launch.is_ordered
            else "has no outputs"
        )
        raise NotImplementedError(
            f"{launch.display_name} {cause}, which is a side effect, so XLA cannot"
            " spread its call over several devices. Call it within jax.shard_map over"
            " all axes of the mesh, or on one device"
        )


@cache
def _unordered_effect() -> object:
    """Return the effect of an impure FFI call, which is kept but not ordered."""
    example = jax.ffi.ffi_call(NAMESPACE, (), has_side_effect=True)
    (effect,) = jax.make_jaxpr(example)().effects
    return effect


@cache
def _ordered_effect() -> object:
    """Return the effect of an ordered `io_callback`.

    We borrow this effect because JAX knows it by identity, and refuses it wherever the
    number of calls would change: in `checkpoint`, and in a `cond` or `while_loop` under
    `vmap`. With an effect of our own, a branch would also run for items that skip it.
    """
    io_callback = import_module("jax.experimental").io_callback
    example = partial(io_callback, print, None, ordered=True)
    (effect,) = jax.make_jaxpr(example)().effects
    _keep_in_loops(effect)
    return effect


def _keep_in_loops(effect: object) -> None:
    """Stop JAX from moving calls with `effect` out of a `scan` that it differentiates.

    Up to 0.12.1, JAX hoists whatever does not depend on a loop variable out of the
    loop, even if it has effects. There is no switch for that, so this patches the
    function.
    """
    if jax.__version_info__ >= (0, 12, 2):
        return
    loops: Any = import_module("jax._src.lax.control_flow.loops")
    hoist = loops._scan_known_hoisting  # noqa: SLF001

    def hoist_if_pure(body: Any, constants: object, residuals: int, *rest: int) -> Any:
        if effect in body.effects:
            return body, constants, [False] * residuals, []
        return hoist(body, constants, residuals, *rest)

    loops._scan_known_hoisting = hoist_if_pure  # noqa: SLF001
