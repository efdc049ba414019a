"""Makes a launch cheap once one like it has been accepted.

After the slow path accepts a launch, the kinds of its arguments become a plan: the
checks that are left when those kinds are known. The C extension replays it, or else a
generated method does. A plan has no messages. A launch that it does not recognise or
accept takes the slow path, which raises if it must.
"""

from collections.abc import Hashable
from functools import cached_property
from typing import Any
from weakref import WeakSet

from .. import native
from ..arrays.readers import read
from ..backends.protocol import Timer
from ..config import Config
from ..contracts.tracer import LEAST, MOST, Program
from ..modules.module import Module, lock
from ..native import encoding
from ..native.slots import ANY_RANK, Slots, slots_for
from ..native.target import Target
from ..types.kinds import kinds_of
from .dispatcher import Checked, Submission, written_by

# Making a plan takes longer than a launch, and a kernel may be launched only once.
LAUNCHES_WITHOUT = 1

_MOST_PLANS, _MOST_KINDS = 32, 256
_MOST_TRACES = 4  # for launches of one kind, whose sizes may take different branches

# Times every launch within `profile`. Plans take no timer, so none is made meanwhile.
profiler: Timer | None = None

holders: WeakSet[Any] = WeakSet()  # Each has plans, and can `forget` them.


def forget_all() -> None:
    """Drop every plan, so that all launches and calls take the slow path again."""
    for holder in list(holders):
        holder.forget()


class LaunchPlans:
    """The plans of one kernel or family."""

    def __init__(self, launch_base: type, made: list[Any]) -> None:
        """`launch_base` is the class of its launches. C reads the list `made`."""
        self._launch_base, self.made = launch_base, made
        # C reads this too: the parameters' names, if every overload has the same.
        self.names: list[str] = []
        self._launches_without = LAUNCHES_WITHOUT  # those that are still to come
        self._tries: dict[Hashable, int] = {}  # those that each kind of launch has left

    @cached_property
    def launch_class(self) -> Any:
        """A class for this kernel's launches alone. A Python plan is its `__call__`."""
        base = self._launch_base
        return type(base.__name__, (base,), {"__slots__": (), "__doc__": base.__doc__})

    def forget(self) -> None:
        if "launch_class" in vars(self) and "__call__" in vars(self.launch_class):
            del self.launch_class.__call__
        self.made.clear()
        self.names.clear()
        self._tries.clear()

    def learn(
        self, checked: Checked, submission: Submission, config: Config, module: Module
    ) -> None:
        """Add a plan for launches like this one, if they can have one and lack it."""
        target, arguments = submission.loaded, checked.arguments
        if self._launches_without > 0:
            self._launches_without -= 1
            return
        if not (checked.is_repeatable and isinstance(target, Target)):
            return
        for array in arguments.arrays:
            if array.lease is not None or not (array.library and array.library.facts):
                return
        config = config.covering(target.needs) if config.items else config
        # A cooperative grid's limit depends on its blocks.
        blocks = target.is_cooperative(config) and (config.block, config.shared)
        kind = target, kinds_of(arguments.given), blocks
        has_room = len(self.made) < _MOST_PLANS and len(self._tries) < _MOST_KINDS
        if not (has_room and self._tries.get(kind, 1)):
            return
        with lock:  # A reload or a profile may have begun since the launch.
            if checked.overload.build is module.build() and not profiler:
                holders.add(self)
                self._add(kind, target, checked, config)

    def _add(
        self, kind: Hashable, target: Target, checked: Checked, config: Config
    ) -> None:
        tries_left, self._tries[kind] = self._tries.get(kind, _MOST_TRACES) - 1, 0
        signature, given, *_ = checked.arguments
        slots = slots_for(
            signature.fields, target.ordinal, given, bool(native.extension)
        )
        if slots is None or (checked.has_rivals and slots.hide_kinds()):
            return
        slots.mark_written({held.offset for held in written_by(checked)})
        program: Any = (), ()
        if checked.bounds or any(slot.rank != ANY_RANK for slot in slots):
            try:
                program = _program_for(slots, checked)
            except LookupError:
                return
            self._tries[kind] = tries_left
        if native.extension:
            plan = encoding.plan(target, slots, program, config)
        elif plan := target.python_plan(slots, program, self.launch_class.__call__):
            self.launch_class.__call__ = plan
        if plan:
            self.made.append(plan)


def _program_for(slots: Slots, checked: Checked) -> tuple[Any, ...]:
    """Trace the arithmetic of a launch: the sizes of its views, and its size check.

    The first registers hold the arrays' sizes, and `slots` are given their others.
    Raises LookupError if an array that must be checked has no slot.
    """
    program = Program(len(slots))
    for index, slot in enumerate(slots):
        if slot.rank == ANY_RANK:
            continue
        if slot.library:
            slots[index] = slot._replace(first=len(program.registers))
            _trace_view(program, slot.sample, slot.rules, slot.offset)
        else:  # A tensor map
            slots[index] = slot._replace(first=slots[slot.array].first)
    if checked.bounds:
        checked.bounds.trace(program, slots.arrays, checked.arguments)
    return program.packed()


def _trace_view(program: Program, value: object, view: Any, offset: int) -> None:
    array = read(value)
    _, shape, strides = program.array(array)
    numbers = view.measure(shape, strides, array.dtype) if view else ()
    for (_, index, at), number in zip(view.sizes if view else (), numbers, strict=True):
        bool(max(index.low, LEAST) <= number <= min(index.high, MOST))  # Two guards
        program.store(number, offset + at, index.size)
