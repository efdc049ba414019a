"""Makes a call cheap once it has been accepted.

After a launch succeeds, the types of its arguments become a plan: the checks that are
left when those types are known. A plan has no messages. A call that it does not
recognise or accept takes the full path, which raises if it must.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

if TYPE_CHECKING:
    from ...launching.back_end import Timer

# Making a plan takes longer than a launch, and a kernel may be launched only once.
LAUNCHES_WITHOUT = 1

# For every launch within `profile`. Plans take no timer, so none is made meanwhile.
profiler: Timer | None = None

learners: WeakSet[Any] = WeakSet()  # Each has plans to `forget`.


def forget_all() -> None:
    for learner in list(learners):
        learner.forget()


class Plans:
    """Those of one kernel or family."""

    def __init__(self, launch_base: type, made: list[Any]) -> None:
        self._launch_base = launch_base
        self.launches_without = LAUNCHES_WITHOUT  # those that are still to come
        self.made = made  # The extension reads this very list.
        # And this. It has the parameters' names, if they are the same for every plan.
        self.names: list[str] = []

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
