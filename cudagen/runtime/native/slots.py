"""What is left to check of each argument, once its type and dtype are known.

An argument that has parts, such as a struct or a view, has a slot for each too.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from ..arrays.array import Array, Library, is_view
from ..arrays.readers import library_of
from ..types.base import YES, Field
from ..types.kinds import type_decides
from ..types.numbers import Floating, Integer
from ..types.pointer import DTYPE_FACTS, Pointer, is_address

INTEGER, FLOAT, ENCODED = "integer", "float", "encoded"  # The last is checked in full.
BYTES = "bytes"
# These pack nothing. They check an object's type, and then its identity or its length.
WHOLE, SAME, SEQUENCE = "whole", "same", "sequence"

ANY_RANK = -1
_MOST_SLOTS, _MOST_ITEMS = 256, 32  # A longer list of numbers is packed by Python.
_WAIVED = {
    False: ("contiguous",),
    True: ("contiguous", "writable"),
}  # by a view's `raw`
_FIT_A_DOUBLE = range(1 - 2**53, 2**53)

Ranges = Sequence[tuple[str, range]]  # by fact


class _NoArrays(list[Array]):
    def append(self, array: Array) -> None:
        raise LookupError("only the slow path keeps a texture alive")


NO_ARRAYS = _NoArrays()


class Slot(NamedTuple):
    kind: str  # one of those above, or the name of a library
    sample: Any  # a value that was accepted
    rules: Any = None  # the type whose rules apply to it, if it is packed
    offset: int = 0
    ranges: Ranges = ()
    library: Library | None = None
    rank: int = ANY_RANK  # of an array whose axes are wanted, or of a map's array
    first: int = 0  # of the registers that hold that array's address and axes
    array: int = -1  # of a tensor map: the slot of its array
    parent: int = -1  # the slot that it is a part of
    key: str | int = 0  # its name or index there
    is_written: bool = False  # A launch tells its library so.


class Place(NamedTuple):
    """A value among the arguments."""

    value: Any
    ctype: Any = None  # None if nothing is packed of it
    offset: int = 0
    path: tuple[int, ...] = ()  # as a contract's leaves have it
    waived: tuple[str, ...] = ()
    parent: int = -1
    key: str | int = 0
    ready: Slot | None = None  # its slot, if its parent has settled that


class Slots(list[Slot]):
    """Those of the arguments, and then those of their parts."""

    def __init__(self, device: int, with_parts: bool) -> None:
        self._here = "device", range(device, device + 1)
        self._with_parts = with_parts
        self._places: list[Place] = []
        self.arrays: dict[tuple[int, ...], int] = {}  # their slots, by their paths

    def fill(self, fields: Sequence[Field], args: Sequence[Any]) -> None:
        """A LookupError if no plan can check one of them."""
        for index, ((_, ctype, at), value) in enumerate(zip(fields, args, strict=True)):
            self._places.append(Place(value, ctype, at, (index,)))
        for place in self._places:  # It grows meanwhile.
            slot = place.ready or self._slot(place)
            if place.parent >= 0:
                slot = slot._replace(parent=place.parent, key=place.key)
            self.append(slot)
            if len(self._places) > _MOST_SLOTS:
                raise LookupError("too many parts")

    def mark_written(self, offsets: Collection[int]) -> None:
        """Mark the arrays whose pointers or tensor maps are at these offsets."""
        for index, slot in enumerate(self):
            if slot.library and slot.offset in offsets:
                self[index] = slot._replace(is_written=True)

    def hide_kinds(self) -> bool:
        """Whether they take values that would make a family choose another member."""
        return any(s.kind == ENCODED and not type_decides(s.sample) for s in self)

    def _slot(self, place: Place) -> Slot:
        value, offset, kind = place.value, place.offset, type(place.value)
        rules = place.ctype.for_value(value)
        if isinstance(rules, Integer) and kind in (int, bool) and rules.size <= 8:
            return Slot(INTEGER, value, rules, offset, ranges_of(rules))
        if isinstance(rules, Floating) and kind in (int, float) and rules.code in "fd":
            # A plan goes through a double, which must not round an integer beforehand.
            exact = kind is int and rules.code == "f"
            return Slot(FLOAT, value, rules, offset, [("real", _FIT_A_DOUBLE)] * exact)
        if isinstance(rules, Pointer) and library_of(kind):
            return self._array(place, rules)
        if self._with_parts and (slot := self._with_its_parts(place, rules)):
            return slot
        is_address_or_none = value is None or is_address(value)
        if hasattr(value, "__cudagen_bytes__") or (
            rules.holds_pointers and not is_address_or_none
        ):
            raise LookupError("it holds an array")
        return Slot(ENCODED, value, place.ctype, offset)

    def _array(self, place: Place, rules: Pointer | None) -> Slot:
        value, library = place.value, library_of(type(place.value))
        if not (library and library.plannable(value)):
            raise LookupError("its library has no reader")
        own = ranges_of(rules) if rules else []
        ranges = [self._here, *(each for each in own if each[0] not in place.waived)]
        if rules:
            self.arrays[place.path] = len(self)
        return Slot(library.name, value, rules, place.offset, ranges, library)

    def _with_its_parts(self, place: Place, rules: Any) -> Slot | None:
        value, kind = place.value, type(place.value)
        if value is None:
            is_zeros = not any(rules.encode(None, NO_ARRAYS))
            return Slot(WHOLE, None) if is_zeros else None
        if kind is bytes:
            return Slot(BYTES, value, place.ctype, place.offset)
        if is_view(kind):
            if not isinstance(rules, Pointer):
                return None
            waived = place.waived + _WAIVED[value.raw]
            self._part(0, place._replace(value=value.array, waived=waived))
            self._same(1, value.raw)
            return Slot(SEQUENCE, value)
        if hasattr(value, "__cudagen_latest__"):
            return self._tensor_map(place)
        if hasattr(rules, "measure") and library_of(kind):  # A span, or the like
            slot = self._array(place, rules.like)
            return slot._replace(rules=rules, rank=len(value.shape))
        if built_as := getattr(value, "__cudagen_type__", None):
            if rules.like:  # Its paths are those of what it stands for.
                return None
            self._same("__cudagen_type__", built_as)
            self._fields(
                place, rules, {f.name: vars(value)[f.name] for f in rules.fields}
            )
            return Slot(WHOLE, value)
        items = rules.like or rules
        if kind in (tuple, list) and (
            items.holds_pointers or len(value) <= _MOST_ITEMS
        ):
            self._fields(place, items, dict(enumerate(value)))
            return Slot(SEQUENCE, value)
        return None

    def _tensor_map(self, place: Place) -> Slot:
        """It is packed as it last was, if its array is where and as it was then."""
        array, latest = place.value.array, place.value.__cudagen_latest__
        slot = self._array(Place(array, offset=place.offset), None)._replace(
            rank=len(array.shape)
        )
        slot = slot._replace(
            ranges=[*slot.ranges, *[("writable", YES)] * latest.written]
        )
        own = self._part("array", Place(array, ready=slot))
        whole = self._part(
            "__cudagen_latest__", Place(latest, ready=Slot(SEQUENCE, latest))
        )
        packed = Slot(
            BYTES, latest.data, place.ctype, place.offset, rank=slot.rank, array=own
        )
        for index, part in enumerate(
            (Slot(SAME, latest.dtype), Slot(SAME, latest.written), packed)
        ):
            self._part(index, Place(part.sample, ready=part), whole)
        return Slot(WHOLE, place.value)

    def _fields(self, place: Place, whole: Any, values: dict[Any, Any]) -> None:
        for index, (key, value) in enumerate(values.items()):
            _, ctype, offset = whole.part(index)
            path = *place.path, index
            self._part(key, Place(value, ctype, place.offset + offset, path))

    def _part(self, key: str | int, place: Place, parent: int | None = None) -> int:
        """Of the slot that is being made, unless of `parent`. Gives its index."""
        parent = len(self) if parent is None else parent
        self._places.append(place._replace(parent=parent, key=key))
        return len(self._places) - 1

    def _same(self, key: str | int, value: object) -> None:
        self._part(key, Place(value, ready=Slot(SAME, value)))


def slots_for(
    fields: Sequence[Field], device: int, args: Sequence[Any], with_parts: bool
) -> Slots | None:
    """None if no plan can check such a call, or order it with other streams."""
    slots = Slots(device, with_parts)
    try:
        slots.fill(fields, args)
    except LookupError:
        return slots_for(fields, device, args, False) if with_parts else None
    libraries = {slot.library for slot in slots} - {None}
    ranges = (allowed for slot in slots for _, allowed in slot.ranges)
    is_known = all(isinstance(allowed, range) for allowed in ranges)
    return slots if is_known and len(libraries) < 2 else None


def ranges_of(subject: Any) -> list[tuple[str, range]]:
    """Its checks, but for those that an array's dtype has settled."""
    return [(c.fact, c.allowed) for c in subject.checks if c.fact not in DTYPE_FACTS]
