"""Decides which inputs of a call must be copied before the kernel gets them.

An input is copied if the kernel cannot index its layout, or if it shares memory with an
array that the kernel writes. So a call gives the same result whatever views it gets.
"""

import copy
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from ..arrays.array import Array, is_view
from ..arrays.overlap import are_same_elements, overlap, span_of
from ..arrays.readers import read
from ..schema.contracts import Operand
from ..types.signature import Held
from .member import Member
from .tracer import apply, pinned


class _Use(NamedTuple):
    name: str
    array: Array
    is_written: bool


def needs_copy(member: Member, operand: Operand, array: Array) -> bool:
    """Return whether an array's layout calls for a copy.

    Raises ValueError for such an array if it is written, since a copy would lose the
    writes.
    """
    if not member.ctypes[operand.name]:
        return False
    if not member.writes(operand):
        return array.negated or not _can_be_followed(operand, array)
    waived = is_view(type(array.source)) and _can_be_followed(operand, array)
    if array.contiguous or waived:
        return False
    cure = "pass a contiguous array"
    if _can_be_followed(operand, array):
        cure += ", or cudagen.strided() of this one"
    raise ValueError(
        f"{member.display_name}: {operand.name} is written, so it must be contiguous in"
        f" C order; {cure}. If it is only read, the contract should say `const"
        f" {operand}`"
    )


def _can_be_followed(operand: Operand, array: Array) -> bool:
    """Return whether the kernel can find an array's elements.

    Each stride that the contract does not pass to the kernel must be the one that the
    kernel assumes: the next axis's stride times its length.
    """
    if array.contiguous or not (operand.strides and array.strides):
        return array.contiguous
    rank, step = len(array.shape), 1
    for axis in reversed(range(rank)):
        if axis in operand.strides or axis - rank in operand.strides:
            step = array.strides[axis]
        elif array.strides[axis] != step and array.shape[axis] != 1:
            return False
        step = step * array.shape[axis]
    return True


def overlapping_reads(
    member: Member, arrays: Mapping[str, Array], within: Mapping[str, Held]
) -> list[str]:
    """Return the arrays that must be copied, because the kernel writes their memory.

    `arrays` are operands, and `within` the arrays inside structs and tensor maps.
    Raises ValueError if two arrays that are written overlap.
    """
    uses = [
        _Use(name, array, member.writes(member.operands[name]))
        for name, array in arrays.items()
        if member.uses(member.operands[name])
    ]
    uses += [_Use(n, read(held.value), not held.is_const) for n, held in within.items()]
    found: dict[str, None] = {}
    for pair in combinations([use for use in uses if not use.array.is_abstract], 2):
        other, written = sorted(pair, key=lambda use: use.is_written)
        unshareable = _unshareable(member, pair)
        if not (written.is_written or unshareable):
            continue
        a, b = (use.array.footprint or use.array for use in (other, written))
        if a.space is not b.space or _are_apart(a, b):
            continue
        is_in_place = _may_be_in_place(member, other.name, written.name)
        if is_in_place and not unshareable and are_same_elements(a, b):
            continue
        if not overlap(_pinned(a, a), _pinned(b, a)):
            continue
        if unshareable:
            found[unshareable] = None
        elif all(member.only_loads(use.name) for use in pair if use.is_written):
            continue  # Many kernels leave `const` off their inputs.
        elif other.is_written:
            raise ValueError(
                both_written(member.display_name, other.name, written.name)
            )
        else:
            _require_copyable(member, other, written, within.get(other.name))
            found[other.name] = None
    return list(found)


def _unshareable(member: Member, pair: Sequence[_Use]) -> str | None:
    """If the back end cannot let a pair share memory, name its read-only array."""
    one, other = (member.ctypes.get(use.name, []) for use in pair)
    if all(a.can_share(pair[0].array, b) for a in one for b in other):
        return None
    return pair[0 if one[0].const else 1].name


def both_written(display_name: str, first: str, second: str) -> str:
    """Return the message for two written arrays that overlap."""
    return (
        f"{display_name}: {first} and {second} share memory, and the kernel may write"
        " both; pass separate arrays. If it only reads one of them, make that one"
        " `const`"
    )


def _are_apart(a: Array, b: Array) -> bool:
    """Return whether one array ends before the other starts, with a single guard."""
    (a_start, a_end), (b_start, b_end) = span_of(a), span_of(b)
    return bool(apply("min", a_end, b_end) <= apply("max", a_start, b_start))


def _may_be_in_place(member: Member, source: str, written: str) -> bool:
    """Return whether the contract lets `written` be the same elements as `source`.

    It never does for an output that is filled, or starts as a copy of another array.
    That would overwrite the input before the kernel read it.
    """
    contract = member.contract
    start = contract.copies.get(written)
    if start == source and not member.ctypes[source]:  # The kernel sees only the copy.
        return list(contract.copies.values()).count(source) == 1
    is_declared = any((source, written) == tuple(pair) for pair in contract.inplace)
    is_filled = any(each.name == written for each in member.prefilled)
    return is_declared and not is_filled and start in (None, source)


def _pinned(array: Array, origin: Array) -> Array:
    """Return an array with its tracers pinned, and its address relative to `origin`."""
    plain = copy.copy(array)
    plain.address = pinned(array.address - origin.address)
    plain.shape = tuple(map(pinned, array.shape))
    plain.strides = array.strides and tuple(map(pinned, array.strides))
    return plain


def _require_copyable(
    member: Member, use: _Use, written: _Use, held: Held | None
) -> None:
    """Raise ValueError if the kernel was given strides that a copy would not have.

    A copy is contiguous. Strides and tensor maps that the contract computes adapt to
    that, but ones that the caller passed do not.
    """
    has_own_layout = held is not None or use.array.dtype is None
    has_gaps = not (use.array.footprint or use.array).contiguous
    if (held and held.is_mapped) or (has_own_layout and has_gaps):
        raise ValueError(
            f"{member.display_name}: {use.name} shares memory with {written.name},"
            " which is written, and a copy would have another layout; pass separate"
            " arrays"
        )
