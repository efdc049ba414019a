"""Makes a launch cheap once the slow path has accepted one like it.

1. The slow path checks a launch in full, and starts it.
2. `LaunchPlans.learn` turns its arguments into a plan: the checks that are left when
   their types and dtypes are known, and the traced arithmetic of the size check.
3. Later launches replay the plan, in the C extension or else in a generated method.

A plan has no error messages. A launch that no plan accepts takes the slow path, which
raises if it must.
"""

from collections.abc import Hashable
from functools import cached_property
from typing import Any, Protocol
from weakref import WeakSet

from .. import emulation, native
from ..arrays.readers import read
from ..backends.protocol import Timer
from ..config import Config
from ..contracts.tracer import LEAST, MOST, Program
from ..modules.module import Module, lock
from ..native import encoding
from ..native.slots import ANY_RANK, Slot, Slots, slots_for
from ..native.specs import ProgramSpec
from ..native.target import Target
from ..types.kinds import kinds_of
from .dispatcher import Checked, Submission, written_by

_MOST_PLANS = 32  # the most plans that one kernel keeps
_MOST_KINDS = 256  # the most kinds of launch that one kernel tries to plan
# The most traces of one kind of launch, whose sizes may take different branches.
_MOST_TRACES = 4


class _Holder(Protocol):
    def forget(self) -> None: ...


# Set within `profile`. Only the slow path can time a launch, so no plan is then made.
profiler: Timer | None = None

holders: WeakSet[_Holder] = WeakSet()  # everything that holds plans


def forget_all() -> None:
    """Drop every plan, so that all launches and calls take the slow path again."""
    for holder in list(holders):
        holder.forget()


# Drop the plans when emulation starts or stops, since a launch with no arrays would
# still match its old plan.
emulation.after_change.append(forget_all)


class LaunchPlans:
    """The launch plans of one kernel or family.

    Attributes:
        made: The plans. The C extension reads this list, so it is changed in place.
        names: The parameters' names, if every overload has the same. The extension
            reads this list too, to put keyword arguments in order.
    """

    def __init__(self, launch_base: type, made: list[object]) -> None:
        self._launch_base, self.made = launch_base, made
        self.names: list[str] = []
        self._tries_left: dict[Hashable, int] = {}  # by kind of launch

    @cached_property
    def launch_class(self) -> Any:
        """The class of this kernel's launches, whose `__call__` is a plan in Python."""
        base = self._launch_base
        return type(base.__name__, (base,), {"__slots__": (), "__doc__": base.__doc__})

    def forget(self) -> None:
        """Drop the plans, as a reload or a profile must."""
        if "launch_class" in vars(self) and "__call__" in vars(self.launch_class):
            del self.launch_class.__call__
        self.made.clear()
        self.names.clear()
        self._tries_left.clear()

    def learn(
        self, checked: Checked, submission: Submission, config: Config, module: Module
    ) -> None:
        """Add a plan for launches like this one, unless they cannot have one."""
        target, arguments = submission.loaded, checked.arguments
        if not (checked.is_repeatable and isinstance(target, Target)):
            return
        # A plan cannot hold a lease, and can read only the arrays of a known library.
        for array in arguments.arrays:
            if array.lease is not None or not array.library:
                return
        if config.items:
            config = config.covering(target.needs)
        # A cooperative grid's limit depends on the block, so each block gets a plan.
        block = (config.block, config.shared) if target.is_cooperative(config) else None
        kind = target, kinds_of(arguments.given), block
        if len(self.made) >= _MOST_PLANS or len(self._tries_left) >= _MOST_KINDS:
            return
        if self._tries_left.get(kind) == 0:
            return
        with lock:  # A reload or a profile may have begun since the launch.
            if checked.overload.build is module.build() and not profiler:
                holders.add(self)
                self._add(kind, target, checked, config)

    def _add(
        self, kind: Hashable, target: Target, checked: Checked, config: Config
    ) -> None:
        tries_left = self._tries_left.get(kind, _MOST_TRACES) - 1
        self._tries_left[kind] = 0  # Only a plan with a program is worth making again.
        signature, given, *_ = checked.arguments
        slots = slots_for(signature.fields, target.ordinal, given)
        if slots is None or (checked.has_rivals and slots.may_take_other_overloads()):
            return
        slots.mark_written({held.offset for held in written_by(checked)})
        program = ProgramSpec()
        if checked.bounds or any(slot.rank != ANY_RANK for slot in slots):
            try:
                program = _program_for(slots, checked)
            except LookupError:
                return
            self._tries_left[kind] = tries_left
        spec = encoding.launch_spec(target, slots, program, config)
        # Making the class is slow, and the extension has no use for it.
        launches: Any = self._launch_base if native.extension else self.launch_class
        if plan := encoding.launch_plan(spec, otherwise=launches.__call__):
            self.made.append(plan)
            if not native.extension:
                launches.__call__ = plan


def _program_for(slots: Slots, checked: Checked) -> ProgramSpec:
    """Trace the arithmetic of a launch: the sizes of its spans, and its size check.

    The program starts with a register for each slot, which holds its array's size.
    A slot with a rank also gets registers for its array's address, shape and strides,
    and its `first_register` is set to the first of them.

    Raises:
        LookupError: If the size check needs an array that has no slot.
    """
    program = Program(len(slots))
    for index, slot in enumerate(slots):
        if slot.rank == ANY_RANK:
            continue
        if slot.library:
            first = len(program.registers)
            _trace_layout(program, slot)
        else:  # The bytes of a tensor map are compared with its array's registers.
            first = slots[slot.array_slot].first_register
        slots[index] = slot._replace(first_register=first)
    if checked.bounds:
        checked.bounds.trace(program, slots.arrays, checked.arguments)
    return ProgramSpec(*program.packed())


def _trace_layout(program: Program, slot: Slot) -> None:
    """Give an array its registers. For a span or mdspan, also store its sizes."""
    array, span = read(slot.sample), slot.ctype
    _, shape, strides = program.array(array)
    if not span:  # It is the array of a tensor map.
        return
    numbers = span.measure(shape, strides, array.dtype)
    for (_, integer, offset), number in zip(span.sizes, numbers, strict=True):
        # Testing a tracer records guards, here that the number fits its field.
        bool(max(integer.low, LEAST) <= number <= min(integer.high, MOST))
        program.store(number, slot.offset + offset, integer.size)
