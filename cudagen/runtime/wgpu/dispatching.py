"""Plain dispatches of one entry, in one build: `entry[groups](...)`."""

import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import Any

from ..arrays.array import Array, is_view, records
from ..arrays.dtypes import item_size
from ..calls.binding.member import Member
from ..common.errors import Refusal, describe, suggest
from ..description.schema import Dimensions
from ..description.shaders import read_entry
from ..launching.build import Args, Kwargs, Prototype
from ..types.base import CType
from .devices import checked_device
from .layouts import Signs
from .libraries import wgpu
from .planning import Planner
from .plans import QUICK_KEYS, Plan, Plans, is_on_device, key_of_value, read
from .types import Buffer, Handle, override_value

Overrides = tuple[tuple[str, float], ...]
Options = tuple[Dimensions, Any, Overrides]  # the groups, and the device
_SizeCheck = Callable[[tuple[Any, ...]], None]  # of a plan's slots

_MOST_SIZES = 16  # that a plan remembers as fitting


class Dispatcher:
    def __init__(self, prototype: Prototype) -> None:
        self._prototype, self._signature = prototype, prototype.signature
        self._title = self._signature.title
        self._entry = read_entry(prototype.info.shader)
        self._takes_array = [
            isinstance(f.ctype, Buffer) for f in self._signature.fields
        ]
        self._values = [
            (index, field)
            for index, field in enumerate(self._signature.fields)
            if not isinstance(field.ctype, (Buffer, Handle))
        ]
        # By all of a dispatch; and by all but its values.
        self._plans = Plans[tuple[Plan, list[Any]]]()
        self._for_any_values = Plans[tuple[Plan, _SizeCheck | None]]()

    def options(
        self, device: object, overrides: Mapping[Any, Any]
    ) -> tuple[Any, Overrides]:
        if not isinstance(overrides, Mapping):
            raise TypeError(
                f"{self._title}: overrides takes a dict but got {describe(overrides)}"
            )
        known, values = self._entry.overrides, {}
        by_id = {each.key: name for name, each in known.items()}
        for key, value in overrides.items():
            name = by_id.get(str(key), str(key))
            if name not in known:
                cure = suggest(name, known) or f"; it has {', '.join(known) or 'none'}"
                raise ValueError(f"{self._title} has no override {name}{cure}")
            with refusing(self._title, name, known[name].dtype):
                values[name] = override_value(known[name].dtype, value)
        return checked_device(self._title, device), tuple(sorted(values.items()))

    def dispatch(self, options: Options, args: Args, kwargs: Kwargs) -> None:
        if kwargs or len(args) != len(self._takes_array):
            args = self._signature.bind(args, kwargs)
        objects = [*args]
        keys: list[object] = []
        try:
            for takes_array in self._takes_array:
                value = args[len(keys)]
                if not takes_array:
                    key = key_of_value(value)
                elif quick := QUICK_KEYS.get(type(value)):
                    key = quick(value)
                else:
                    objects[len(keys)], key = read(value)
                keys.append(key)
        except Refusal as refusal:
            refusal = refusal.within(*self._signature.params[len(keys)])
            raise refusal.error(self._title) from None
        keys.append(options)
        found = self._plans.get(key := tuple(keys))
        plan, slots = found or self._plans.add(
            key, self._plan(options, args, objects, keys)
        )
        plan.run(objects, slots.copy())

    def _plan(
        self, options: Options, args: Args, objects: list[Any], keys: list[object]
    ) -> tuple[Plan, list[Any]]:
        """With its slots. A new value needs only its own checks, and the sizes'."""
        data = {}
        for index, (name, ctype, _) in self._values:
            if not is_on_device(args[index]):
                try:
                    data[index] = ctype.encode(args[index], [])
                except Refusal as refusal:
                    raise refusal.within(name, ctype.name).error(self._title) from None
                keys[index] = None
        found = self._for_any_values.get(key := tuple(keys))
        plan, check_sizes = found or self._for_any_values.add(
            key, self._plan_for_any_values(options, args, objects, data)
        )
        slots: list[Any] = plan.slots.copy()
        for index, value in data.items():
            slots[index] = value + slots[index][len(value) :]
        if check_sizes:
            blanked = slots.copy()
            for index, at, zeros in self._blanks:
                old = blanked[index]
                blanked[index] = old[:at] + zeros + old[at + len(zeros) :]
            check_sizes(tuple(blanked))
        return plan, slots

    def _plan_for_any_values(
        self,
        options: Options,
        args: Args,
        objects: list[Any],
        data: Mapping[int, bytes],
    ) -> tuple[Plan, _SizeCheck | None]:
        groups, device, overrides = options
        planner, arrays = self._check(args, objects, data)
        # The overrides were checked for an earlier build, if it has been reloaded.
        plan = planner.plan(groups, *self.options(device, dict(overrides)))
        bounds = self._bounds(overrides)
        # A value on the device may hold the sizes.
        if not bounds or len(data) < len(self._values):
            return plan, None

        @lru_cache(_MOST_SIZES)
        def check_sizes(slots: tuple[Any, ...]) -> None:
            values: list[Any] = [0 if each else b"" for each in self._takes_array]
            for index, (_, ctype, _) in self._values:
                (values[index],) = struct.unpack_from(f"<{ctype.code}", slots[index])
            bounds.check(arrays, values, will_run=True)

        return plan, check_sizes

    @cached_property
    def _blanks(self) -> list[tuple[int, int, bytes]]:
        """Zeros for what no size depends on, so that one check serves any value."""
        places = passed_on(Member(self._prototype))
        return [(index, at, bytes(ctype.size)) for _, index, at, ctype in places]

    def _bounds(self, overrides: Overrides) -> Any:
        """An override that was not given may follow one that was, and so is unknown."""
        info, own = self._prototype.info, self._entry.overrides
        if not overrides:
            return self._prototype.bounds
        constants = {n: v for n, v in info.constants.items() if n not in own}
        info = info._replace(constants=constants | dict(overrides))
        return Prototype(self._prototype.build, info).bounds

    def _check(
        self, args: Args, objects: list[Any], data: Mapping[int, bytes]
    ) -> tuple[Planner, tuple[Array | None, ...]]:
        planner, arrays = Planner(self._prototype), list[Any]([None] * len(args))
        for index, (name, ctype, _) in enumerate(self._signature.fields):
            value = objects[index]
            with refusing(self._title, name, ctype.name):
                if isinstance(ctype, Handle):
                    planner.handle(index, index, value)
                elif isinstance(ctype, Buffer):
                    raw = is_raw(args[index])
                    arrays[index] = _plan_buffer(planner, index, ctype, value, raw)
                elif index in data:
                    planner.value(index, data[index])
                else:
                    planner.whole(index, index, value)
        return planner, tuple(arrays)


