"""Ways to waive the checks on one array."""

from typing import NamedTuple


class View(NamedTuple):
    array: object
    raw: bool


def strided(array: object) -> View:
    """Waive the layout check, for a kernel that takes its own strides."""
    return View(array, raw=False)


def raw(array: object) -> View:
    """Waive the layout, dtype and write checks. The device and stream still count."""
    return View(array, raw=True)


def is_view(kind: type) -> bool:
    # By name, so that a standalone package accepts another copy's views.
    return kind.__name__ == "View" and kind.__module__.endswith(".arrays.views")
