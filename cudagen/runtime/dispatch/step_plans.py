"""Turns the call of a composite into a plan.

The plan launches nothing itself. It repeats the checks of the rehearsal, and then calls
each step, which replays a plan of its own.
"""

import sys
from operator import itemgetter
from typing import Any

from ..contracts.steps import Values, Walk, by_position
from ..schema.contracts import Step
from ..types.signature import Args, Kwargs
from .function import Function
from .recorder import Recorder, can_be_read, is_traceable
from .rehearsal import Rehearsal, by_shapes, rehearse


def learn_steps(
    function: Function, args: Args, kwargs: Kwargs, made: Rehearsal
) -> None:
    """Add a plan for calls of a composite like this one, if they can have one."""
    call, calls = made.call, list(made.calls())
    values = *call.args, *call.kwargs.values()
    if made.sizes.copied or not (
        can_be_read(call.arrays) and all(map(is_traceable, values))
    ):
        return
    # A step allocates its results with the library of its own arrays.
    if not all(each.call.is_repeatable and each.call.arrays for each in calls):
        return
    if not function.plans.may_trace(call, *(each.sizes.member for each in calls)):
        return
    recorder = Recorder(call, args, kwargs, call.arrays[0])
    recorder.guard_modes(function.returns is None, function.autocast)
    first_effect, kept = len(recorder.steps), function.returned_names(made.sizes.member)
    traced = rehearse(function, recorder.call, kept, by_shapes)
    walk = _Recording(function, traced, recorder)
    objects = walk.take_steps(recorder.operands(walk.member), kept)
    result = recorder.returned([objects[n] for n in kept], function.returns is not None)
    function.plans.keep(recorder.plan(first_effect, result))


class _Recording(Walk):
    """Records the steps of a call. Its arrays are the indices of a plan's objects."""

    def __init__(
        self, function: Function, traced: Rehearsal, recorder: Recorder
    ) -> None:
        super().__init__(traced.sizes)
        self._function, self._recorder = function, recorder

    def call(self, step: Step, arguments: Values, wanted: tuple[str, ...]) -> Values:
        recorder, callee = self._recorder, self._function.sibling(step.function)
        objects = {
            n: recorder.value(v) if v is True else v for n, v in arguments.items()
        }
        args, kwargs = by_position(callee.members[0].inputs, objects)
        results = recorder.call_of(callee.returning(wanted), args, kwargs)
        arrays = [
            recorder.step("call", itemgetter(i), [results]) for i in range(len(wanted))
        ]
        self.release(results)
        return dict(zip(wanted, arrays, strict=True))

    def copy(self, step: Step, source: int, target: int | None) -> int:
        recorder = self._recorder
        if target is None:
            return recorder.step("call", recorder.library.copy, [source])
        recorder.step("call", recorder.library.assign, [target, source])
        return target

    def sliced(self, array: int, index: Any) -> int:
        return self._recorder.sliced(array, index)

    def computed(self, value: Any) -> int:
        # A plan knows a dtype's name by identity, and each step has a plan of its own.
        return self._recorder.value(sys.intern(value) if type(value) is str else value)

    def release(self, array: int) -> None:
        self._recorder.step("release", operands=[array])
