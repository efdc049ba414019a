"""Makes a call cheap once it has been accepted.

After a launch succeeds, the types of its arguments become a plan: the few checks that
are left when those types are known. A plan explains nothing. A call that it does not
recognise or accept takes the full path, which alone raises.
"""

import threading
from typing import TYPE_CHECKING, Any

from . import native
from .overloads import kinds_of
from .slots import slots_for

if TYPE_CHECKING:
    from .function import Function
    from .launchable import Launchable

_MOST_PLANS, _MOST_ATTEMPTS = 32, 256

# Held to add a plan, and to change anything that makes plans wrong.
lock = threading.RLock()
suspended = False


def learn(
    kernel: "Launchable[Any]", function: "Function", args: tuple[Any, ...]
) -> None:
    attempt, entry = (function, kinds_of(args)), function.entry
    if suspended or attempt in kernel._planned:
        return
    with lock:
        full = (
            len(kernel._plans) >= _MOST_PLANS or len(kernel._planned) >= _MOST_ATTEMPTS
        )
        if suspended or full or entry.code is not kernel._module._code:
            return
        kernel._planned.add(attempt)
        plain = not (entry.grid_sync or entry.cluster or entry.block)
        slots = slots_for(entry.signature, args) if plain else None
        if slots is None:
            return
        if native.extension:
            plan = native.plan(function, slots)
        else:
            from .python_plan import plan as python_plan

            launch = kernel._planned_launch
            plan = launch.__call__ = python_plan(function, slots, launch.__call__)
        if plan:
            kernel._plans.append(plan)
