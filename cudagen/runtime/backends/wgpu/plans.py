"""The fast path of shaders: repeats a dispatch that the slow path has accepted.

A plan is kept under a key that holds everything its checks looked at: the shape, dtype
and device of each array, and the other arguments' values. Whatever has no plan, or
fails here, takes the slow path, which raises if it must.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from ...arrays.array import Array as Described
from ...arrays.array import is_view
from ...arrays.views import unwrapped
from ...config import Config
from ...contracts.binding import Binding
from ...contracts.bounds import Bounds
from ...contracts.member import Given, Member
from ...errors import Refusal
from ...modules.build import Overload
from ...schema.contracts import returned
from ...types.base import Field
from ...types.signature import Args, Arguments, Kwargs
from ..protocol import PreparedLaunch
from .arrays import Array, fill, new_array, on_host
from .bindings import is_resource
from .devices import device_of, facts_of_buffer, kind_of
from .dispatch import Dispatch, PreparedDispatch
from .libraries import np, wgpu
from .types import Buffer, is_on_device

_MOST_PLANS = 256
_Plan = TypeVar("_Plan")

# Shortcuts that compute `_read_array`'s key, for types that are bound unchanged.
# `GPUBuffer` is added when first seen, as each of wgpu's back ends has a subclass.
_QUICK_KEYS: dict[type, Callable[[Any], object]] = {
    Array: attrgetter("__cudagen_key__")
}


class _Plans(dict[object, _Plan]):
    """Plans by their keys. It starts afresh when it is full."""

    def add(self, key: object, plan: _Plan) -> _Plan:
        if len(self) >= _MOST_PLANS:
            self.clear()
        self[key] = plan
        return plan


class _DispatchPlan(NamedTuple):
    dispatch: Dispatch
    data: bytes  # the packed values of the dispatch that it was made from
    fits: Callable[[bytes], bool] | None  # tells if other values pass the size check


class DispatchPlans:
    """The plans of one entry's plain dispatches, in one build."""

    def __init__(self, overload: Overload) -> None:
        self.signature = overload.signature
        self._takes_array = [isinstance(f.ctype, Buffer) for f in self.signature.fields]
        self._values = [
            index
            for index, field in enumerate(self.signature.fields)
            if not is_resource(field)
        ]
        self._exact = _Plans[tuple[Dispatch, bytes]]()
        self._for_any_values = _Plans[_DispatchPlan]()

    def replay(self, config: Config, args: Args) -> bool:
        """Dispatch if there is a plan, and return whether there was."""
        if not (read := self._read(config, args)):
            return False
        objects, keys = read
        key = tuple(keys)
        exact = self._exact.get(key)
        if not exact:  # If only the packed values are new, check only those.
            plan = self._for_any_values.get(self._without_values(keys, args))
            if not plan or (data := self._repacked(plan, args)) is None:
                return False
            exact = self._exact.add(key, (plan.dispatch, data))
        exact[0].run(objects, exact[1])
        return True

    def learn(
        self,
        config: Config,
        arguments: Arguments,
        bounds: Bounds | None,
        prepared: PreparedLaunch,
    ) -> None:
        """Add a plan for a dispatch that the slow path has just made."""
        assert isinstance(prepared, PreparedDispatch)
        if read := self._read(config, arguments.given):
            fits = bounds.for_same_arrays(arguments) if bounds else None
            plan = _DispatchPlan(prepared.dispatch, prepared.data, fits)
            key = self._without_values(read[1], arguments.given)
            self._for_any_values.add(key, plan)

    def _repacked(self, plan: _DispatchPlan, args: Args) -> bytes | None:
        """Return a plan's data with these values, or None if one fails a check."""
        data = plan.data
        try:
            for index in self._values:
                data = _with_value(data, self.signature.fields[index], args[index])
        except Refusal:
            return None
        return data if not plan.fits or plan.fits(data) else None

    def _read(
        self, config: Config, args: Args
    ) -> tuple[list[Any], list[object]] | None:
        """Return what each parameter binds, and a key for each and for the config."""
        if len(args) != len(self._takes_array):
            return None
        objects, keys = [*args], list[object]()
        try:
            for index, takes_array in enumerate(self._takes_array):
                value = args[index]
                if not takes_array:
                    key = _key_of_value(value)
                elif quick := _QUICK_KEYS.get(type(value)):
                    key = quick(value)
                else:
                    objects[index], key = _read_array(value)
                keys.append(key)
        except Refusal:
            return None
        keys.append(config)
        return objects, keys

    def _without_values(self, keys: list[object], args: Args) -> object:
        """Join `keys` into one key, with None in place of each packed value's key."""
        for index in self._values:
            if not is_on_device(args[index]):
                keys[index] = None
        return tuple(keys)


class _CallPlan(NamedTuple):
    dispatch: Dispatch
    data: bytes  # the packed values of the call that it was made from
    sources: Sequence[str | None]  # the operand that each parameter binds
    made: Mapping[str, tuple[Any, ...]]  # the arguments of `new_array`, by operand
    fills: Mapping[str, float]


