"""Hands plans to the C extension, as named tuples that it calls specs.

The extension reads a spec's fields by name, and validates them once. It raises
ValueError for a malformed spec, which is a bug in cudagen. A sound spec may still be
beyond its limits, and then there is no plan, and the slow path does the work.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import Any, NamedTuple

from .. import native
from ..config import NOTHING, Config
from ..schema.description import Dimensions
from .slots import ENCODED, FLOAT, NO_ARRAYS, SAME, Ranges, Slot
from .target import DriverFields, ProgramSpec, Target

Checks = tuple[tuple[str, int, int, int], ...]  # (fact, least, most, step)

_MOST_INT64 = 2**63 - 1
_BEYOND_THE_EXTENSION = NotImplementedError, OverflowError


class SlotSpec(NamedTuple):
    """A `Slot`, reduced to what C needs of it."""

    kind: str
    sample: object
    checks: Checks
    helpers: tuple[object, ...]  # whatever else a slot of this kind needs
    offset: int
    size: int
    rank: int
    first_register: int
    parent: int
    key: str | int


class PlanSpec(NamedTuple):
    """A launch plan, which `plan.h` replays."""

    slots: tuple[SlotSpec, ...]  # one for each argument, and then for each part
    argument_count: int
    size: int  # the bytes of the packed arguments
    param_offsets: tuple[int, ...]
    program: ProgramSpec
    written: tuple[int, ...]  # the slots of the arrays that the kernel changes
    # Tells the array library that the kernel writes those arrays.
    note_write: Callable[[Any], object] | None
    driver: DriverFields
    device: int
    limits: Checks  # the limits of every launch
    special_limits: Checks  # the further limits of a clustered or cooperative launch
    cluster: Dimensions  # the cluster that the kernel was compiled for, or zeros
    grid_sync: bool


class Step(NamedTuple):
    """One step of a call plan, which makes one object.

    The objects of a call are its arguments, and then one from each step.

    | Kind | What it makes |
    |---|---|
    | `constant` | The payload |
    | `int`, `float` | The number in the register that is its one operand |
    | `tuple` | A tuple of its operands, which are indices of objects |
    | `call` | The result of calling the payload with those objects |
    | `expect` | Nothing of use. It is a guard; its payload is (function, result) |
    """

    kind: str
    payload: object = None
    operands: tuple[int, ...] = ()


class CallSpec(NamedTuple):
    """A call plan, which `call.h` replays."""

    inputs: tuple[SlotSpec, ...]
    keywords: tuple[str, ...]  # the names of the last inputs
    steps: tuple[Step, ...]
    first_effect: int  # the first step that changes anything which the caller can see
    result: int  # the object that the call returns
    program: ProgramSpec = ProgramSpec()
    launch: object = None  # a launch plan, unless the last steps make the call
    arguments: tuple[int, ...] = ()  # the objects that the launch takes
    # The registers that hold the grid, block, cluster and `shared`. The last may be -1.
    shape_registers: tuple[int, ...] = ()


def launch_plan(
    target: Target, slots: Sequence[Slot], program: ProgramSpec, config: Config
) -> object | None:
    """Make a launch plan in C, or return None if the extension cannot replay it.

    Args:
        target: The loaded kernel.
        slots: What to check and pack of each argument and part.
        program: The arithmetic that checks the arrays' sizes.
        config: The shape of a launch that the slow path has accepted.
    """
    written = tuple(index for index, slot in enumerate(slots) if slot.is_written)
    library = slots[written[0]].library if written else None
    limits, special_limits = target.allowed_shapes(config)
    spec = PlanSpec(
        slots=slot_specs(slots),
        argument_count=len(target.signature.fields),
        size=target.signature.layout.size,
        param_offsets=target.offsets,
        program=program,
        written=written,
        note_write=library.note_write if library else None,
        driver=target.driver_fields(),
        device=target.ordinal,
        limits=_checks(limits),
        special_limits=_checks(special_limits),
        cluster=target.needs.cluster or NOTHING,
        grid_sync=target.needs.grid_sync,
    )
    return _if_supported(native.extension.plan, spec)


def call_plan(spec: CallSpec) -> object | None:
    """Make a call plan in C, or return None if the extension cannot replay it."""
    return _if_supported(native.extension.call_plan, spec)


def slot_specs(slots: Sequence[Slot]) -> tuple[SlotSpec, ...]:
    """Return slots in the form that the extension reads."""
    return tuple(
        SlotSpec(
            kind=slot.kind,
            sample=slot.sample,
            checks=_checks(slot.ranges),
            helpers=_helpers(slot),
            offset=slot.offset,
            size=slot.ctype.size if slot.ctype else 0,
            rank=slot.rank,
            first_register=slot.first_register,
            parent=slot.parent,
            key=slot.key,
        )
        for slot in slots
    )


def _if_supported(make: Callable[[Any], object], spec: object) -> object | None:
    try:
        return make(spec)
    except _BEYOND_THE_EXTENSION:
        return None


def _helpers(slot: Slot) -> tuple[object, ...]:
    if slot.library:
        return slot.library.native_helpers(slot.sample)
    if slot.kind == FLOAT:  # The least magnitude that the slot must refuse.
        overflow = slot.ctype.limit if slot.ctype else inf
        return (min([overflow, *(allowed.stop for _, allowed in slot.ranges)]),)
    if slot.kind == ENCODED:
        return (partial(slot.ctype.encode, arrays=NO_ARRAYS),)
    return (slot.sample,) if slot.kind == SAME else ()


def _checks(ranges: Ranges) -> Checks:
    return tuple(
        (fact, allowed.start, min(allowed.stop - 1, _MOST_INT64), allowed.step)
        for fact, allowed in ranges
    )
