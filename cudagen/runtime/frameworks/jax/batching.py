"""The JAX primitive of a whole call that has `@batch`.

The primitive of a launch is packed for one set of shapes. This one keeps the call
instead, so that `vmap` can trace it again for all items at once, and XLA's partitioner
can trace it for one shard.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any

from .. import NAMESPACE
from ..arguments import Leaves
from ..specialization import Specialization
from . import JaxArray, jax, primitive, sharding
from .launches import launch, result_names
from .shards import Arrays, ShapedCall, on_automatic_shards, on_explicit_shards
from .targets import ArrayType


def bind(
    spec: Specialization, leaves_with: Callable[[Arrays], Leaves], *arrays: JaxArray
) -> Arrays:
    """Trace a call, and return the arrays of `result_names`."""
    if not (call := ShapedCall.of(spec, leaves_with, arrays)):
        return launch(spec, leaves_with(arrays))
    operands = sharding.conform(arrays)
    # Tracing here also makes a wrong call raise now, and not while lowering.
    traced = jax.make_jaxpr(lambda *each: call.launch(*each))(*operands)
    results = tuple((each.shape, each.dtype) for each in traced.out_avals)
    return tuple(_primitive().bind(*operands, call=call, results=results))


@cache
def _primitive() -> Any:
    made = import_module("jax.extend.core").Primitive(f"{NAMESPACE}_call")
    made.multiple_results = True
    made.def_impl(lambda *operands, call, results: call.launch(*operands))
    made.def_abstract_eval(
        lambda *types, call, results: primitive.result_types(types, results)
    )
    import_module("jax.interpreters.batching").fancy_primitive_batchers[made] = _mapped
    import_module("jax.interpreters.mlir").register_lowering(made, _lower)
    if jax.device_count() > 1:  # `custom_partitioning` needs to be told the devices.
        import_module("jax._src.dispatch").prim_requires_devices_during_lowering.add(
            made
        )
    return made


def _mapped(
    axis: Any,
    operands: Arrays,
    dims: Sequence[int | None],
    *,
    call: ShapedCall,
    results: Sequence[ArrayType],
) -> tuple[Arrays, Sequence[int | None]]:
    """Apply `vmap`: as one call if the items can be merged, and else as a loop."""
    spec, run = call.spec, partial(bind, call.spec, call.leaves_with)
    dim_of = dict(zip(spec.dtypes, dims, strict=True))
    mapped = [leaf for leaf, dim in dim_of.items() if dim is not None]
    if not mapped:
        return run(*operands), [None] * len(results)
    names, leaves = result_names(spec), call.leaves_with(operands)
    if not (merge := call.whole.merging(mapped, axis.size, names)):
        return primitive.each_item(lambda item: run(*item), axis, operands, dims)

    def stack(leaf: int, at: int) -> JaxArray:
        array, dim = leaves[leaf], dim_of[leaf]
        if dim is None:
            array, dim = jax.numpy.broadcast_to(array, (axis.size, *array.shape)), 0
        return jax.numpy.moveaxis(array, dim, at)

    joined = merge.joined(leaves, stack)
    arrays = [joined[leaf] for leaf in spec.dtypes]
    whole = ShapedCall.of(spec, call.leaves_with, arrays)
    assert whole
    merged = on_explicit_shards(whole, run, arrays, names, is_merged=True)
    parted = list(map(merge.parted, names, merged))
    return [primitive.as_mapped(axis, *each) for each in parted], [
        dim for _, dim in parted
    ]


def _lower(context: Any, *operands: object, call: ShapedCall, results: object) -> Any:
    """Lower the call's launches, and let XLA split them if it spans a mesh."""
    devices = context.module_context.axis_context
    spans_a_mesh = getattr(devices, "num_devices", 1) > 1 and devices.abstract_mesh
    run = on_automatic_shards(call, context) if spans_a_mesh else call.launch
    return import_module("jax.interpreters.mlir").lower_fun(run)(context, *operands)
