"""Picks the member of a family that fits a call."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from ..arrays.array import is_view
from ..arrays.readers import library_of
from ..common.errors import Refusal
from ..types.base import CType
from ..types.pointer import Pointer
from .build import Args, Checked, Kwargs, Prototype

_MOST_REMEMBERED, _MOST_ITEMS = 256, 256
_NUMBERS = int, float

Distance = tuple[int, list[bool]]


def kinds_of(values: Iterable[Any]) -> tuple[Any, ...]:
    """Each one's type and, where that leaves them open, its dtype, rank and parts."""
    return tuple([type(v) if type(v) in _NUMBERS else _kind_of(v) for v in values])


def _kind_of(value: Any) -> object:
    kind = type(value)
    if library_of(kind):
        return kind, value.dtype, len(value.shape)
    if is_view(kind):
        return kind, value.raw, _kind_of(value.array)
    if _is_short_list(value):
        return kind, kinds_of(value)
    if built_as := getattr(value, "__cudagen_type__", None):
        fields = map(vars(value).get, built_as.field_types)
        return kind, built_as, kinds_of(fields)
    if latest := getattr(value, "__cudagen_latest__", None):  # A tensor map
        return kind, latest.written, _kind_of(value.array)
    return kind


def _is_short_list(value: Any) -> bool:
    return type(value) in (tuple, list) and len(value) <= _MOST_ITEMS


def type_decides(value: object) -> bool:
    """Whether its type and dtype alone say which C++ types can take it."""
    kind = type(value)
    return (
        value is None
        or isinstance(value, (int, float))
        or library_of(kind) is not None
        or (kind.__module__ == "numpy" and kind.__name__ != "ndarray")
    )


def _kind_decides(value: Any) -> bool:
    if is_view(type(value)):
        return _kind_decides(value.array)
    if _is_short_list(value):
        return all(map(_kind_decides, value))
    is_ours = hasattr(value, "__cudagen_type__") or hasattr(value, "__cudagen_latest__")
    return is_ours or type_decides(value)


def choose(
    title: str,
    prototypes: tuple[Prototype, ...],
    args: Args,
    kwargs: Kwargs,
    remembered: dict[Hashable, Prototype],
) -> Checked:
    key = prototypes, kinds_of(args)
    if not kwargs and (prototype := remembered.get(key)):
        try:
            return prototype.check(args, kwargs)
        except (ValueError, OverflowError):
            pass  # Another member may hold this value.

    fitting: list[Checked] = []
    refusals: list[Exception] = []
    by_value: list[tuple[int, Exception]] = []
    for prototype in prototypes:
        try:
            fitting.append(prototype.check(args, kwargs))
        except TypeError as refusal:
            refusals.append(refusal)
        except (ValueError, OverflowError) as refusal:
            by_value.append((_closeness(prototype, args, kwargs, Pointer), refusal))
    if by_value:
        # Where the arrays chose a member, another must not reinterpret them.
        closest, complaint = max(by_value, key=lambda pair: pair[0])
        if all(
            _closeness(c.prototype, args, kwargs, Pointer) < closest for c in fitting
        ):
            raise complaint
    if not fitting:
        why = dict(zip(prototypes, refusals, strict=True))
        nearest = sorted(why, key=lambda each: distance(_misfits(each, args, kwargs)))
        problem = f"{title}: no member fits"
        raise TypeError(_with_candidates(problem, nearest, [why[p] for p in nearest]))

    scores = [_closeness(checked.prototype, args, kwargs, CType) for checked in fitting]
    best = [c for c, score in zip(fitting, scores, strict=True) if score == max(scores)]
    if len(best) > 1:
        general = [checked for checked in best if checked.prototype.is_general]
        best = general if len(general) == 1 else best
    if len(best) > 1:
        problem = f"{title}: several members fit; pick one with .of() or .members"
        raise TypeError(
            _with_candidates(problem, tuple(checked.prototype for checked in best), [])
        )
    repeatable = not kwargs and not by_value and all(map(_kind_decides, args))
    if repeatable and len(remembered) < _MOST_REMEMBERED:
        remembered[key] = best[0].prototype
    return best[0]._replace(repeatable=repeatable)


def distance(misfits: list[bool]) -> Distance:
    """Rank a member that refused a call: by how many arguments, then how early."""
    return sum(misfits), misfits


def _misfits(prototype: Prototype, args: Args, kwargs: Kwargs) -> list[bool]:
    """Return, for each argument of a launch, whether the prototype refuses it."""
    try:
        values = prototype.signature.bind(args, kwargs)
    except TypeError:
        return [True] * (len(args) + len(kwargs) + 1)
    refused = [True] * len(values)
    for index, (_, ctype, _) in enumerate(prototype.signature.fields):
        with suppress(Refusal):
            ctype.convert(values[index], [])
            refused[index] = False
    return refused


def _closeness(prototype: Prototype, args: Args, kwargs: Kwargs, of: Any) -> int:
    """How closely a call matches the prototype's parameters of one class."""
    signature = prototype.signature
    total = 0
    values = signature.bind(args, kwargs)
    for field, value in zip(signature.fields, values, strict=True):
        if isinstance(field.ctype, of):
            with suppress(Refusal):
                total += field.ctype.closeness(value)
    return total


def _with_candidates(
    problem: str, prototypes: Sequence[Prototype], why: list[Exception]
) -> str:
    lines = [f"{problem}. The candidates:"]
    for index, prototype in enumerate(prototypes):
        lines.append(f"  {prototype.name}{prototype.signature}")
        if why:
            reason = str(why[index]).removeprefix(prototype.signature.title)
            lines.append(
                f"    {reason.removeprefix(str(prototype.signature)).lstrip(': ')}"
            )
    return "\n".join(lines)
