"""Works out what a plan must still check of arguments whose types and dtypes it knows.

Each argument gets a slot. If it has parts, as a struct, a tuple or a view does, each
part gets a slot too. The slots are made breadth first, so those of the arguments come
first, and every part comes after its parent.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from ..arrays.array import Array, Library, is_view
from ..arrays.readers import library_of
from ..types.base import YES, CType, Field
from ..types.kinds import type_decides
from ..types.numbers import Floating, Integer
from ..types.pointer import DTYPE_FACTS, Pointer, is_address

# The kinds of slot. An array's kind is the name of its library.
INTEGER = "integer"
FLOAT = "float"
ENCODED = "encoded"  # Python checks and packs the value, as on the slow path.
BYTES = "bytes"  # The value is its own bytes.
# These three pack nothing.
WHOLE = "whole"  # Only the value's type is checked.
SEQUENCE = "sequence"  # Its type and length are checked.
SAME = "same"  # It must be the very object that was sampled.

ANY_RANK = -1
NO_PARENT = -1

_MOST_SLOTS = 256
_MOST_ITEMS = 32  # A longer list of numbers gets one ENCODED slot.
_FIT_A_DOUBLE = range(1 - 2**53, 2**53)

Ranges = Sequence[tuple[str, range]]  # each a fact, and the values that it may have


class _NoArrays(list[Array]):
    """A list of a launch's arrays that must stay empty, since a plan keeps none."""

    def append(self, array: Array) -> None:
        raise LookupError("only the slow path can keep this array alive")


NO_ARRAYS = _NoArrays()


class Slot(NamedTuple):
    """What a plan checks and packs of one argument, or of one part of one."""

    kind: str
    sample: Any  # a value that the slow path has accepted
    ctype: Any = None  # the C++ type that it is packed as; None if it packs nothing
    offset: int = 0  # among the packed arguments
    ranges: Ranges = ()
    library: Library | None = None  # of an array
    # With a rank, the array's address, shape and strides go to a program's registers.
    rank: int = ANY_RANK
    first_register: int = 0
    array_slot: int = -1  # for the bytes of a tensor map, the slot of the map's array
    parent: int = NO_PARENT  # the slot of the value that this is a part of
    key: str | int = 0  # its attribute name or index within that value
    is_written: bool = False  # The kernel changes this array.


class _Pending(NamedTuple):
    """An argument or part that is waiting for its slot."""

    value: Any
    ctype: Any = None  # None if nothing of it is packed
    offset: int = 0
    path: tuple[int, ...] = ()  # the index of its argument, and then of each field
    waived: tuple[str, ...] = ()  # the facts that `strided` or `raw` leaves unchecked
    parent: int = NO_PARENT
    key: str | int = 0
    ready: Slot | None = None  # its slot, if its parent has already made that