def _plan_buffer(
    planner: Planner, index: int, buffer: Buffer, value: Any, raw: bool
) -> Array | None:
    """What a contract sees of it."""
    if value is None:
        planner.absent(index)
        return None
    if isinstance(value, wgpu.GPUBuffer):
        planner.whole(index, index, value)
        dtype = buffer.dtype or "uint8"
        seen = Array.abstract(dtype, (value.size // item_size(dtype),))
    else:
        planner.array(index, index, value, not buffer.const, raw, Signs.SIGNED_TOO)
        seen = abstract(value, buffer)
    return None if raw else seen


def passed_on(member: Member) -> list[tuple[str, int, int, CType]]:
    """The arguments that only fill their fields, and so may change without a new plan.

    For each field: the argument's name, a parameter, an offset in that, and a type.
    """
    fields = member.prototype.signature.fields
    return [
        (name, index, offset - fields[index].offset, ctype)
        for (index, *_), (_, ctype, offset), _, operands in member.leaves
        for name in {each.name for each in operands} - member.computed_with
        if not isinstance(ctype, (Buffer, Handle))
    ]


def abstract(array: Any, buffer: Buffer | None) -> Array:
    """A host array or an `Array`, as a contract sees it."""
    dtype = array.dtype
    size = buffer.stride if buffer else dtype.itemsize
    return Array.abstract(records(size) if dtype.names else dtype.name, array.shape)


def is_raw(value: Any) -> bool:
    return is_view(type(value)) and bool(value.raw)


@contextmanager
def refusing(title: str, name: str, ctype: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise refusal.within(name, ctype).error(title) from None
