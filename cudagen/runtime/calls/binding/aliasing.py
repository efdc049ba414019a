"""Makes a call's result the same whether or not its arrays share memory."""

import copy
from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple

from ...arrays.array import Array, is_view
from ...arrays.overlap import are_same_elements, overlap, span_of
from ...arrays.readers import read
from ...arrays.views import unwrapped
from ...types.held import Held
from .member import Member
from .tracing import apply, pinned


class _Use(NamedTuple):
    name: str
    array: Array
    is_written: bool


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
        if member.ctypes[name] and member.operands[name].is_array
    ]
    uses += [_Use(n, read(held.value), not held.is_const) for n, held in within.items()]
    found: dict[str, None] = {}
    for pair in combinations([use for use in uses if not use.array.is_abstract], 2):
        other, written = sorted(pair, key=lambda use: use.is_written)
        if not written.is_written:
            continue
        a, b = _unwaived(other.array), _unwaived(written.array)
        if _are_apart(a, b):
            continue
        if _may_be_in_place(member, other.name, written.name) and are_same_elements(
            a, b
        ):
            continue
        if not overlap(_pinned(a, a), _pinned(b, a)):
            continue
        if all(member.only_loads(use.name) for use in pair if use.is_written):
            continue  # Many kernels leave `const` off their inputs.
        if other.is_written:
            raise ValueError(both_written(member.title, other.name, written.name))
        _require_copyable(member, other, written, within.get(other.name))
        found[other.name] = None
    return list(found)


def both_written(title: str, first: str, second: str) -> str:
    """Return the message for two written arrays that overlap."""
    return (
        f"{title}: {first} and {second} share memory, and the kernel may write both; "
        "pass separate arrays. If it only reads one, make that `const`"
    )


def _unwaived(array: Array) -> Array:
    """Return it with the dtype and the gaps that `cudagen.raw` hides."""
    return read(unwrapped(array.source)) if is_view(type(array.source)) else array


def _are_apart(a: Array, b: Array) -> bool:
    """Return whether one ends before the other starts, by one guard of a plan."""
    (a_start, a_end), (b_start, b_end) = span_of(a), span_of(b)
    return bool(apply("min", a_end, b_end) <= apply("max", a_start, b_start))


def _may_be_in_place(member: Member, source: str, written: str) -> bool:
    """A filled output never is, since the fill would come before the kernel's reads."""
    is_declared = any(
        (source, written) == tuple(pair) for pair in member.contract.inplace
    )
    return is_declared and all(each.name != written for each in member.prefilled)


def _pinned(array: Array, origin: Array) -> Array:
    """Return it with plain numbers, which a plan guards, relative to `origin`."""
    plain = copy.copy(array)
    plain.address = pinned(array.address - origin.address)
    plain.shape = tuple(map(pinned, array.shape))
    plain.strides = array.strides and tuple(map(pinned, array.strides))
    return plain


def _require_copyable(
    member: Member, use: _Use, written: _Use, held: Held | None
) -> None:
    """A copy is contiguous, which only a contract's own strides and maps can follow."""
    has_own_layout = held is not None or use.array.dtype is None
    has_gaps = not _unwaived(use.array).contiguous
    if (held and held.is_mapped) or (has_own_layout and has_gaps):
        raise ValueError(
            f"{member.title}: {use.name} shares memory with {written.name}, which is "
            "written, and a copy would have another layout; pass separate arrays"
        )
