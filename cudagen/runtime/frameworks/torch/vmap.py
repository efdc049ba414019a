"""Makes a call under `torch.vmap`, in one launch if `@batch` allows that."""

from collections.abc import Callable, Sequence

from ..arguments import Leaves
from ..batches import batch_sizes
from ..specialization import Specialization
from .library import Tensor, torch
from .shapes import batched

Axes = Sequence[int | None]  # the mapped axis of each leaf
# Takes the leaves. Returns the arrays that the call allocated (`spec.made`), followed
# by the caller's floating-point arrays that it wrote.
Run = Callable[..., Sequence[Tensor]]
Mapped = tuple[tuple[Tensor, ...], tuple[int, ...]]  # results, and their mapped axes


def call_mapped(
    spec: Specialization, run: Run, leaves: Leaves, axes: Axes, count: int
) -> Mapped:
    """Make a call for each of `count` items."""
    # Merging the items into one call might copy an array. Only float arrays are copied
    # back after a write, so every written array must be one.
    may_merge = batch_sizes(spec) and spec.written == spec.written_floats
    merged = may_merge and _as_one_call(spec, run, leaves, axes, count)
    return merged or _item_by_item(spec, run, leaves, axes, count)


def _as_one_call(
    spec: Specialization, run: Run, leaves: Leaves, axes: Axes, count: int
) -> Mapped | None:
    shapes = [
        [n for index, n in enumerate(getattr(leaf, "shape", ())) if index != axis]
        for leaf, axis in zip(leaves, axes, strict=True)
    ]
    mapped = [leaf for leaf, axis in enumerate(axes) if axis is not None]
    names = spec.result_names
    if not (merge := batched(spec, leaves, shapes).merging(mapped, count, names)):
        return None

    def stack(leaf: int, at: int) -> Tensor:
        tensor, axis = leaves[leaf], axes[leaf]
        if axis is None:
            tensor, axis = tensor.expand(count, *tensor.shape), 0
        return tensor.movedim(axis, at)

    parted = list(map(merge.parted, names, run(*merge.joined(leaves, stack))))
    return tuple(result for result, _ in parted), tuple(axis for _, axis in parted)


def _item_by_item(
    spec: Specialization, run: Run, leaves: Leaves, axes: Axes, count: int
) -> Mapped:
    if not count:
        raise ValueError(f"{spec.display_name}: under vmap, the batch is empty")
    for leaf in spec.written:
        if leaf not in spec.written_floats and _is_shared(leaves[leaf], axes[leaf]):
            raise ValueError(
                f"{spec.display_name}: under vmap, all items would write"
                f" {spec.name_of(leaf)}; give that array a batch axis too"
            )
    results = []
    for index in range(count):
        item = [
            leaf if axis is None else leaf.select(axis, index)
            for leaf, axis in zip(leaves, axes, strict=True)
        ]
        results.append(run(*item))
    stacked = tuple(map(torch.stack, zip(*results, strict=True)))
    return stacked, (0,) * len(stacked)


def _is_shared(tensor: Tensor, axis: int | None) -> bool:
    """Return whether all items of a batch are the same memory."""
    return axis is None or (tensor.stride(axis) == 0 and tensor.shape[axis] > 1)