class Slots(list[Slot]):
    """The slots of one launch: one for each argument, and then one for each part."""

    def __init__(self, device: int, with_parts: bool) -> None:
        self._on_device = "device", range(device, device + 1)
        self._with_parts = with_parts
        self._queue: list[_Pending] = []
        self.arrays: dict[tuple[int, ...], int] = {}  # each array's slot, by its path

    def fill(self, fields: Sequence[Field], args: Sequence[object]) -> None:
        """Make the slots of `args`, or raise LookupError if no plan can check one."""
        for index, (field, value) in enumerate(zip(fields, args, strict=True)):
            self._queue.append(_Pending(value, field.ctype, field.offset, (index,)))
        for item in self._queue:  # Making a slot adds its parts to the queue.
            slot = item.ready or self._slot(item)
            self.append(slot._replace(parent=item.parent, key=item.key))
            if len(self._queue) > _MOST_SLOTS:
                raise LookupError("the arguments have too many parts")

    def mark_written(self, offsets: Collection[int]) -> None:
        """Mark the arrays whose pointers or tensor maps are at these offsets."""
        for index, slot in enumerate(self):
            if slot.library and slot.offset in offsets:
                self[index] = slot._replace(is_written=True)

    def may_take_other_overloads(self) -> bool:
        """Return whether the slots could accept values that suit another overload."""
        return any(s.kind == ENCODED and not type_decides(s.sample) for s in self)

    def _slot(self, item: _Pending) -> Slot:
        value, offset, kind = item.value, item.offset, type(item.value)
        ctype = item.ctype.for_value(value)
        if isinstance(ctype, Integer) and kind in (int, bool) and ctype.size <= 8:
            return Slot(INTEGER, value, ctype, offset, _ranges_of(ctype))
        if isinstance(ctype, Floating) and kind in (int, float) and ctype.code in "fd":
            # A plan converts through a double, which would round a large int twice.
            may_round_twice = kind is int and ctype.code == "f"
            ranges = [("real", _FIT_A_DOUBLE)] if may_round_twice else []
            return Slot(FLOAT, value, ctype, offset, ranges)
        if isinstance(ctype, Pointer) and library_of(kind):
            return self._array(item, ctype)
        if self._with_parts and (slot := self._compound(item, ctype)):
            return slot
        is_address_or_none = value is None or is_address(value)
        if hasattr(value, "__cudagen_bytes__") or (
            ctype.holds_pointers and not is_address_or_none
        ):
            raise LookupError("it holds an array that no slot would check")
        return Slot(ENCODED, value, item.ctype, offset)

    def _array(self, item: _Pending, pointer: Pointer | None) -> Slot:
        """Make an array's slot. With no `pointer`, it is checked but not packed."""
        library = library_of(type(item.value))
        if not (library and library.plannable(item.value)):
            raise LookupError("plans cannot read the arrays of its library")
        ranges = [self._on_device]
        if pointer:
            ranges += [r for r in _ranges_of(pointer) if r[0] not in item.waived]
            self.arrays[item.path] = len(self)
        return Slot(library.name, item.value, pointer, item.offset, ranges, library)

    def _compound(self, item: _Pending, ctype: Any) -> Slot | None:
        """Make the slot of a value that a plan can take apart, and queue its parts.

        Return None if only its type's `encode` can pack the value.
        """
        value, kind = item.value, type(item.value)
        if value is None:
            packs_as_zeros = not any(ctype.encode(None, NO_ARRAYS))
            return Slot(WHOLE, None) if packs_as_zeros else None
        if kind is bytes:
            return Slot(BYTES, value, item.ctype, item.offset)
        if is_view(kind):
            return self._view(item) if isinstance(ctype, Pointer) else None
        if hasattr(value, "__cudagen_latest__"):
            return self._tensor_map(item)
        if hasattr(ctype, "measure") and library_of(kind):  # A span or an mdspan
            slot = self._array(item, ctype.like)
            return slot._replace(ctype=ctype, rank=len(value.shape))
        if built_as := getattr(value, "__cudagen_type__", None):  # A struct
            if ctype.like:  # A contract's paths index `like`, not the struct's fields.
                return None
            self._queue_same("__cudagen_type__", built_as)
            fields = {field.name: vars(value)[field.name] for field in ctype.fields}
            self._queue_fields(item, ctype, fields)
            return Slot(WHOLE, value)
        plain = ctype.like or ctype
        if kind in (tuple, list) and (
            plain.holds_pointers or len(value) <= _MOST_ITEMS
        ):
            self._queue_fields(item, plain, dict(enumerate(value)))
            return Slot(SEQUENCE, value)
        return None

    def _view(self, item: _Pending) -> Slot:
        """Make the slot of `strided(array)` or `raw(array)`, which is a named tuple."""
        view = item.value
        waived = ("contiguous", "writable") if view.raw else ("contiguous",)
        self._queue_part(
            0, item._replace(value=view.array, waived=item.waived + waived)
        )
        self._queue_same(1, view.raw)
        return Slot(SEQUENCE, view)

    def _tensor_map(self, item: _Pending) -> Slot:
        """Reuse the encoded map while its array's address and layout are unchanged."""
        array, latest = item.value.array, item.value.__cudagen_latest__
        rank = len(array.shape)
        slot = self._array(_Pending(array, offset=item.offset), None)
        ranges = [*slot.ranges, ("writable", YES)] if latest.written else slot.ranges
        slot = slot._replace(ranges=ranges, rank=rank)
        array_slot = self._queue_slot("array", slot)

        parent = self._queue_slot("__cudagen_latest__", Slot(SEQUENCE, latest))
        data = Slot(BYTES, latest.data, item.ctype, item.offset, rank=rank)
        self._queue_slot(0, Slot(SAME, latest.dtype), parent)
        self._queue_slot(1, Slot(SAME, latest.written), parent)
        self._queue_slot(2, data._replace(array_slot=array_slot), parent)
        return Slot(WHOLE, item.value)

    def _queue_fields(
        self, item: _Pending, whole: CType, parts: dict[Any, Any]
    ) -> None:
        for index, (key, value) in enumerate(parts.items()):
            _, ctype, offset = whole.part(index)
            path = *item.path, index
            self._queue_part(key, _Pending(value, ctype, item.offset + offset, path))

    def _queue_same(self, key: str | int, value: object) -> None:
        self._queue_slot(key, Slot(SAME, value))

    def _queue_slot(self, key: str | int, slot: Slot, parent: int | None = None) -> int:
        return self._queue_part(key, _Pending(slot.sample, ready=slot), parent)

    def _queue_part(
        self, key: str | int, part: _Pending, parent: int | None = None
    ) -> int:
        """Queue a part, and return the index that its slot will have.

        Its parent is by default the slot that is now being made.
        """
        parent = len(self) if parent is None else parent
        self._queue.append(part._replace(parent=parent, key=key))
        return len(self._queue) - 1


def slots_for(
    fields: Sequence[Field],
    device: int,
    args: Sequence[object],
    with_parts: bool = True,
) -> Slots | None:
    """Return the slots for arguments like `args`, or None if they can have no plan.

    Args:
        fields: The kernel's parameters.
        device: The ordinal of the GPU that every array must be on.
        args: Arguments that the slow path has accepted.
        with_parts: Whether the parts of a value may get slots of their own.
    """
    slots = Slots(device, with_parts)
    try:
        slots.fill(fields, args)
    except LookupError:
        return slots_for(fields, device, args, False) if with_parts else None
    # Two libraries have two streams, and only the slow path orders one after the other.
    libraries = {slot.library for slot in slots if slot.library}
    checks = (allowed for slot in slots for _, allowed in slot.ranges)
    are_ranges = all(isinstance(allowed, range) for allowed in checks)
    return slots if are_ranges and len(libraries) < 2 else None


def _ranges_of(ctype: CType) -> list[tuple[str, Any]]:
    """Return a type's checks, except those that an array's dtype already settles."""
    return [(c.fact, c.allowed) for c in ctype.checks if c.fact not in DTYPE_FACTS]
