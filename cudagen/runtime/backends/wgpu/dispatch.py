"""A checked dispatch, which can run again with other arrays of the same kinds."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

from ...errors import refusals_about
from ...schema.description import Dimensions
from ..protocol import Timer
from .arrays import allocate, copy_bytes, download, require_usable, upload
from .bindings import Bindings, Staged
from .layouts import HostArray, counterparts
from .libraries import np, wgpu


class Dispatch:
    """A dispatch that has passed its checks. It keeps none of its arrays alive."""

    def __init__(
        self,
        entry: Any,
        pipeline: wgpu.GPUComputePipeline,
        groups: Dimensions,
        bindings: Bindings,
    ) -> None:
        """Note how to bind each parameter. `entry` is a `LoadedEntry`."""
        self._entry, self._pipeline, self._groups = entry, pipeline, groups
        self._fields, self._staged = bindings.fields, bindings.staged
        self._resident, self._cramped = bindings.resident, bindings.cramped
        self._sizes = bindings.sizes
        # For each value: where it is among the packed arguments, and its padding.
        self._values = [
            (index, slice(offset, offset + ctype.size), bytes(-ctype.size % 4))
            for index, (_, ctype, offset) in enumerate(self._fields)
            if index in bindings.values
        ]
        self._written = [i for i, each in self._staged.items() if each.is_written]
        is_lasting = not (bindings.direct or self._staged or bindings.has_new_arrays)
        self._may_keep_groups = is_lasting and not self._cramped

    def run(self, objects: Sequence[Any], data: bytes) -> None:
        """Copy host arrays in, submit, and copy back those that are written.

        `objects` has what each parameter binds, and `data` the packed values.
        """
        entry, bound, may_keep = self._entry, list(objects), self._may_keep_groups
        for index, place, padding in self._values:
            bound[index] = data[place] + padding
        for index in self._resident:
            bound[index] = objects[index].__cudagen_buffer__
            may_keep = may_keep and not objects[index].__cudagen_lent__
        if self._staged:
            self._stage(objects, bound)
        buffers = bound.copy()
        moved = self._enlarge(objects, bound) if self._cramped else ()
        groups = entry.kept_groups(bound) if may_keep else entry.new_groups(bound)
        for own, larger, _ in moved:
            copy_bytes(entry.device, own, larger)
        entry.submit(self._pipeline, self._groups, bound, groups)
        for own, larger, is_written in moved:
            if is_written:
                copy_bytes(entry.device, larger, own)
        for index in self._written:
            if (staged := self._staged[index]).comes_back:
                packed = download(entry.device, buffers[index], *staged.packed)
                for target, source in counterparts(objects[index], packed):
                    target[...] = source

    def _stage(self, objects: Sequence[Any], bound: list[Any]) -> None:
        """Make a buffer for each host array, and put it in `bound`."""
        device = self._entry.device
        twins = self._twins(objects) if len(self._written) > 1 else {}
        for index, staged in self._staged.items():
            if index in twins:
                bound[index] = bound[twins[index]]
            elif staged.goes_in:
                bound[index] = upload(device, _packed(objects[index], staged))
            else:
                bound[index] = allocate(device, staged.size)

    def _twins(self, objects: Sequence[Any]) -> dict[int, int]:
        """Map each parameter that repeats a written array to the first that has it.

        Both must share one buffer, or the second copy back would undo the first.
        """
        twins: dict[int, int] = {}
        for one, other in combinations(self._written, 2):
            pair = objects[one], objects[other]
            if not np.shares_memory(*pair):
                continue
            places = {(each.ctypes.data, each.strides) for each in pair}
            if len(places) > 1 or self._staged[one] != self._staged[other]:
                names = f"{self._fields[one].name} and {self._fields[other].name}"
                raise ValueError(
                    f"{self._entry.display_name}: {names} overlap, and both are copied "
                    "back; pass separate arrays"
                )
            twins.setdefault(other, one)
        return twins

    def _enlarge(
        self, objects: Sequence[Any], bound: list[Any]
    ) -> list[tuple[wgpu.GPUBuffer, wgpu.GPUBuffer, bool]]:
        """Replace each buffer that is too small to bind with a larger one.

        Returns each old buffer, its new one, and whether the shader writes it.
        """
        larger: dict[tuple[wgpu.GPUBuffer, int], wgpu.GPUBuffer] = {}
        moved = []
        for index in self._cramped:
            field: Any = self._fields[index]
            if index in self._resident:
                with refusals_about(self._entry.display_name, field.name):
                    require_usable(objects[index])
            key = own, size = bound[index], self._sizes[index]
            if key not in larger:
                larger[key] = allocate(self._entry.device, size)
            bound[index] = larger[key]
            moved.append((own, bound[index], field.ctype.is_written))
        return moved


class PreparedDispatch(NamedTuple):
    """A dispatch with its arguments."""

    dispatch: Dispatch
    objects: Sequence[Any]
    data: bytes

    def start(self, timer: Timer | None) -> None:
        self.dispatch.run(self.objects, self.data)


def _packed(array: HostArray, staged: Staged) -> HostArray:
    """Return a host array with the padding that the shader expects."""
    if staged.packed is staged.plain:
        return array
    packed = np.zeros(*staged.packed)
    for source, target in counterparts(array, packed):
        target[...] = source
    return packed
