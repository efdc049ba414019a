"""Turns the call of a composite into a plan.

The plan launches nothing itself. It checks the call, and then calls each step, which
replays a plan of its own.

If the call changes a caller's array or a module's variable, the plan first repeats all
of the rehearsal's checks. Otherwise it checks only shapes and `@require` lines, since a
step that raises later leaves nothing behind.
"""

import sys
from collections.abc import Collection, Container
from functools import partial
from math import inf
from operator import itemgetter
from typing import Any

from ..arrays.array import Array
from ..backends.limits import Shape, limits_on_any_gpu
from ..contracts.binding import Binding
from ..contracts.sizes import Sizes
from ..contracts.steps import Values, Walk, add_location, by_position
from ..contracts.tracer import LEAST, MOST, Tracer, pinned, value_of
from ..schema.contracts import Step
from ..types.base import CType
from ..types.numbers import Floating
from ..types.pointer import Pointer
from ..types.signature import Args, Kwargs
from .calls import Call, written
from .function import Function
from .recorder import Recorder, can_be_passed_on
from .rehearsal import Rehearsal, abstract_arguments, by_shapes, in_full, rehearse


def learn_steps(
    function: Function, args: Args, kwargs: Kwargs, made: Rehearsal
) -> None:
    """Add a plan for calls of a composite like this one, if they can have one."""
    call, calls = made.call, list(made.calls())
    if made.sizes.copied or not can_be_passed_on(call):
        return
    # Each step needs an array argument, whose library will allocate its results.
    if not all(each.call.is_repeatable and each.call.arrays for each in calls):
        return
    if not function.plans.may_trace(call, *(each.sizes.member for each in calls)):
        return
    recorder = Recorder(call, args, kwargs, call.arrays[0])
    recorder.guard_modes(function.returns is None, function.autocast)
    first_effect, kept = len(recorder.steps), function.returned_names(made.sizes.member)
    has_effects = written(made.sizes) or made.sizes.member.is_ordered
    choose = _guarding_limits if has_effects else by_shapes
    traced = rehearse(function, recorder.call, kept, choose)
    walk = _Recording(function, traced, recorder)
    objects = walk.take_steps(recorder.operands(walk.member), kept)
    result = recorder.returned([objects[n] for n in kept], function.returns is not None)
    function.plans.keep(recorder.plan(first_effect, result))


def _guarding_limits(call: Call, wanted: Collection[str]) -> Sizes:
    """Bind a traced call, and record the checks of `with_limits` as guards."""
    binding = in_full(call, wanted)
    if isinstance(binding, Binding):
        kernel, arguments = binding.member.flat, abstract_arguments(binding)
        for field, value in zip(kernel.signature.fields, arguments, strict=True):
            _guard_argument(field.ctype, value)
        if all(binding.config.grid):
            needs = kernel.info.needs
            shape = Shape.of(binding.config, needs, device=0)
            for check in limits_on_any_gpu(needs).checks:
                _guard(getattr(shape, check.fact), check.allowed)
    return binding


def _guard_argument(ctype: CType, value: Any) -> None:
    """Guard an array's alignment or a float's range. `Binding` guards integers."""
    if type(value) is Array and isinstance(ctype, Pointer):
        for check in ctype.checks:
            _guard(getattr(value, check.fact), check.allowed)
    elif type(value) is Tracer and isinstance(ctype, Floating) and ctype.limit < inf:
        bool(-ctype.limit < value < ctype.limit)  # This records guards.


def _guard(number: Any, allowed: Container[Any]) -> None:
    """Have each replay check that a traced number lies in a range."""
    if type(number) is Tracer and isinstance(allowed, range):
        bool(max(allowed.start, LEAST) <= number <= min(allowed[-1], MOST))
        if allowed.step > 1:
            bool(number % allowed.step == 0)


def _call_step(callee: Function, location: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call a step of a plan. An error names the step, as on the slow path."""
    try:
        return callee(*args, **kwargs)
    except Exception as error:
        add_location(error, location)
        raise


class _Recording(Walk):
    """Records a composite's steps in a plan.

    In this walk, each array is represented by its index among the `Recorder`'s objects.
    """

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
        call = partial(_call_step, callee.returning(wanted), self.location)
        results = recorder.call_of(call, args, kwargs)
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
        # A register would turn a bool into an int, which may select another overload.
        if type(value_of(value)) is bool:
            value = pinned(value)
        # The step's own plan compares a dtype's name by identity.
        return self._recorder.value(sys.intern(value) if type(value) is str else value)

    def release(self, array: int) -> None:
        self._recorder.step("release", operands=[array])
