"""Finds the arrays among a kernel's arguments, also within structs, tuples and maps."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..arrays.array import is_view
from ..arrays.readers import is_array
from ..arrays.views import unwrapped
from .base import Field
from .pointer import Pointer


class Held(NamedTuple):
    """An array that an argument is, or holds."""

    name: str  # as in `blend.source`
    value: Any  # as it was passed, perhaps in `raw` or `strided`
    offset: int  # of its pointer or tensor map, among the kernel's parameters
    pointer: Pointer | None  # None for a tensor map, and where no C++ type is known
    is_const: bool
    is_mapped: bool = False  # The kernel gets a tensor map of it.

    @property
    def is_raw(self) -> bool:
        return is_view(type(self.value)) and self.value.raw


def arrays_in(field: Field, value: Any) -> Iterator[Held]:
    """Yield the arrays in `value`, which the type of `field` has accepted."""
    name, ctype, offset = field
    if latest := getattr(value, "__cudagen_latest__", None):
        yield Held(name, value.array, offset, None, not latest.written, is_mapped=True)
        return
    if built_as := getattr(value, "__cudagen_type__", None):
        parts = [vars(value)[each.name] for each in built_as.fields]
    else:
        ctype = ctype.like or ctype
        parts = value if type(value) in (tuple, list) and not ctype.numbers else []
    if isinstance(ctype.for_value(value), Pointer) and is_array(unwrapped(value)):
        pointer = ctype if isinstance(ctype, Pointer) else None
        yield Held(name, value, offset, pointer, bool(pointer and pointer.const))
    for index, part in enumerate(parts):
        step, inner, at = ctype.part(index)
        yield from arrays_in(Field(name + step, inner, offset + at), part)
