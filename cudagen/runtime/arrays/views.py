"""`raw` and `strided`, which waive some checks for one array."""

from typing import Any, NamedTuple

from .array import is_view

_new = tuple.__new__  # Views are made at each launch, and this takes no Python frame.


class View(NamedTuple):
    """An array as `raw` or `strided` has wrapped it."""

    array: object
    raw: bool


def strided(array: object) -> View:
    """Pass an array that is not contiguous, to a kernel that takes its own strides.

    Only the check of the layout is waived. The kernel gets the address of the first
    element, and you pass the strides.

    Args:
        array: An array of any library.

    Returns:
        A wrapper to pass in the array's place.

    Example:
        ```python
        column = x[:, 0]
        ops.negate.forall(n)(n, cudagen.strided(column), column.stride(0))
        ```
    """
    return _new(View, (array, False))


def raw(array: object) -> View:
    """Pass an array as bare memory, with no check of its layout, dtype or size.

    The kernel may also write it, even if it is read-only or tracked by autograd. The
    launch still uses the array's device and stream, and checks its alignment.

    Args:
        array: An array of any library.

    Returns:
        A wrapper to pass in the array's place.

    Example:
        ```python
        # The kernel takes an `unsigned*`, and x holds float32.
        ops.count_bits.forall(n)(n, cudagen.raw(x), counts)
        ```
    """
    return _new(View, (array, True))


def unwrapped(value: Any) -> Any:
    """Return the array within any `raw` or `strided`. Other values pass through."""
    return unwrapped(value.array) if is_view(type(value)) else value
