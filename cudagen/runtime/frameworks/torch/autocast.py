"""Casts a call's floating inputs under `torch.autocast`.

These dtypes are tried in turn, and the first with which some member fits is taken:

1. The one that `@autocast` names, if the contract has that line.
2. The inputs' own dtypes, so that a call that needs no cast is never refused.
3. The widest among the inputs, then autocast's own, and then float32.
"""

from collections.abc import Collection, Iterator
from functools import reduce
from types import NoneType
from typing import Any, NamedTuple

from ...arrays.array import Array
from ...contracts.sizes import Sizes
from ...dispatch.calls import Call
from ...dispatch.function import Function
from ...dispatch.rehearsal import dtype_choices, rehearse
from ...types.signature import Args, Kwargs
from ..arguments import Leaves, Structure, flatten, locate_arguments, unflatten
from .library import torch
from .shapes import abstract, checked, dtype_name

_CASTABLE = torch.float16, torch.bfloat16, torch.float32
# A call is remembered only if its leaves have these types, as none can be symbolic.
_PLAIN = torch.Tensor, torch.nn.Parameter, int, float, bool, type(None)
_MOST_REMEMBERED = 1024  # calls, for each function

Casts = dict[int, Any]  # the new dtype of each leaf that changes


class Choice(NamedTuple):
    """What autocast does to one call."""

    casts: Casts
    # A preferred choice failed only because of the sizes, so no plan may repeat this
    # choice for other sizes.
    is_for_these_sizes: bool = False


def choice_for(function: Function, structure: Structure, leaves: Leaves) -> Choice:
    """Choose the casts of a call, or recall them for one like it."""
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    kind = tensors[0].device.type if tensors else "meta"
    if not (torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)):
        return Choice({})
    low = torch.get_autocast_dtype(kind)
    if any(type(leaf) not in _PLAIN for leaf in leaves):
        return _choose(function, structure, leaves, low)
    remembered: dict[object, Choice] = function.cache.setdefault(Choice, {})
    key = structure, low, *map(_key_of, leaves)
    if not (choice := remembered.get(key)):
        if len(remembered) >= _MOST_REMEMBERED:
            remembered.clear()
        choice = remembered[key] = _choose(function, structure, leaves, low)
    return choice


def _key_of(leaf: Any) -> object:
    if isinstance(leaf, torch.Tensor):
        return leaf.dtype, leaf.shape, leaf.stride(), leaf.storage_offset() % 256
    return type(leaf), leaf


def with_casts(leaves: Leaves, casts: Casts) -> Leaves:
    """Cast leaves, so that autograd takes each gradient back to its input's dtype."""
    cast = list(leaves)
    for leaf, dtype in casts.items():
        cast[leaf] = leaves[leaf].to(dtype, memory_format=torch.contiguous_format)
    return cast


def as_if_cast(function: Function, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
    """Return a call's arguments with the dtypes that autocast would give them.

    `explain` needs no values, so a tensor that would be cast becomes an empty one.
    """
    structure, leaves = flatten(args, kwargs)
    casts = choice_for(function, structure, leaves).casts
    for leaf, dtype in casts.items():
        leaves[leaf] = leaves[leaf].new_empty(leaves[leaf].shape, dtype=dtype)
    return unflatten(structure, leaves) if casts else (args, kwargs)


def _choose(
    function: Function, structure: Structure, leaves: Leaves, low: Any
) -> Choice:
    castable = {
        leaf: leaves[leaf].dtype for leaf in _castable(function, structure, leaves)
    }
    if not castable:
        return Choice({})
    named = {"float32": [torch.float32], "low": [low]}.get(function.autocast, [])
    widest = reduce(torch.promote_types, castable.values())
    tried, wrong_sizes = list[Casts](), list[Casts]()
    for dtype in *named, None, widest, low, torch.float32:
        casts = {
            leaf: dtype for leaf, own in castable.items() if dtype not in (own, None)
        }
        if casts in tried:
            continue
        tried.append(casts)
        try:
            _try(function, structure, leaves, casts)
        except TypeError:
            continue
        except (ValueError, OverflowError):
            wrong_sizes.append(casts)
        else:
            return Choice(casts, is_for_these_sizes=bool(wrong_sizes))
    # Nothing fits. If a cast mends the dtypes, make it, so the error is about sizes.
    return Choice(wrong_sizes[0] if wrong_sizes else {}, is_for_these_sizes=True)


def _castable(
    function: Function, structure: Structure, leaves: Leaves
) -> Iterator[int]:
    """Yield the leaves that autocast may cast."""
    _, kwargs = unflatten(structure, leaves)
    deciding = {o.keyword for member in function.members for o in member.outputs}
    deciding |= {"dtype"} if function.takes_dtype else set()
    # A passed output or `dtype=` says which member the caller means.
    if any(
        type(kwargs[each]) not in (bool, NoneType) for each in deciding & kwargs.keys()
    ):
        return
    arguments = locate_arguments(structure)
    count = len(arguments) - len(kwargs)
    for place, argument in zip([*range(count), *kwargs], arguments, strict=True):
        leaf = argument.leaves.start
        if argument.tree is None and isinstance(leaves[leaf], torch.Tensor):
            dtype = leaves[leaf].dtype
            if dtype in _CASTABLE and _may_cast(function, place, dtype_name(dtype)):
                yield leaf


def _may_cast(function: Function, place: object, dtype: str) -> bool:
    """Return whether the input at a position or keyword may be cast."""
    taken = set[str | None]()
    for member in function.members:
        for index, operand in enumerate(member.inputs):
            if place in (index, operand.name, operand.keyword) and operand.is_array:
                if member.writes(operand):
                    return False
                taken |= {each.get(operand.name) for each in dtype_choices(member)}
    return bool(taken - {dtype})


def _try(
    function: Function, structure: Structure, leaves: Leaves, casts: Casts
) -> None:
    """Raise as the call would after these casts."""
    described = list(map(abstract, leaves))
    for leaf, dtype in casts.items():
        array = Array.abstract(dtype_name(dtype), described[leaf].shape)
        array.device, described[leaf] = described[leaf].device, array
    call = function.read(*unflatten(structure, described), has_driver=False)
    rehearse(function, call, (), _any_member)


def _any_member(call: Call, wanted: Collection[str]) -> Sizes:
    """Try a member with no `@require` first, so that symbols gain no guard."""
    members = sorted(call.candidates, key=lambda member: bool(member.contract.requires))
    return checked(call._replace(candidates=members), wanted)
