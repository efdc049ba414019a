"""Tells an array's library that a launch changes it, so that autograd can notice."""

from ..arrays.readers import library_of
from ..arrays.views import unwrapped
from ..types.held import Held, arrays_in
from .build import Checked, Prototype


def written_by(checked: Checked) -> list[Held]:
    """Return the arrays that the launch may write, and whose library wants to know.

    Many kernels leave `const` off their inputs, so the contract and the PTX count too.
    """
    prototype = checked.prototype
    return [
        held
        for field, value in zip(prototype.signature.fields, checked.args, strict=True)
        for held in arrays_in(field, value)
        if not (held.is_const or held.is_raw)
        and getattr(library_of(type(unwrapped(held.value))), "note_write", None)
        and (held.is_mapped or _may_write_through(prototype, held.offset))
    ]


def note_write(value: object) -> None:
    """Tell the library of an array, which may be in `raw` or `strided`."""
    array = unwrapped(value)
    if (library := library_of(type(array))) and library.note_write:
        library.note_write([array])


def _may_write_through(prototype: Prototype, offset: int) -> bool:
    if prototype.bounds and offset in prototype.bounds.const_offsets:
        return False
    return prototype.effects.may_write_through(offset)
