"""Ways to waive the checks on one array."""

from __future__ import annotations

from typing import Any, NamedTuple

from .array import is_view

_new = tuple.__new__  # Views are made at each launch, and this takes no Python frame.


class View(NamedTuple):
    array: object
    raw: bool


def strided(array: object) -> View:
    """Waive the layout check, for a kernel that takes its own strides."""
    return _new(View, (array, False))


def raw(array: object) -> View:
    """Waive the layout, dtype, write and size checks, but not those of its device."""
    return _new(View, (array, True))


def unwrapped(value: Any) -> Any:
    return unwrapped(value.array) if is_view(type(value)) else value
