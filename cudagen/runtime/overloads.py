"""Picks the member of a family that fits a call."""

from collections.abc import Hashable
from typing import Any

from .arrays.array import Array
from .arrays.readers import library_of
from .code import Entry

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
    """Each argument's type and dtype."""
    return tuple([(type(value), getattr(value, "dtype", None)) for value in args])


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

    fitting: list[tuple[int, Checked]] = []
    refusals: list[Exception] = []
    for entry in entries:
        try:
            checked = check_against(entry, args, kwargs)
        except (TypeError, ValueError, OverflowError) as refusal:
            refusals.append(refusal)
            continue
        pairs = zip(entry.signature.fields, checked[1], strict=True)
        fitting.append((sum(f.ctype.closeness(value) for f, value in pairs), checked))
    by_value = [error for error in refusals if not isinstance(error, TypeError)]
    if not fitting:
        if by_value:  # The types chose a member, so its complaint is the useful one.
            raise by_value[0]
        raise TypeError(_listing(f"{label}: no member fits", entries, refusals))

    closest = max(score for score, _ in fitting)
    best = [checked for score, checked in fitting if score == closest]
    if len(best) > 1:
        problem = f"{label}: several members fit; pick one with .of() or .members"
        raise TypeError(_listing(problem, tuple(checked[0] for checked in best), []))
    repeatable = not kwargs and not by_value and all(map(_kind_decides, args))
    if repeatable and len(remembered) < _MOST_REMEMBERED:
        remembered[key] = best[0][0]
    return (*best[0][:4], repeatable)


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
