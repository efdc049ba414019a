"""Adds a plan for the kind of launch that has just been accepted."""

from collections.abc import Callable, Hashable
from typing import Any

from ...launching.build import Args, Checked
from ...launching.choice import kinds_of
from ...launching.config import Config
from ...launching.writes import written_by
from ..loaded_kernel import CudaKernel
from . import native, native_plan
from .plans import Plans, learners
from .slots import ANY_RANK, Slots, slots_for

_MOST_PLANS, _MOST_KINDS = 32, 256
# For the launches of one kind, whose sizes may take different branches.
_MOST_TRACES = 4


class Learner:
    def __init__(
        self, plans: Plans, program_for: Callable[[Slots, Checked], object]
    ) -> None:
        self._plans, self._program_for = plans, program_for
        self._tries: dict[Hashable, int] = {}  # those that each kind of launch has left

    def forget(self) -> None:
        self._plans.forget()
        self._tries.clear()

    def is_new(self, loaded: CudaKernel, args: Args, config: Config) -> bool:
        room = len(self._plans.made) < _MOST_PLANS and len(self._tries) < _MOST_KINDS
        return room and self._tries.get(_key(loaded, args, config), 1) > 0

    def learn(
        self, loaded: CudaKernel, checked: Checked, config: Config, is_family: bool
    ) -> None:
        plans, key = self._plans, _key(loaded, checked.args, config)
        tries_left, self._tries[key] = self._tries.get(key, _MOST_TRACES) - 1, 0
        learners.add(self)
        slots = slots_for(loaded, checked.args, with_parts=bool(native.extension))
        if slots is None or (is_family and slots.hide_kinds()):
            return
        slots.mark_written({held.offset for held in written_by(checked)})
        program: Any = (), ()
        if checked.prototype.bounds or any(slot.rank != ANY_RANK for slot in slots):
            try:
                program = self._program_for(slots, checked)
            except LookupError:
                return
            self._tries[key] = tries_left
        if native.extension:
            plan = native_plan.plan(loaded, slots, program, config)
        else:
            from .python_plan import plan as python_plan

            if plan := python_plan(loaded, slots, program, plans.launch_class.__call__):
                plans.launch_class.__call__ = plan
        if plan:
            plans.made.append(plan)


def _key(loaded: CudaKernel, args: Args, config: Config) -> Hashable:
    """What one plan is for. A cooperative grid's limit depends on its blocks."""
    blocks = loaded.is_cooperative(config) and (config.block, config.shared)
    return loaded, kinds_of(args), blocks
