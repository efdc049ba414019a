"""Gives the arrays of a call the types that JAX expects on a mesh of devices.

A kernel sees whole arrays, or whole shards within `jax.shard_map`. JAX derives the
communication of a backward pass from types, so these casts stand outside the call's
`custom_vjp`, where JAX differentiates them:

- Along an explicit axis, inputs are gathered. The backward pass shards their gradients.
- Along a manual axis, an array *varies* if devices may hold different values of it. If
  one array varies, all are cast to vary. The backward pass then sums the gradient of an
  input that the devices share.
- Along an automatic axis, types say nothing, and XLA gathers the inputs itself.

For a call with `@batch`, `shards.py` avoids that gathering.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from importlib import import_module
from typing import Any, TypeAlias

from ...schema.contracts import Operand, starred
from ..arguments import Leaves
from ..specialization import Specialization
from . import JaxArray, jax

Mesh: TypeAlias = Any
AxisName = Hashable


def conform(
    arrays: Sequence[JaxArray], like: Sequence[JaxArray] = (), per_device: bool = False
) -> list[JaxArray]:
    """Gather `arrays`, and make them all vary along the same axes.

    Those are the axes along which any of `arrays` or `like` varies. With `per_device`
    they are all the manual axes, as for a kernel that uses its own device's state.
    """
    arrays = list(map(_settled, arrays))
    mesh, axes = explicit_mesh([*arrays, *like]), varying_axes(*arrays, *like)
    if per_device:
        axes.update(jax.sharding.get_abstract_mesh().manual_axes)
    return [retype(array, mesh, axes) for array in arrays]


def _settled(array: JaxArray) -> JaxArray:
    """Add up an array that is a partial sum along manual axes."""
    manual = getattr(jax.typeof(array), "manual_axis_type", None)
    if unreduced := tuple(sorted(getattr(manual, "unreduced", ()), key=str)):
        array = jax.lax.psum(array, unreduced)
    # The gradient of a `reduced` array is a partial sum, which this cast then makes.
    if reduced := tuple(sorted(getattr(manual, "reduced", ()), key=str)):
        array = jax.lax.pcast(array, reduced, to="varying")
    return array


def varying_axes(*arrays: JaxArray) -> set[AxisName]:
    """Return the manual axes along which the devices may hold different values."""
    axes = set()
    for aval in map(jax.typeof, arrays):
        manual = getattr(aval, "manual_axis_type", None)  # Earlier releases have `vma`.
        axes.update(aval.vma if manual is None else manual.varying)
    return axes


def retype(array: JaxArray, mesh: Mesh | None, axes: set[AxisName]) -> JaxArray:
    """Gather an array on `mesh`, if given, and make it vary along exactly `axes`."""
    # An array has extra varying axes in only one case: a backward kernel with an effect
    # may give a shared input a different gradient on each device.
    if extra := tuple(sorted(varying_axes(array) - axes, key=str)):
        array = jax.lax.pmean(array, extra)
    if mesh:
        array = reshard(array, mesh, [None] * array.ndim)
    missing = tuple(sorted(axes - varying_axes(array), key=str))
    return jax.lax.pcast(array, missing, to="varying") if missing else array


def explicit_mesh(arrays: Sequence[JaxArray]) -> Mesh | None:
    """Return the mesh of the arrays if it has an explicit axis, and else None."""
    meshes = (jax.typeof(array).sharding.mesh for array in arrays)
    return next((mesh for mesh in meshes if mesh.explicit_axes), None)


def partitions_of(array: JaxArray) -> Sequence[AxisName]:
    """Return the explicit mesh axes that shard each axis of an array."""
    spec = jax.typeof(array).sharding.spec
    # In releases that have `partitions`, a partial sum's spec cannot be iterated.
    return tuple(getattr(spec, "partitions", spec))


def usable_explicit_axes(mesh: Mesh) -> set[AxisName]:
    """Return the explicit axes, without those that an enclosing `vmap` maps over."""
    axes = import_module("jax._src.core").get_axis_env()
    return set(mesh.explicit_axes) - set(getattr(axes, "explicit_mesh_axis_names", ()))


def reshard(array: JaxArray, mesh: Mesh, axes: Sequence[AxisName]) -> JaxArray:
    """Shard each axis of an array over the mesh axis in `axes`, or over none."""
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes))
    if jax.typeof(array).sharding == sharding:
        return array
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.reshard(array, sharding)


def shard_like_inputs(
    spec: Specialization, leaves: Leaves, outputs: Sequence[JaxArray]
) -> Sequence[JaxArray]:
    """Shard each axis of the outputs like the input axis that has the same name.

    JAX's own operations do so too, and the carry of a loop must keep its type.
    """
    mesh = explicit_mesh(outputs)
    if not mesh:
        return outputs
    sharded_over = _sharded_input_axes(spec, leaves)
    results = []
    for name, array in zip(spec.outputs, outputs, strict=True):
        partition, used = [], set[AxisName]()
        for key in _axis_keys(spec.member.operands[name], array.shape):
            over = sharded_over.get(key)
            mesh_axes = set(over if isinstance(over, tuple) else [over])
            # A mesh axis can shard only one axis of an array.
            partition.append(None if mesh_axes & used else over)
            used |= mesh_axes
        results.append(reshard(array, mesh, partition))
    return results


def _sharded_input_axes(spec: Specialization, leaves: Leaves) -> dict[object, AxisName]:
    """Return the mesh axes that shard each axis of the inputs. The first input wins."""
    sharded_over: dict[object, AxisName] = {}
    for name, argument in spec.arguments.items():
        array = None if argument.leaf is None else leaves[argument.leaf]
        if array is not None and isinstance(array, jax.Array):
            keys = _axis_keys(spec.member.operands[name], array.shape)
            for key, over in zip(keys, partitions_of(array), strict=False):
                if over:
                    sharded_over.setdefault(key, over)
    return sharded_over


def _axis_keys(operand: Operand, shape: Sequence[int]) -> list[object]:
    """Return a key for each axis, which the same axis of another operand shares.

    A key holds three things: the axis as the contract writes it, a count, and the size.
    The count tells apart the axes of a `*batch` or of `x[n, n]`.
    """
    declared = operand.shape or ()
    starred_rank = len(shape) - len(declared) + 1
    names = []
    for axis in declared:
        names += [repr(axis)] * (starred_rank if starred(axis) else 1)
    seen, keys = Counter[str](), list[object]()
    for name, size in zip(names, shape, strict=False):
        keys.append((name, seen[name], size))
        seen[name] += 1
    return keys
