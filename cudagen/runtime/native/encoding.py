"""Turns slots into specs, and hands those to the C extension, or else to Python.

The extension reads a spec's fields by name, and validates them once. It raises
ValueError for a malformed spec, which is a bug in cudagen. A sound spec may still be
beyond either executor, and then there is no plan, and the slow path does the work.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from math import inf
from typing import cast

from .. import native
from ..config import NOTHING, Config
from .slots import ENCODED, FLOAT, NO_ARRAYS, SAME, Ranges, Slot
from .specs import CallSpec, Checks, PlanSpec, ProgramSpec, SlotSpec
from .target import Target

_MOST_INT64 = 2**63 - 1
_BEYOND_THE_EXECUTOR = NotImplementedError, OverflowError


def launch_spec(
    target: Target, slots: Sequence[Slot], program: ProgramSpec, config: Config
) -> PlanSpec:
    """Describe a launch plan.

    Args:
        target: The loaded kernel.
        slots: What to check and pack of each argument and part.
        program: The arithmetic that checks the arrays' sizes.
        config: The shape of a launch that the slow path has accepted.
    """
    written = tuple(index for index, slot in enumerate(slots) if slot.is_written)
    library = slots[written[0]].library if written else None
    limits, special_limits = target.allowed_shapes(config)
    return PlanSpec(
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


def launch_plan(spec: PlanSpec, otherwise: Callable[..., None]) -> object | None:
    """Make a launch plan, or return None if it cannot be replayed.

    In Python it is a `__call__` for launches, which calls `otherwise` if it declines.
    """
    with suppress(*_BEYOND_THE_EXECUTOR):
        if native.extension:
            return cast(object, native.extension.plan(spec))
        from . import python_plans  # With the extension, it is never needed.

        return python_plans.launch_plan(spec, otherwise)
    return None


def call_plan(spec: CallSpec) -> object | None:
    """Make a call plan, or return None if it cannot be replayed."""
    with suppress(*_BEYOND_THE_EXECUTOR):
        if extension := native.extension:
            launch = spec.launch and extension.plan(spec.launch)
            return cast(object, extension.call_plan(spec._replace(launch=launch)))
        from . import python_plans

        return python_plans.call_plan(spec)
    return None


def slot_specs(slots: Sequence[Slot]) -> tuple[SlotSpec, ...]:
    """Return slots in the form that the executors read."""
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
