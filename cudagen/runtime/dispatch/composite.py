"""Calls a composite, which is a function of several steps.

1. Bind the composite's own contract.
2. Rehearse the steps, so that a wrong call raises before anything is launched.
3. Call each step, as any other function is called. It has its own plans.
4. Make a plan that repeats the checks of 1 and 2, and then the calls of 3.
"""

import copy
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from ..arrays.array import HOST, Array
from ..arrays.readers import note_write
from ..arrays.views import raw, unwrapped
from ..contracts.sizes import Sizes
from ..contracts.steps import CompositeMember, Values, Walk, by_position
from ..errors import refusals_about, refusals_of
from ..schema.contracts import Step
from ..types.signature import Args, Kwargs
from .calls import Call, allocate, check_assumptions, copy_of
from .function import Function
from .rehearsal import Rehearsal, by_shapes, rehearse, with_limits
from .step_plans import learn_steps


class Composite(Function):
    """A function of steps, in one build."""

    _member_class = CompositeMember

    def require_types(self, args: Args, kwargs: Kwargs) -> None:
        with suppress(ValueError, OverflowError):  # The call itself will say so.
            rehearse(self, self.read(args, kwargs, None), (), by_shapes)

    def _make(self, call: Call, args: Args, kwargs: Kwargs) -> Any:
        kept = self.returned_names(call.candidates[0])
        rehearsal = rehearse(self, call, kept, with_limits)
        sizes = rehearsal.sizes
        _require_one_device(sizes)
        check_assumptions(sizes, sizes.arrays)
        passed = sizes.member.bind(args, kwargs)
        for name in sizes.copied:
            passed[name] = _as_argument(copy_of(sizes, name))
        arrays = _Execution(self, rehearsal).take_steps(passed, kept)
        learn_steps(self, args, kwargs, rehearsal)
        return self.packed([arrays[name] for name in kept])


def _require_one_device(sizes: Sizes) -> None:
    """Raise unless one device can reach all arrays. Each step checks only some."""
    member, holders = sizes.member, dict[object, str]()
    for name, array in sizes.arrays.items():
        pointer = next(iter(member.pointers_of(name)), None)
        if pointer and array.memory is HOST and all(array.shape):
            with refusals_of(sizes.display_name, name, pointer.name):
                member.overload.build.backend.reach(copy.copy(array))
        elif pointer and array.device is not None and all(array.shape):
            holders.setdefault(array.device, name)
    if len(holders) > 1:
        one, other, *_ = holders.values()
        problem = f"{one} and {other} are on different devices; move them to one"
        raise ValueError(f"{sizes.display_name}: {problem}")


class _Execution(Walk):
    """Runs the steps of a call. Its arrays are those of the caller's library."""

    def __init__(self, function: Function, rehearsal: Rehearsal) -> None:
        super().__init__(rehearsal.sizes)
        self._function, self._rehearsal = function, rehearsal
        self._backend = self.member.overload.build.backend

    def call(self, step: Step, arguments: Values, wanted: tuple[str, ...]) -> Values:
        callee = self._function.sibling(step.function).returning(wanted)
        made = self._allocated(step, arguments, wanted)
        args, kwargs = by_position(callee.members[0].inputs, arguments | made)
        return dict(zip(wanted, callee(*args, **kwargs), strict=True)) | made

    def _allocated(
        self, step: Step, arguments: Values, wanted: Collection[str]
    ) -> Values:
        """Allocate a step's results, if none of its own arrays has a library."""
        arrays = list(filter(None, map(self._backend.read, arguments.values())))
        if any(array.library or array.footprint for array in arrays):
            return {}
        return {
            own: _as_argument(self._allocate(step.results[own]))
            for own in wanted
            if arguments.get(own, True) is True
        }

    def _allocate(self, name: str) -> Array:
        like = self._rehearsal.given[name]
        return allocate(self.sizes, name, tuple(like.shape), str(like.dtype))

    def copy(self, step: Step, source: Any, target: Any) -> Any:
        name = step.results[""]
        into = self._allocate(name) if target is None else self._read(target)
        with refusals_about(self.sizes.display_name, f"{name} or its source"):
            self._backend.assign(into, self._read(source))
        note_write(into.source)
        return into.source

    def sliced(self, array: Any, index: Any) -> Any:
        described = self._read(array)
        if described.library or described.footprint:
            return unwrapped(array)[index, ...]
        return described.sliced(index)

    def _read(self, value: Any) -> Array:
        array = self._backend.read(value)
        assert array
        return array if array is value else array.of(value)


def _as_argument(array: Array) -> Any:
    """Convert an array that we allocated to its library's object, if there is one."""
    if array.source is None:
        return array
    return array.source if array.dtype else raw(array.source)