class CallPlans:
    """The plans of one entry's calls, in one build."""

    MISSED = object()  # the result of a call that no plan took

    def __init__(self, member: Member) -> None:
        self.member, self._plans = member, _Plans[_CallPlan]()
        self._arrays = {name for name, o in member.operands.items() if o.is_array}
        self._inputs = [each.name for each in member.inputs]
        self._outputs = [each.name for each in member.outputs]
        needed = (n for n, each in enumerate(member.inputs, 1) if not each.default)
        # The fewest arguments that a call can have.
        self._fewest = max(needed, default=0)
        self._has_optional_output = any(each.is_optional for each in member.outputs)
        # An argument that only fills a field, and that the contract does not compute
        # with, may differ between calls of one plan.
        self._passed_on = [
            (name, leaf.field)
            for leaf in member.leaves
            for name in {each.name for each in leaf.operands} - member.computed_with
            if not is_resource(leaf.field)
        ]
        self._unkeyed = {name for name, _ in self._passed_on}
        self._rivals = [  # the pairs of arrays that may need a copy if they overlap
            pair
            for pair in combinations(sorted(self._arrays), 2)
            if not all(each.const for name in pair for each in member.ctypes[name])
        ]

    def replay(self, args: Args, kwargs: Kwargs) -> Any:
        """Make a call if there is a plan, and else return MISSED."""
        try:
            is_plain = not (kwargs or self._has_optional_output)
            if not (is_plain and self._fewest <= len(args) <= len(self._inputs)):
                given = self.member.bind(args, kwargs)
            else:  # The rest have defaults.
                given = dict(zip(self._inputs, args, strict=False))
            objects, key = self._read(given)
            if not (plan := self._plans.get(key)):
                return self.MISSED
            data = plan.data
            for name, field in self._passed_on:
                if name in given:
                    data = _with_value(data, field, given[name])
            for name, layout in plan.made.items():
                objects[name] = new_array(*layout)
            for name, value in plan.fills.items():
                fill(objects[name], value, name in plan.made)
        except Refusal:
            return self.MISSED
        plan.dispatch.run(list(map(objects.get, plan.sources)), data)  # type: ignore[arg-type]
        return returned([given[n] if n in given else objects[n] for n in self._outputs])

    def learn(
        self,
        given: Given,
        binding: Binding,
        arrays: Mapping[str, Described],
        prepared: PreparedLaunch,
    ) -> None:
        """Add a plan for a call that the slow path has just made.

        `given` are the arguments as passed, and `arrays` as the shader got them.
        """
        assert isinstance(prepared, PreparedDispatch)
        if binding.copied or binding.member.contract.copies:
            return
        sources: list[str | None] = [None] * len(prepared.objects)
        for leaf, value in zip(binding.member.leaves, binding.leaves, strict=True):
            if is_resource(leaf.field):
                sources[leaf.path[0]] = binding.source_of(leaf, value)
        made = {
            name: (array.shape, array.lease.dtype, array.device)
            for name, array in arrays.items()
            if name in binding.made
        }
        plan = _CallPlan(prepared.dispatch, prepared.data, sources, made, binding.fills)
        with suppress(Refusal):
            self._plans.add(self._read(given)[1], plan)

    def _read(self, given: Given) -> tuple[Given, object]:
        """Return what each operand binds, and the call's key, or raise a Refusal."""
        objects = given.copy()
        keys: list[object] = [*given]
        for name, value in given.items():
            if name not in self._arrays:
                key = name in self._unkeyed or _key_of_value(value)
            elif quick := _QUICK_KEYS.get(type(value)):
                key = quick(value)
            else:
                objects[name], key = _read_array(value)
            keys.append(key)
        for pair in self._rivals:
            one, other = objects.get(pair[0]), objects.get(pair[1])
            if one is not None and other is not None and _may_overlap(one, other):
                if one is not other:
                    raise Refusal(ValueError, "arrays that may overlap")
                keys.append(pair)
        return objects, tuple(keys)


def _with_value(data: bytes, field: Field, value: object) -> bytes:
    """Return packed arguments with one field replaced, or raise a Refusal."""
    _, ctype, offset = field
    return data[:offset] + ctype.encode(value, []) + data[offset + ctype.size :]


def _may_overlap(one: Any, other: Any) -> bool:
    """Return whether two arrays have one buffer, or have overlapping host ranges."""
    if type(one) is np.ndarray:
        return type(other) is np.ndarray and np.may_share_memory(one, other)
    buffer = getattr(one, "__cudagen_buffer__", one)
    return buffer is getattr(other, "__cudagen_buffer__", other)


def _read_array(value: Any) -> tuple[Any, object]:
    """Return what a buffer's argument binds, and its part of the plan's key."""
    kind = type(value)
    if isinstance(value, wgpu.GPUBuffer):
        return value, _QUICK_KEYS.setdefault(kind, facts_of_buffer)(value)
    if kind is np.ndarray:
        return value, (value.shape, value.dtype, value.flags.writeable)
    if hasattr(kind, "__cudagen_buffer__"):  # It may be a standalone package's.
        return value, value.__cudagen_key__
    if value is None:
        return None, None
    if is_view(kind):
        array, key = _read_array(unwrapped(value))
        return array, (key, value.raw)
    return _read_array(np.asarray(on_host(value)))


def _key_of_value(value: Any) -> object:
    """Return a key that two values share only if they check and pack alike."""
    kind = type(value)
    if kind is int or value is None:
        return value
    if kind is float:
        return value.hex()
    if type_ := getattr(value, "__cudagen_type__", None):
        fields = value.__dict__
        return type_, *fields, *map(_key_of_value, fields.values())
    if kind in (bool, bytes):
        return kind, value
    if kind in (tuple, list):
        return kind, *map(_key_of_value, value)
    if kind is np.ndarray or isinstance(value, np.generic):
        return kind, value.shape, value.dtype, value.tobytes()
    if isinstance(value, (wgpu.GPUTexture, wgpu.GPUTextureView, wgpu.GPUSampler)):
        return kind, device_of(value), kind_of(value)
    if is_on_device(value):
        return kind, _read_array(value)[1]
    return object()  # It equals nothing, so the value is checked every time.
