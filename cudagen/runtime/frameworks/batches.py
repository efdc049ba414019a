"""Decides whether a call with `@batch` may be split into shards, or merged under vmap.

Only the dtypes and the unsharded shapes decide that, so every process makes the same
choice. An *item* is one of the calls that vmap stands for.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

from ..arrays.array import Array
from ..contracts.batches import Shapes, Split, axes_of, splits_of
from ..dispatch.rehearsal import Chooser, Rehearsal, rehearse
from .arguments import Leaves
from .gradients import Saved, whole_backward
from .specialization import Specialization

_REFUSALS = TypeError, ValueError, OverflowError


def batch_sizes(spec: Specialization) -> Sequence[str]:
    """Return the sizes that `@batch` names in every member that a call may run."""
    if spec.is_ordered:  # Its items share the module's variables.
        return ()
    first, *others = (member.contract.batch for member in spec.members)
    named = [size for size in first if all(size in each for each in others)]
    if not named:
        return ()
    # A shard would compute a default such as `1 / float(rows)` from its own rows.
    behind_defaults = {
        name
        for member in spec.members
        for operand in member.inputs
        if operand.name not in spec.arguments
        for name in member.names_behind(operand.default)
    }
    return [size for size in named if size not in behind_defaults]


class Batched:
    """One call, in which each array is an abstract `Array`.

    Attributes:
        names: The operand's name for each leaf that is an array. An array inside a
            struct has no entry, and is shared by all items.
    """

    def __init__(self, spec: Specialization, leaves: Leaves, choose: Chooser) -> None:
        self.spec, self._leaves, self._choose = spec, leaves, choose
        self.names = {
            argument.leaf: name
            for name, argument in spec.arguments.items()
            if argument.leaf is not None and argument.leaf in spec.dtypes
        }
        self._written = [self.names.get(leaf, "") for leaf in spec.written]

    @cached_property
    def _rehearsal(self) -> Rehearsal:
        return self._rehearse(self.spec, self._leaves)

    @cached_property
    def shapes(self) -> Shapes:
        """The shape of each operand. It raises if the call is wrong."""
        rehearsal = self._rehearsal
        shapes = {name: self._leaves[leaf].shape for leaf, name in self.names.items()}
        shapes |= {name: array.shape for name, array in rehearsal.arrays.items()}
        for name in self.spec.absent:
            shapes[name] = rehearsal.sizes.shape_of(self.spec.member.operands[name])
        return shapes

    def splits(self, scratch: Iterable[str] = ()) -> list[Split]:
        """Return the ways in which devices could share the call.

        `scratch` names the scratch arrays that must be reassembled from their shards.
        """
        contract = self.spec.member.contract._replace(batch=batch_sizes(self.spec))
        # A split must cut each of these arrays. Parts cannot share an array that they
        # write, and summing an output that starts as a copy would repeat its source.
        own = [*self._written, *contract.copies, *self._bools, *scratch]
        found = splits_of(contract, self.shapes)
        return [split for split in found if all(name in split for name in own)]

    @cached_property
    def _bools(self) -> list[str]:
        """The outputs that are bools, which cannot be added up."""
        arrays = self._rehearsal.sizes.arrays | self._rehearsal.arrays
        return [name for name in self.spec.outputs if arrays[name].dtype == "bool"]

    def takes_shards(self, cuts: Sequence[tuple[Split, int]]) -> bool:
        """Return whether the function would accept every shard.

        Each of `cuts` is a split and its number of parts. A split may come several
        times, and then cuts each part again. Parts are as in `torch.chunk`.
        """
        splits = _distinct([split for split, _ in cuts])
        choices = []
        for split in splits:
            counts = [count for each, count in cuts if each == split]
            shards = self._shard_lengths(split, counts)
            if not shards:
                return False
            choices.append(shards)
        return all(
            self.accepts(self._cut(zip(splits, lengths, strict=True)))
            for lengths in product(*choices)
        )

    def _shard_lengths(
        self, split: Split, counts: Sequence[int]
    ) -> list[dict[str, Any]]:
        """Return each different shard, as the length of every array's cut axis."""
        whole = {name: self.shapes[name][axis] for name, axis in split.items()}
        shortest = min(whole.values())
        lengths = [shortest]
        for count in counts:
            lengths = [each for length in lengths for each in _chunks(length, count)]
        if all(length == shortest for length in whole.values()):
            return [dict.fromkeys(whole, length) for length in _distinct(lengths)]
        if not shortest or len(_distinct(lengths)) > 1:  # The cuts would not line up.
            return []
        return [{name: length // prod(counts) for name, length in whole.items()}]

    def _cut(self, cuts: Iterable[tuple[Split, Mapping[str, Any]]]) -> Shapes:
        shapes = {name: list(shape) for name, shape in self.shapes.items()}
        for split, lengths in cuts:
            for name, axis in split.items():
                shapes[name][axis] = lengths[name]
        return shapes

    def merging(
        self, mapped: Iterable[int], count: Any, results: Sequence[str]
    ) -> "Merge | None":
        """Return how `count` such calls become one, or None if they cannot.

        `mapped` are the leaves that differ between the calls. Each of `results` must
        have the `@batch` size in its shape, so that it can be split into items again.
        """
        needed = [
            *(self.names.get(leaf, "") for leaf in mapped),
            *self._written,
            *results,
        ]
        for size in batch_sizes(self.spec):
            merge = Merge(self, size, count)
            if all(name in merge.axes for name in needed) and self.accepts(
                merge.shapes()
            ):
                return merge
        return None

    def accepts(self, shapes: Shapes) -> bool:
        """Return whether the call and its backward pass would accept other shapes."""
        leaves = list(self._leaves)
        for leaf, name in self.names.items():
            array = leaves[leaf] = Array.abstract(
                leaves[leaf].dtype, tuple(shapes[name])
            )
            array.device = self._leaves[leaf].device
        try:
            self._rehearse(self.spec, leaves)
        except _REFUSALS:
            return False
        return self._has_backward(leaves) or not self._has_backward(self._leaves)

    def _rehearse(self, spec: Specialization, leaves: Leaves) -> Rehearsal:
        return rehearse(spec.function, spec.read(leaves), spec.made, self._choose)

    def _has_backward(self, leaves: Leaves) -> bool:
        """Return whether the backward kernels would accept what a call gives them."""
        try:
            backward, leaves = whole_backward(self.spec, leaves)
            spec = backward.spec
            rehearsal = self._rehearse(spec, leaves)
            results = [
                *rehearsal.arrays.values(),
                *(leaves[i] for i in spec.written_floats),
            ]
            saved: Saved = dict(enumerate([*leaves, *results]))
            saved |= backward.compute(lambda: rehearsal.sizes)
            for family, kwargs in backward.calls(saved, results):
                function = spec.function.sibling(family)
                rehearse(function, function.read((), kwargs, False), (), self._choose)
        except _REFUSALS:
            return False
        return True


class Merge:
    """Joins calls that differ only in their items, along one size of `@batch`.

    The items' axis goes just before the size's axes. If the size is starred, as in
    `*rows`, it stays a separate axis. Otherwise it is flattened into the size's axis.

    Attributes:
        axes: For each array that has the size, the size's axes before joining.
    """

    def __init__(self, call: Batched, size: str, count: Any) -> None:
        self._call, self._count = call, count
        operands = call.spec.member.operands
        found = {n: axes_of(operands[n], size, len(s)) for n, s in call.shapes.items()}
        self.axes = {name: axes for name, axes in found.items() if axes is not None}
        self._flat = {
            name for name in self.axes if size in (operands[name].shape or ())
        }

    def shapes(self) -> Shapes:
        """Return the shapes of the joined call."""
        shapes = {name: list(shape) for name, shape in self._call.shapes.items()}
        for name, axes in self.axes.items():
            if name in self._flat:
                shapes[name][axes.start] *= self._count
            else:
                shapes[name].insert(axes.start, self._count)
        return shapes

    def joined(self, leaves: Leaves, stack: Callable[[int, int], Any]) -> Leaves:
        """Return the joined call's leaves.

        `stack(leaf, axis)` returns all items of a leaf, along that axis.
        """
        joined, shapes = list(leaves), self.shapes()
        for leaf, name in self._call.names.items():
            if name in self.axes:
                joined[leaf] = stack(leaf, self.axes[name].start).reshape(shapes[name])
        return joined

    def parted(self, name: str, result: Any) -> tuple[Any, int]:
        """Return a result with an axis of its own for the items, and that axis."""
        shape, axis = list(self._call.shapes[name]), self.axes[name].start
        shape.insert(axis, self._count)
        return result.reshape(shape), axis


def _chunks(length: Any, count: int) -> list[Any]:
    """Return the lengths of `count` parts. The last ones may be shorter, or empty."""
    most = (length + count - 1) // count
    return [max(min(most, length - index * most), 0) for index in range(count)]


def _distinct(values: Sequence[Any]) -> list[Any]:
    """Drop repeats, without hashing what may be symbolic."""
    return [each for index, each in enumerate(values) if each not in values[:index]]
