"""A checked dispatch as data, which serves all later ones with the same shapes."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from operator import attrgetter
from typing import Any, TypeVar

from ..arrays.array import is_view
from ..arrays.views import unwrapped
from ..description.schema import Dimensions
from .arrays import (
    Array,
    allocate,
    as_words,
    copy_bytes,
    download,
    on_host,
    require_copyable,
    upload,
)
from .devices import device_of, facts_of_buffer
from .layouts import Dtype, Shape, counterparts
from .libraries import np, wgpu
from .sampling import kind_of

Layout = tuple[Shape, Dtype]
Name = str | int  # of an operand, or the index of a parameter

_MOST_PLANS = 256
_Planned = TypeVar("_Planned")


# The fields of a named tuple are slower to read.
@dataclass(frozen=True, slots=True)
class Staged:
    """An array that gets a new buffer for the dispatch."""

    plain: Layout  # as the caller has it
    packed: Layout  # as the shader has it
    size: int
    is_given: bool = False  # It is a host array, and is copied in.
    comes_back: bool = False


@dataclass(frozen=True, slots=True)
class Plan:
    device: Any
    entry: Any  # a `LoadedEntry`
    pipeline: Any
    groups: Dimensions
    slots: list[bytes | Name]  # what each parameter gets
    staged: dict[Name, Staged]
    # The index and name of each parameter that gets
    of_staged: list[tuple[int, Name]]  # a new buffer,
    resident: list[tuple[int, Name]]  # an `Array`,
    direct: list[tuple[int, Name]]  # or one of wgpu's objects.
    fills: list[tuple[Name, Layout, float]]
    rivals: dict[Name, str]  # the labels of host arrays that come back, if several do
    # The parameters whose arrays are smaller than WebGPU will bind, as where a struct
    # ends in padding: the index, the label, the least size, and whether it is written.
    cramped: list[tuple[int, str, int, bool]]

    def run(self, objects: Any, values: list[Any]) -> None:
        """It adds the arrays that it makes to `objects`, which `read` gave.

        `values` is a copy of its slots, which it fills.
        """
        device, entry, staged = self.device, self.entry, self.staged
        may_keep = not (self.direct or staged or self.cramped)
        for index, name in self.direct:
            values[index] = objects[name]
        for index, name in self.resident:
            array = objects[name]
            values[index] = array.__cudagen_buffer__
            if array.__cudagen_lent__:
                may_keep = False
        made: dict[Name, Any] = {}
        if staged:
            twins = self._twins(objects) if self.rivals else {}
            for name, each in staged.items():
                if not each.is_given:
                    made[name] = allocate(device, each.size)
                elif name in twins:
                    made[name] = made[twins[name]]
                else:
                    made[name] = upload(device, _packed(objects[name], each))
            for index, name in self.of_staged:
                values[index] = made[name]
        moved = self._enlarge(objects, values) if self.cramped else ()
        bound = entry.kept_groups(values) if may_keep else entry.new_groups(values)
        for name, (shape, dtype), value in self.fills:
            buffer = made.get(name) or objects[name].__cudagen_buffer__
            device.queue.write_buffer(buffer, 0, as_words(np.full(shape, value, dtype)))
        if 0 not in self.groups:
            for own, larger, _ in moved:
                copy_bytes(device, own, larger)
            entry.submit(self.pipeline, self.groups, values, bound)
            for own, larger, is_written in moved:
                if is_written:
                    copy_bytes(device, larger, own)
        for name in made:
            each = staged[name]
            if each.comes_back:
                packed = download(device, made[name], *each.packed)
                given = objects[name] if each.is_given else None
                objects[name] = _unpacked(packed, each, given)
            elif not each.is_given:
                shape, dtype = each.plain
                objects[name] = Array(made[name], shape, dtype, device, False)

    def _enlarge(self, objects: Any, values: list[Any]) -> list[tuple[Any, Any, bool]]:
        """Give the cramped parameters larger buffers, and return the old and new."""
        larger: dict[tuple[Any, int], Any] = {}
        moved = []
        for index, label, size, is_written in self.cramped:
            if (name := self.slots[index]) not in self.staged:
                require_copyable(self.entry.title, label, objects[name])
            own = values[index]
            if (own, size) not in larger:
                larger[own, size] = allocate(self.device, size)
            values[index] = larger[own, size]
            moved.append((own, values[index], is_written))
        return moved

    def _twins(self, objects: Any) -> dict[Name, Name]:
        """An array that is passed twice gets one buffer, or a result would be lost."""
        twins: dict[Name, Name] = {}
        for one, other in combinations(self.rivals, 2):
            pair = objects[one], objects[other]
            if not np.shares_memory(*pair):
                continue
            places = {(each.ctypes.data, each.strides) for each in pair}
            if len(places) > 1 or self.staged[one] != self.staged[other]:
                raise ValueError(
                    f"{self.entry.title}: {self.rivals[one]} and {self.rivals[other]} "
                    "overlap, and both are copied back; pass a copy"
                )
            twins.setdefault(other, one)
        return twins


class Plans(dict[object, _Planned]):
    def add(self, key: object, plan: _Planned) -> _Planned:
        if len(self) >= _MOST_PLANS:
            self.clear()
        self[key] = plan
        return plan


def _packed(array: Any, staged: Staged) -> Any:
    if staged.packed is staged.plain:
        return array
    packed = np.zeros(*staged.packed)
    for source, target in counterparts(array, packed):
        target[...] = source
    return packed


def _unpacked(packed: Any, staged: Staged, array: Any) -> Any:
    if array is None:
        if staged.packed is staged.plain:
            return packed
        array = np.zeros(*staged.plain)
    for target, source in counterparts(array, packed):
        target[...] = source
    return array


# What gives the key that `read` would, for a type that is used as it is. The class of
# buffers joins when it is met, as each of wgpu's back ends has its own.
QUICK_KEYS: dict[type, Callable[[Any], object]] = {Array: attrgetter("__cudagen_key__")}


def read(value: Any) -> tuple[Any, object]:
    """An argument for a buffer, and all of it that a plan depends on."""
    kind = type(value)
    if isinstance(value, wgpu.GPUBuffer):
        return value, QUICK_KEYS.setdefault(kind, facts_of_buffer)(value)
    if kind is np.ndarray:
        return value, (value.shape, value.dtype, value.flags.writeable)
    if hasattr(kind, "__cudagen_buffer__"):  # Also that of a standalone package.
        return value, value.__cudagen_key__
    if value is None:
        return None, None
    if is_view(kind):
        array, key = read(unwrapped(value))
        return array, (key, value.raw)
    return read(np.asarray(on_host(value)))


def key_of_value(value: Any) -> object:
    """Equal only for two that are checked alike and have the same bytes."""
    kind = type(value)
    if kind is int or value is None:
        return value
    if kind is float:
        return value.hex()
    if type_ := getattr(value, "__cudagen_type__", None):
        fields = value.__dict__
        return type_, *fields, *map(key_of_value, fields.values())
    if kind in (bool, bytes):
        return kind, value
    if kind in (tuple, list):
        return kind, *map(key_of_value, value)
    if kind is np.ndarray or isinstance(value, np.generic):
        return kind, value.shape, value.dtype, value.tobytes()
    if isinstance(value, (wgpu.GPUTexture, wgpu.GPUTextureView, wgpu.GPUSampler)):
        return kind, device_of(value), kind_of(value)
    if is_on_device(value):
        return kind, read(value)[1]
    return object()


def is_on_device(value: Any) -> bool:
    return hasattr(type(value), "__cudagen_buffer__") or isinstance(
        value, wgpu.GPUBuffer
    )
