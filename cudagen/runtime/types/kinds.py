"""The *kind* of an argument: all that decides which C++ types can take it.

Calls whose arguments have equal kinds have the same candidate overloads, and can share
a plan.
"""

from collections.abc import Iterable
from typing import Any

from ..arrays.array import Array, is_view
from ..arrays.readers import library_of

_MOST_ITEMS = 256  # A longer list's kind leaves out its items.
_NUMBERS = int, float


def kinds_of(values: Iterable[object]) -> tuple[object, ...]:
    """Return each value's kind: its type, with any dtype, rank, items or fields."""
    return tuple([type(v) if type(v) in _NUMBERS else _kind_of(v) for v in values])


def _kind_of(value: Any) -> object:
    kind = type(value)
    if kind is Array or library_of(kind):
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
    """Return whether a value's type and dtype alone say which C++ types take it."""
    kind = type(value)
    return (
        value is None
        or isinstance(value, (int, float, Array))
        or library_of(kind) is not None
        or (kind.__module__ == "numpy" and kind.__name__ != "ndarray")
    )


def kind_decides(value: Any) -> bool:
    """Return whether a value's kind alone says which C++ types take it."""
    if is_view(type(value)):
        return kind_decides(value.array)
    if _is_short_list(value):
        return all(map(kind_decides, value))
    is_ours = hasattr(value, "__cudagen_type__") or hasattr(value, "__cudagen_latest__")
    return is_ours or type_decides(value)
