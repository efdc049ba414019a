"""Makes a call on DTensors, as an ordinary call on each rank's own tensors.

1. For each axis of the mesh, choose a split that matches how an input is sharded. If
   there is none, or a shard would be refused, the arrays are gathered along that axis.
2. Have DTensor redistribute each input to match, and take its local tensor.
3. Call the function on those. Autograd records that, and DTensor's own steps around it.
4. Wrap each output: as a shard if it has the split's size, and else as a partial sum.
"""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any, TypeAlias

from ...arrays.array import contiguous_strides
from ...contracts.batches import Split
from ...schema.contracts import returned
from ..arguments import Leaves, constant, unflatten
from ..batches import Batched
from ..specialization import Specialization
from .library import Tensor, torch
from .mutation import contiguous_copy
from .shapes import batched, is_symbolic

_tensors: Any = import_module("torch.distributed.tensor")
DTensor, Shard = _tensors.DTensor, _tensors.Shard
_WHOLE, _SUM = _tensors.Replicate(), _tensors.Partial()
_MOST_REMEMBERED = 256
_KEEPS_GRAPH_OF_GRADIENTS = torch.__version__ >= (2, 13)  # in `to_local` and the like

Mesh: TypeAlias = Any
Splits = Sequence[Split | None]  # for each axis of the mesh; None where it gathers


def call_on_shards(
    spec: Specialization, leaves: Leaves, call: Callable[..., Any]
) -> Any:
    """Make a call whose tensors are DTensors. `call` takes the local arguments."""

    def run(*local: Any) -> Sequence[Tensor]:
        args, kwargs = unflatten(spec.structure, local)
        results = call(*args, **kwargs)
        return [results] if len(names) == 1 else results or ()

    names = [output.name for output in spec.member.outputs]
    return returned(run_on_shards(spec, leaves, run, names))


def run_on_shards(
    spec: Specialization,
    leaves: Leaves,
    run: Callable[..., Sequence[Tensor]],
    names: Sequence[str],
) -> tuple[Tensor, ...]:
    """Call `run` on the local leaves, and return its results, `names`, as DTensors."""
    mesh = _mesh_of(spec, leaves)
    scratch = tuple(name for name in names if name in spec.saved_scratch)
    whole, splits = _remembered_choice(spec, leaves, mesh, scratch)
    local = list(leaves)
    for leaf in spec.dtypes:
        if isinstance(leaves[leaf], DTensor):
            local[leaf] = _local(
                spec, leaf, leaves[leaf], whole.names.get(leaf), splits
            )
    # Autograd refuses a write to the view that `to_local` gives.
    writes_copies = _is_followed(leaves)
    for leaf in spec.written if writes_copies else ():
        local[leaf] = contiguous_copy(local[leaf])
    results = run(*local)

    for leaf in spec.written:
        tensor = leaves[leaf]
        if writes_copies:
            tensor.copy_(_wrapped(local[leaf], mesh, tensor.placements, tensor.shape))
        else:
            torch._C._increment_version([tensor])
    wrapped = []
    for name, result in zip(names, results, strict=True):
        if argument := spec.arguments.get(name):
            wrapped.append(leaves[argument.leaves.start])
        else:
            placements = _placements(name, splits, _SUM)
            wrapped.append(_wrapped(result, mesh, placements, whole.shapes[name]))
    return tuple(wrapped)


def _mesh_of(spec: Specialization, leaves: Leaves) -> Mesh:
    """Return the mesh of a call's tensors, or raise unless they share one."""
    first = next(leaf for leaf in spec.dtypes if isinstance(leaves[leaf], DTensor))
    mesh = leaves[first].device_mesh
    for leaf in spec.dtypes:
        tensor = leaves[leaf]
        if isinstance(tensor, DTensor):
            if tensor.device_mesh != mesh:
                names = f"{spec.name_of(first)} and {spec.name_of(leaf)}"
                problem = f"{names} are on different meshes; put them on one"
                raise ValueError(f"{spec.display_name}: {problem}")
        # As in torch's own operators, a tensor with no axes counts as replicated.
        elif tensor.ndim or tensor.requires_grad or leaf in spec.written:
            raise TypeError(
                f"{spec.display_name}: {spec.name_of(first)} is a DTensor, but"
                f" {spec.name_of(leaf)} is not; convert it with DTensor.from_local"
            )
    return mesh


