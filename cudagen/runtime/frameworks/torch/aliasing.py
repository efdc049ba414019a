"""The rule for arrays that overlap, where torch is between the caller and the kernel.

Autograd and the compilers hand a kernel copies of what it writes, and those no longer
overlap. So the caller's own tensors are judged first.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any

from ...arrays.array import Array, records
from ...arrays.overlap import overlap
from ...contracts.copies import both_written
from ..form import Form
from .ordering import define_effect
from .release import torch

_functorch = torch._C._functorch
_PLAIN = torch.Tensor, torch.nn.Parameter

# Where a tensor's elements are: its address, its item size, its shape, its strides.
Place = Sequence[Any]


def require_writes_apart(form: Form, leaves: Sequence[Any]) -> None:
    """Raise if two written tensors overlap. With symbolic sizes, the graph does."""
    for first, second in combinations(form.written, 2):
        if not (places := _places(leaves[first], leaves[second])):
            continue
        names = form.name_of(first), form.name_of(second)
        if all(member.only_loads(name) for member in form.members for name in names):
            continue
        message = both_written(form.display_name, *names)
        is_known = all(type(number) is int for place in places for number in place)
        (_require_apart if is_known else _require_apart_later)(message, *places)


def with_reads_apart(
    form: Form, leaves: Sequence[Any], reads: Iterable[int]
) -> Sequence[Any]:
    """Return the leaves, with a copy for each of `reads` that a write may reach."""
    found = list(leaves)
    for leaf in reads:
        if leaf in form.dtypes and leaf not in form.written:
            tensor = leaves[leaf]
            if any(_may_share(tensor, leaves[other]) for other in form.written):
                found[leaf] = tensor.clone(memory_format=torch.contiguous_format)
    return found


def are_views_of_one(a: Any, b: Any) -> bool:
    """Return whether two values are tensors with one storage."""
    a, b = _unwrapped(a), _unwrapped(b)
    return _has_storage(a) and _has_storage(b) and torch._C._is_alias_of(a, b)


def _may_share(a: Any, b: Any) -> bool:
    """Views of one tensor count even if apart, since they share a version too."""
    if are_views_of_one(a, b):
        return True
    places = _places(a, b)
    return bool(places) and overlap(*map(_array_at, places))


def _places(a: Any, b: Any) -> list[Place]:
    """Return where both are, or nothing if they cannot overlap."""
    pair = _unwrapped(a), _unwrapped(b)
    if are_views_of_one(*pair):
        starts = [each.storage_offset() * each.element_size() for each in pair]
    elif all(map(_is_in_memory, pair)):  # DLPack gives one memory several storages.
        starts = [each.data_ptr() for each in pair]
    else:
        return []
    return [
        [start, each.element_size(), *each.shape, *each.stride()]
        for start, each in zip(starts, pair, strict=True)
    ]


def _unwrapped(value: Any) -> Any:
    """Return the tensor below torch.func's wrappers: under vmap, the whole batch."""
    while isinstance(value, torch.Tensor) and _functorch.is_functorch_wrapped_tensor(
        value
    ):
        value = _functorch.get_unwrapped(value)
    return value


def _has_storage(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and torch._C._has_storage(value)


def _is_in_memory(value: Any) -> bool:
    if type(value) not in _PLAIN or not _has_storage(value) or value.is_meta:
        return False
    return not value._is_zerotensor() and bool(value.untyped_storage().nbytes())


def _array_at(place: Place) -> Array:
    address, item_size, *axes = place
    rank = len(axes) // 2
    array = Array(address, records(item_size), axes[:rank], None, not rank, None, None)
    array.strides = axes[rank:] or None
    return array


def _require_apart(message: str, first: Place, second: Place) -> None:
    if overlap(_array_at(first), _array_at(second)):
        raise ValueError(message)


_require_apart_later = define_effect(
    "require_apart(str message, SymInt[] first, SymInt[] second) -> ()",
    _require_apart,
    lambda *arguments: None,
)
