"""Runs a call with `@batch` on each device's own shard of JAX's arrays.

- Along explicit mesh axes, the arrays' types tell how they are sharded. So the call is
  wrapped in `jax.shard_map` as it is traced.
- Along automatic axes, only XLA's partitioner knows. So it gets a rule, through
  `custom_partitioning`, and traces the shard's call as it compiles.

Either way, each mesh axis uses a split that matches how an input is already sharded. If
there is none, the arrays are gathered along that axis.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from math import prod
from typing import Any

from ... import native
from ...contracts.batches import Split
from ...dispatch.rehearsal import with_limits
from ..arguments import Leaves
from ..batches import Batched, batch_sizes
from ..specialization import Specialization
from . import JaxArray, jax, relay, sharding, targets
from .launches import abstract, launch, placed, result_names
from .sharding import AxisName, Mesh

Arrays = Sequence[JaxArray]
Cuts = list[tuple[Split, tuple[AxisName, ...]]]  # each split, and its mesh axes


@dataclass(frozen=True, eq=False)  # JAX hashes the parameters of a primitive.
class ShapedCall:
    """A call with `@batch`, and the shapes of its JAX arrays."""

    spec: Specialization
    leaves_with: Callable[[Arrays], Leaves]  # puts arrays among the static leaves
    types: Sequence[Any]  # a `jax.ShapeDtypeStruct` for each array

    @classmethod
    def of(
        cls,
        spec: Specialization,
        leaves_with: Callable[[Arrays], Leaves],
        arrays: Arrays,
    ) -> "ShapedCall | None":
        """Describe a call, or return None if it can be neither split nor merged."""
        # A passed output has a static shape, which would not follow the other arrays.
        if not batch_sizes(spec) or spec.passed_outputs or not arrays:
            return None
        return cls(
            spec, leaves_with, [jax.ShapeDtypeStruct(a.shape, a.dtype) for a in arrays]
        )

    def __repr__(self) -> str:
        return self.spec.display_name  # A jaxpr shows this.

    def launch(self, *arrays: JaxArray) -> Arrays:
        """Trace the call on arrays of any shapes."""
        return launch(self.spec, self.leaves_with(arrays))

    @cached_property
    def whole(self) -> Batched:
        leaves = list(map(abstract, self.leaves_with(self.types)))
        return Batched(self.spec, placed(self.spec, leaves), with_limits)

    @property
    def inputs(self) -> list[str]:
        """The operand of each array, or "" for one within a struct."""
        return [self.whole.names.get(leaf, "") for leaf in self.spec.dtypes]

    def splits(self, results: Sequence[str]) -> list[Split]:
        """Return the splits after which each of these results is a shard, or a sum."""
        return self.whole.splits(scratch=set(results) - set(self.spec.outputs))

    def cuts(self, mesh: Mesh, specs: Sequence[Any], results: Sequence[str]) -> Cuts:
        """Choose how to split the call. `specs` says how each array is sharded now."""
        cuts: Cuts = []
        for name, spec in zip(self.inputs, specs, strict=True):
            for split in self.splits(results):
                over = _mesh_axes(spec, split[name]) if name in split else ()
                is_free = all(split != s and set(over).isdisjoint(o) for s, o in cuts)
                if over and is_free and self._takes([*cuts, (split, over)], mesh):
                    cuts.append((split, over))
        return cuts

    def _takes(self, cuts: Cuts, mesh: Mesh) -> bool:
        counted = [
            (split, prod(mesh.shape[axis] for axis in over)) for split, over in cuts
        ]
        # XLA would pad uneven shards, and the padding would count in a sum.
        is_even = all(
            self.whole.shapes[name][axis] % count == 0
            for split, count in counted
            for name, axis in split.items()
        )
        return is_even and self.whole.takes_shards(counted)

    def specs(self, cuts: Cuts, names: Sequence[str]) -> tuple[Any, ...]:
        """Return the `PartitionSpec` of each of these operands."""
        specs = []
        for name in names:
            axes: list[object] = [None] * len(self.whole.shapes.get(name, ()))
            for split, over in cuts:
                if name in split:
                    axes[split[name]] = over
            specs.append(jax.sharding.PartitionSpec(*axes))
        return tuple(specs)


def _mesh_axes(spec: Any, axis: int) -> tuple[AxisName, ...]:
    over = spec[axis] if axis < len(spec) else None
    return over if isinstance(over, tuple) else (over,) if over else ()


def _summed(cuts: Cuts, names: Sequence[str], results: Arrays) -> tuple[JaxArray, ...]:
    """Sum each result over the mesh axes whose split does not cut it."""
    summed = []
    for name, result in zip(names, results, strict=True):
        over = tuple(axis for split, axes in cuts if name not in split for axis in axes)
        summed.append(jax.lax.psum(result, over) if over else result)
    return tuple(summed)


def on_explicit_shards(
    call: ShapedCall,
    run: Callable[..., Arrays],
    arrays: Arrays,
    names: Sequence[str],
    is_merged: bool = False,
) -> Arrays:
    """Call `run` on shards, or else on whole arrays. `names` names its results.

    `is_merged` says that `vmap` merged its items into this call, which therefore runs
    inside the original call's `custom_vjp`.
    """

    def local(*shards: JaxArray) -> Arrays:
        return _summed(cuts, names, run(*sharding.conform(shards)))

    mesh, cuts = sharding.explicit_mesh(arrays), Cuts()
    # JAX cannot differentiate one `shard_map` within another.
    if mesh and (is_merged or not mesh.manual_axes):
        cuts = call.cuts(mesh, list(map(sharding.partitions_of, arrays)), names)
    if not (mesh and cuts):
        return local(*arrays)
    specs = call.specs(cuts, call.inputs)
    shards = [
        sharding.reshard(a, mesh, spec) for a, spec in zip(arrays, specs, strict=True)
    ]
    # An outer `vmap` may yet map a merged call over any axis that does not cut it.
    cutting = {axis for _, over in cuts for axis in over}
    mapped = jax.shard_map(
        local,
        mesh=mesh,
        in_specs=specs,
        out_specs=call.specs(cuts, names),
        axis_names=cutting if is_merged else sharding.usable_explicit_axes(mesh),
    )
    with jax.sharding.use_abstract_mesh(mesh):
        return tuple(mapped(*shards))


def on_automatic_shards(call: ShapedCall, context: Any) -> Callable[..., Arrays]:
    """Wrap a call so that XLA's partitioner may split it. `context` is for lowering."""
    names = result_names(call.spec)
    # A rule can tie axes together only if they are equally long.
    shapes = call.whole.shapes
    splits = [
        s for s in call.splits(names) if len({shapes[n][a] for n, a in s.items()}) == 1
    ]
    if not splits:
        return call.launch
    own_relay = relay.Relay(context) if _may_call_back(call.spec) else None

    def partition(mesh: Mesh, operands: Sequence[Any], _: object) -> tuple[Any, ...]:
        cuts = call.cuts(mesh, [each.sharding.spec for each in operands], names)

        def local(*shards: JaxArray) -> Arrays:
            token = relay.current.set(own_relay)
            try:
                # The partitioner cannot lower the constraints of explicit axes.
                with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
                    return _summed(cuts, names, call.launch(*shards))
            finally:
                relay.current.reset(token)

        def shardings(of: Sequence[str]) -> tuple[Any, ...]:
            return tuple(
                jax.sharding.NamedSharding(mesh, s) for s in call.specs(cuts, of)
            )

        return mesh, local, shardings(names), shardings(call.inputs)

    rules = import_module("jax.experimental.custom_partitioning")

    def factors(index: int, name: str, rank: int) -> Any:
        """Name an array's axes. Those of one split get the same name in every array."""
        shared = {
            split[name]: f"split{i}" for i, split in enumerate(splits) if name in split
        }
        return rules.ArrayMapping(
            *(shared.get(a, f"own{index}_{a}") for a in range(rank))
        )

    ranks = [
        *(len(each.shape) for each in call.types),
        *(len(shapes[n]) for n in names),
    ]
    every = tuple(map(factors, range(len(ranks)), [*call.inputs, *names], ranks))
    rule = rules.SdyShardingRule(every[: len(call.types)], every[len(call.types) :])
    partitioned = rules.custom_partitioning(call.launch)
    partitioned.def_partition(partition, sharding_rule=rule)
    return partitioned  # type: ignore[no-any-return]


def _may_call_back(spec: Specialization) -> bool:
    """Return whether any launch of a call may need Python, and not the extension."""
    members = [part for each in spec.members for part in each.with_parts()]
    if targets.is_emulated() or any(member.mapped for member in members):
        return True
    return not (native.extension and targets.handler_name())