def _remembered_choice(
    spec: Specialization, leaves: Leaves, mesh: Mesh, scratch: tuple[str, ...]
) -> tuple[Batched, Splits]:
    key = None
    if not is_symbolic(leaves):
        key = (
            mesh.shape,
            scratch,
            *(
                (
                    (leaf.shape, getattr(leaf, "placements", ()))
                    if index in spec.dtypes
                    else constant(leaf)
                )
                for index, leaf in enumerate(leaves)
            ),
        )
    choice: tuple[Batched, Splits] | None = spec.cache.get(key)
    if not choice:
        whole = batched(spec, leaves, [getattr(leaf, "shape", ()) for leaf in leaves])
        choice = whole, _choose(whole, leaves, mesh, whole.splits(scratch))
        if key and len(spec.cache) < _MOST_REMEMBERED:
            spec.cache[key] = choice
    return choice


def _choose(
    whole: Batched, leaves: Leaves, mesh: Mesh, possible: Sequence[Split]
) -> Splits:
    """Take step 1. Written tensors cannot be redistributed, so they decide, if any."""
    deciding = whole.spec.written or list(whole.names)
    chosen = list[Split | None]()
    for axis in range(mesh.ndim):
        placed = (
            (whole.names.get(leaf), leaves[leaf].placements[axis])
            for leaf in deciding
            if isinstance(leaves[leaf], DTensor)
        )
        matching = (
            split
            for name, placement in placed
            for split in possible
            if type(placement) is Shard and split.get(name or "") == placement.dim
        )
        chosen.append(next(matching, None))
        cuts = [
            (split, mesh.size(index)) for index, split in enumerate(chosen) if split
        ]
        if chosen[-1] and not whole.takes_shards(cuts):
            chosen[-1] = None
    return chosen


def _placements(name: str | None, splits: Splits, shared: object) -> tuple[object, ...]:
    """Return an array's placements. It has `shared` where a split does not cut it."""
    return tuple(
        (
            _WHOLE
            if split is None
            else Shard(split[name]) if name and name in split else shared
        )
        for split in splits
    )


def _local(
    spec: Specialization, leaf: int, tensor: Tensor, name: str | None, splits: Splits
) -> Tensor:
    """Take step 2. The gradient of an array that ranks share is a partial sum."""
    placements = _placements(name, splits, _WHOLE)
    if tensor.placements != placements:
        if leaf in spec.written:
            raise ValueError(
                f"{spec.display_name} writes {spec.name_of(leaf)}, which is placed as"
                f" {tensor.placements}, but this call can only write it as"
                f" {placements}; redistribute it first"
            )
        is_partial = any(each.is_partial() for each in tensor.placements)
        tensor = tensor.redistribute(placements=placements)
        # If the input was a partial sum, torch 2.10 mistakes one rank's part of its
        # gradient for the whole. A second `redistribute` moves nothing now, but its
        # backward adds up the parts first.
        if is_partial:
            tensor = tensor.redistribute(placements=placements)
    local = tensor.to_local(grad_placements=_placements(name, splits, _SUM))
    if (
        torch.is_grad_enabled()
        and local.requires_grad
        and not _KEEPS_GRAPH_OF_GRADIENTS
    ):
        local.register_hook(partial(_refuse_create_graph, spec.display_name))
    return local


def _refuse_create_graph(display_name: str, _: Tensor) -> None:
    if torch.is_grad_enabled():
        raise NotImplementedError(
            f"{display_name}: create_graph=True on DTensors needs torch 2.13 or later,"
            " as earlier releases may drop the second derivative. Upgrade torch"
        )


def _is_followed(leaves: Leaves) -> bool:
    """Return whether autograd or a dispatch mode must see a write to a DTensor."""
    is_tracked = torch.is_grad_enabled() and torch._C._any_requires_grad(*leaves)
    return bool(is_tracked or torch._C._len_torch_dispatch_stack())


def _wrapped(
    local: Tensor | None, mesh: Mesh, placements: object, shape: Sequence[int]
) -> Tensor:
    if local is None:
        return None
    whole = {"shape": torch.Size(shape), "stride": contiguous_strides(shape)}
    return DTensor.from_local(local, mesh, placements, run_check=False, **whole)
