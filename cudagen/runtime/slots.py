"""What is left to check of each argument, once its Python type is known."""

from typing import Any, NamedTuple

from .arrays.readers import library_of
from .signature import Signature
from .types.aggregates import Field
from .types.numbers import Floating, Integer
from .types.pointer import Pointer, is_address


class Kind:
    """As in _native_plan.h."""

    INTEGER = 0
    FLOAT = 1
    ENCODED = 2  # checked in full, by its type
    TENSOR = 3
    CUPY = 4


class Slot(NamedTuple):
    kind: int
    field: Field
    rules: Any  # the type whose rules apply to `sample`
    sample: Any  # an argument that was accepted
    library: Any = None


def slots_for(signature: Signature, args: tuple[Any, ...]) -> list[Slot] | None:
    """None if such a call may need ordering with other streams."""
    slots = list(filter(None, map(_slot, signature.fields, args)))
    libraries = {slot.library for slot in slots} - {None}
    return slots if len(slots) == len(args) and len(libraries) < 2 else None


def _slot(field: Field, value: Any) -> Slot | None:
    rules, kind = field.ctype.for_value(value), type(value)
    if isinstance(rules, Integer) and kind is int and rules.size <= 8:
        return Slot(Kind.INTEGER, field, rules, value)
    if isinstance(rules, Floating) and kind in (int, float) and rules.code in "fd":
        return Slot(Kind.FLOAT, field, rules, value)
    if not rules.holds_pointers or value is None or is_address(value):
        return Slot(Kind.ENCODED, field, rules, value)
    library = library_of(kind) if isinstance(rules, Pointer) else None
    if library is None:
        return None
    if not hasattr(library, "torch"):
        return Slot(Kind.CUPY, field, rules, value, library)
    # A subclass may override anything, and a complex tensor may be a lazy conjugate.
    if (
        kind not in (library.torch.Tensor, library.torch.nn.Parameter)
        or value.is_complex()
    ):
        return None
    return Slot(Kind.TENSOR, field, rules, value, library)
