"""Gives the arrays of a call the types that JAX expects on a mesh of devices.

A kernel sees whole arrays, or whole shards within `jax.shard_map`. JAX derives the
communication of a backward pass from types, so these casts stand outside the call's
`custom_vjp`, where JAX differentiates them:

- Along an explicit axis, inputs are gathered. The transpose shards their gradients.
- Along a manual axis, all arrays vary if one does. The transpose sums the gradient of
  an input that the devices share.
- Along an automatic axis, types say nothing, and XLA gathers the inputs itself.
"""

from collections import Counter
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from ...schema.contracts import Operand, starred
from ..form import Form

jax: Any = import_module("jax")


def conform(
    arrays: Sequence[Any], like: Sequence[Any] = (), per_device: bool = False
) -> list[Any]:
    """Gather `arrays`, and make each vary wherever one of them or of `like` does.

    With `per_device` they vary along every manual axis, as the results of a kernel do
    when it uses the state of its own device.
    """
    mesh, axes = explicit_mesh([*arrays, *like]), varying_axes(*arrays, *like)
    if per_device:
        axes.update(jax.sharding.get_abstract_mesh().manual_axes)
    return [retype(array, mesh, axes) for array in arrays]


def varying_axes(*arrays: Any) -> set[Any]:
    """Return the manual axes along which the devices may hold different values."""
    axes = set()
    for kind in map(jax.typeof, arrays):
        manual = getattr(kind, "manual_axis_type", None)  # Earlier releases have `vma`.
        axes.update(kind.vma if manual is None else manual.varying)
    return axes


def retype(array: Any, mesh: Any, axes: set[Any]) -> Any:
    """Gather an array on `mesh`, if any, and make it vary along just `axes`."""
    # Only a backward kernel with an effect gives a shared input a gradient per device.
    if extra := tuple(sorted(varying_axes(array) - axes, key=str)):
        array = jax.lax.pmean(array, extra)
    if mesh:
        array = reshard(array, mesh, [None] * array.ndim)
    missing = tuple(sorted(axes - varying_axes(array), key=str))
    return jax.lax.pcast(array, missing, to="varying") if missing else array


def explicit_mesh(arrays: Sequence[Any]) -> Any:
    """Return the mesh of the arrays if it has an explicit axis, and else None."""
    meshes = (jax.typeof(array).sharding.mesh for array in arrays)
    return next((mesh for mesh in meshes if mesh.explicit_axes), None)


def reshard(array: Any, mesh: Any, spec: Sequence[Any]) -> Any:
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*spec))
    if jax.typeof(array).sharding == sharding:
        return array
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.reshard(array, sharding)


def shard_like_inputs(
    form: Form, leaves: Sequence[Any], outputs: Sequence[Any]
) -> Sequence[Any]:
    """Shard each axis of the outputs as the input axis of the same name is sharded.

    JAX's own operations do the same, and the carry of a loop must keep its type.
    """
    mesh, operands = explicit_mesh(outputs), form.member.operands
    if not mesh:
        return outputs
    sharded: dict[object, Any] = {}
    for name, argument in form.arguments.items():
        array = None if argument.leaf is None else leaves[argument.leaf]
        if isinstance(array, jax.Array):
            keys = _axis_keys(operands[name], array.shape)
            spec = jax.typeof(array).sharding.spec
            sharded = {k: a for k, a in zip(keys, spec, strict=False) if a} | sharded
    results = []
    for name, array in zip(form.outputs, outputs, strict=True):
        spec, used = [], set[Any]()
        for axes in map(sharded.get, _axis_keys(operands[name], array.shape)):
            names = set(axes if isinstance(axes, tuple) else [axes])
            spec.append(None if names & used else axes)  # An axis can be used once.
            used |= names
        results.append(reshard(array, mesh, spec))
    return results


def _axis_keys(operand: Operand, shape: Sequence[int]) -> list[object]:
    """Return a key for each axis that is equal for the same axis of another operand."""
    declared = operand.shape or ()
    starred_rank = len(shape) - len(declared) + 1
    seen, keys = Counter[str](), list[object]()
    names = [
        repr(a) for a in declared for _ in range(starred_rank if starred(a) else 1)
    ]
    for name, size in zip(names, shape, strict=False):
        keys.append((name, seen[name], size))
        seen[name] += 1
    return keys
