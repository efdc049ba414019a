"""Makes a call cheap once it has been accepted.

After a launch succeeds, the types of its arguments become a plan: the checks that are
left when those types are known. A plan has no messages. A call that it does not
recognise or accept takes the full path, which raises if it must.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from ...launching.choice import Args, Checked, kinds_of
from ...launching.config import Config
from ..loaded_kernel import CudaKernel
from . import native
from .slots import ANY_RANK, Slots, slots_for

if TYPE_CHECKING:
    from ...launching.back_end import Timer

_MOST_PLANS, _MOST_KINDS = 32, 256
_MOST_TRACES = (
    4  # for the launches of one kind, whose sizes may take different branches
)

# For every launch within `profile`. Plans take no timer, so none is made meanwhile.
profiler: Timer | None = None

learners: WeakSet[Any] = WeakSet()  # Each has plans to `forget`.


def forget_all() -> None:
    for plans in list(learners):
        plans.forget()


class Plans:
    """Those of one kernel or family."""

    def __init__(self, launch_base: type, made: list[Any]) -> None:
        self._launch_base = launch_base
        self.made = made  # The extension reads this very list.
        # And this. It has the parameters' names, if they are the same for every plan.
        self.names: list[str] = []
        self._tries: dict[Hashable, int] = {}  # those that each kind of launch has left

    @cached_property
    def launch_class(self) -> Any:
        """A class for this kernel's launches alone. A Python plan is its `__call__`."""
        base = self._launch_base
        if native.extension:  # Its plans are data, and a class is slow to make.
            return base
        return type(base.__name__, (base,), {"__slots__": (), "__doc__": base.__doc__})

    def forget(self) -> None:
        has_own_class = self._tries and self.launch_class is not self._launch_base
        if has_own_class and "__call__" in vars(self.launch_class):
            del self.launch_class.__call__
        self.made.clear()
        self.names.clear()
        self._tries.clear()

    def is_new(self, loaded: CudaKernel, args: Args, config: Config) -> bool:
        room = len(self.made) < _MOST_PLANS and len(self._tries) < _MOST_KINDS
        return room and self._tries.get(_key(loaded, args, config), 1) > 0

    def learn(
        self,
        loaded: CudaKernel,
        checked: Checked,
        config: Config,
        is_family: bool,
        program_for: Callable[[Slots, Checked], object],
    ) -> None:
        key = _key(loaded, checked.args, config)
        tries_left, self._tries[key] = self._tries.get(key, _MOST_TRACES) - 1, 0
        learners.add(self)
        slots = slots_for(loaded, checked.args, with_parts=bool(native.extension))
        if slots is None or (is_family and slots.hide_kinds()):
            return
        program: Any = (), ()
        if checked.prototype.bounds or any(slot.rank != ANY_RANK for slot in slots):
            try:
                program = program_for(slots, checked)
            except LookupError:
                return
            self._tries[key] = tries_left
        if native.extension:
            plan = native.plan(loaded, slots, program, config)
        else:
            from .python_plan import plan as python_plan

            if plan := python_plan(loaded, slots, program, self.launch_class.__call__):
                self.launch_class.__call__ = plan
        if plan:
            self.made.append(plan)


def _key(loaded: CudaKernel, args: Args, config: Config) -> Hashable:
    """What one plan is for. A cooperative grid's limit depends on its blocks."""
    blocks = loaded.is_cooperative(config) and (config.block, config.shared)
    return loaded, kinds_of(args), blocks
