"""Picks the member of a family that fits a call."""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from .arrays.array import Array
from .arrays.readers import library_of
from .code import Entry
from .errors import Refusal
from .types.base import CType
from .types.pointer import Pointer

# The entry, the bound arguments, their checked values, the arrays among them, and
# whether arguments of the same types and dtypes that fit it will always pick it.
Checked = tuple[Entry, tuple[Any, ...], list[Any], list[Array], bool]

_MOST_REMEMBERED = 256


def check_against(
    entry: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Checked:
    signature = entry.signature
    args = signature.bind(args, kwargs)
    arrays: list[Array] = []
    return entry, args, signature.check(args, arrays), arrays, not kwargs


def kinds_of(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Each argument's type and, where that leaves it open, its dtype."""
    return tuple([(type(v), library_of(type(v)) and v.dtype) for v in args])


def _kind_decides(value: object) -> bool:
    """Whether its type and dtype alone say which C++ types can take it."""
    kind = type(value)
    return (
        value is None
        or isinstance(value, (int, float))
        or library_of(kind) is not None
        or (kind.__module__ == "numpy" and kind.__name__ != "ndarray")
    )


def choose(
    label: str,
    entries: tuple[Entry, ...],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    remembered: dict[Hashable, Entry],
) -> Checked:
    key = entries, kinds_of(args)
    if not kwargs and (entry := remembered.get(key)):
        try:
            return check_against(entry, args, kwargs)
        except (ValueError, OverflowError):
            pass  # Another member may hold this value.

    fitting: list[Checked] = []
    refusals: list[Exception] = []
    by_value: list[tuple[int, Exception]] = []
    for entry in entries:
        try:
            fitting.append(check_against(entry, args, kwargs))
        except TypeError as refusal:
            refusals.append(refusal)
        except (ValueError, OverflowError) as refusal:
            by_value.append((_closeness(entry, args, kwargs, Pointer), refusal))
    if by_value:
        # Where the arrays chose a member, another must not reinterpret them.
        closest, complaint = max(by_value, key=lambda pair: pair[0])
        if all(_closeness(c[0], args, kwargs, Pointer) < closest for c in fitting):
            raise complaint
    if not fitting:
        raise TypeError(_listing(f"{label}: no member fits", entries, refusals))

    scores = [_closeness(checked[0], args, kwargs, CType) for checked in fitting]
    best = [c for c, score in zip(fitting, scores, strict=True) if score == max(scores)]
    if len(best) > 1:
        problem = f"{label}: several members fit; pick one with .of() or .members"
        raise TypeError(_listing(problem, tuple(checked[0] for checked in best), []))
    repeatable = not kwargs and not by_value and all(map(_kind_decides, args))
    if repeatable and len(remembered) < _MOST_REMEMBERED:
        remembered[key] = best[0][0]
    return (*best[0][:4], repeatable)


def _closeness(
    entry: Entry, args: tuple[Any, ...], kwargs: dict[str, Any], of: Any
) -> int:
    """How closely a call matches the entry's parameters of one class."""
    signature = entry.signature
    total = 0
    for field, value in zip(
        signature.fields, signature.bind(args, kwargs), strict=True
    ):
        if isinstance(field.ctype, of):
            with suppress(Refusal):
                total += field.ctype.closeness(value)
    return total


def _listing(problem: str, entries: tuple[Entry, ...], why: list[Exception]) -> str:
    lines = [f"{problem}. The candidates:"]
    for index, entry in enumerate(entries):
        lines.append(f"  {entry.name}{entry.signature}")
        if why:
            reason = str(why[index]).removeprefix(entry.label)
            lines.append(
                f"    {reason.removeprefix(str(entry.signature)).lstrip(': ')}"
            )
    return "\n".join(lines)
