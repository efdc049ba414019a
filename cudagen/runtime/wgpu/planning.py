"""Checks the arguments of a dispatch against the shader and the device."""

from collections.abc import Container
from math import prod
from typing import Any

from ..arrays.array import READ_ONLY
from ..common.errors import Refusal, describe
from ..description.schema import Dimensions
from ..description.shaders import HANDLE, IMMEDIATE, Resource, read_entry
from ..launching.build import Prototype
from .devices import default_device, device_of
from .layouts import Dtype, Fit, Signs, fit, has_tail, open_length
from .libraries import np, wgpu
from .plans import Layout, Name, Plan, Staged, is_on_device
from .sampling import layout_for
from .types import Buffer

_HANDLES = {
    "sampler": (wgpu.GPUSampler,),
    "texture": (wgpu.GPUTextureView, wgpu.GPUTexture),
    "storage_texture": (wgpu.GPUTextureView, wgpu.GPUTexture),
}
_BYTE = np.dtype("uint8")


class Planner:
    """It is told what each parameter gets, and raises a Refusal if that is wrong."""

    def __init__(self, prototype: Prototype) -> None:
        self._prototype, self._fields = prototype, prototype.signature.fields
        self.resources = read_entry(prototype.info.shader).resources
        self._slots: list[bytes | Name] = [b""] * len(self._fields)
        self._sizes = [0] * len(self._fields)
        self._staged: dict[Name, Staged] = {}
        self._resident: list[Name] = []
        self._direct: list[Name] = []
        self._devices: dict[Any, str] = {}  # with the first parameter on each
        self._coming_back: dict[Name, str] = {}
        self._fills: list[tuple[Name, Layout, float]] = []
        self._layouts: dict[int, Any] = {}  # of handles that need other than their own
        self._excess: dict[int, int] = {}  # the items of padding in each open array
        self._cramped: list[tuple[int, str, int, bool]] = []

    def value(self, index: int, data: bytes) -> None:
        self._slots[index], self._sizes[index] = data + bytes(-len(data) % 4), len(data)

    def absent(self, index: int) -> None:
        """WebGPU has no null and no empty buffer, so zeros of no length stand in."""
        buffer = self._fields[index].ctype
        assert isinstance(buffer, Buffer)
        size = buffer.least
        layout = (size,), _BYTE
        self._slots[index], self._sizes[index] = ~index, size
        self._staged[~index] = Staged(layout, layout, size)
        self._note_length(index, buffer, size, 0)

    def _note_length(self, index: int, buffer: Buffer, size: int, length: int) -> None:
        """Record by how much a buffer of `size` bytes overstates its array's length."""
        if buffer.open_end:
            offset, stride = buffer.open_end
            if excess := (size + -size % 4 - offset) // stride - length:
                self._excess[index] = excess

    def handle(self, index: int, name: Name, value: Any) -> None:
        wanted = _HANDLES.get(next(iter(self.resources[index].layout), ""), ())
        if not isinstance(value, wanted):
            names = " or ".join(kind.__name__ for kind in wanted)
            cure = f"pass a {names}" if names else "wgpu for Python cannot bind that"
            raise Refusal(TypeError, describe(value), cure)
        self._place(index, name, device_of(value), self._direct)
        declared = self.resources[index].layout
        if (layout := layout_for(value, declared)) != declared:
            self._layouts[index] = layout

    def whole(self, index: int, name: Name, value: Any) -> None:
        """A buffer, or an `Array`, of which only the size is checked."""
        ctype, space = self._fields[index].ctype, self.resources[index].space
        if space == IMMEDIATE:
            raise Refusal(TypeError, describe(value), "an immediate takes its value")
        least = ctype.least if isinstance(ctype, Buffer) else ctype.size
        if isinstance(value, wgpu.GPUBuffer):
            if not value.usage & getattr(wgpu.BufferUsage, space.upper()):
                got = f"a buffer without the usage {space.upper()}"
                raise Refusal(ValueError, got, "create it with that usage")
            if value.map_state != "unmapped":
                raise Refusal(ValueError, "a mapped buffer", "unmap it first")
            size = value.size
            self._place(index, name, device_of(value), self._direct)
        else:
            size = prod(value.shape) * value.dtype.itemsize
            self._place(index, name, value.device, self._resident)
        if size < least:
            raise Refusal(ValueError, f"{size} bytes", f"it needs at least {least}")
        self._sizes[index] = size

    def array(
        self, index: int, name: Name, value: Any, writes: bool, raw: bool, signs: Signs
    ) -> None:
        """Take a host array or an `Array`. `raw` waives its dtype, and its count."""
        layout, on_device = (value.shape, value.dtype), is_on_device(value)
        size, packed = self._fit(index, layout, raw, on_device, signs)
        if on_device:
            self._place(index, name, value.device, self._resident)
        elif writes and not value.flags.writeable and not raw:
            cure = "pass a writable array, or declare it var<storage, read>"
            raise Refusal(ValueError, READ_ONLY, cure)
        else:
            comes_back = writes and value.flags.writeable
            self._stage(name, Staged(layout, packed or layout, size, True, comes_back))
            if comes_back:
                self._coming_back[name] = self._fields[index].name
        self._assign(index, name, size, _BYTE if raw else value.dtype, writes)

    def made(
        self, index: int, name: Name, layout: Layout, is_returned: bool, on_device: bool
    ) -> None:
        """An output, or scratch."""
        size, packed = self._fit(
            index, layout, False, on_device and is_returned, Signs.EITHER
        )
        comes_back = is_returned and not on_device
        self._stage(name, Staged(layout, packed or layout, size, False, comes_back))
        self._assign(index, name, size, layout[1], True)

    def fill(self, name: Name, array: Any, value: float) -> None:
        """An output that it has been told of. `array` is the caller's, if any."""
        staged = self._staged.get(name)
        is_zeroed = array is None and repr(value) in ("0", "0.0")
        if (staged or name in self._resident) and not is_zeroed:
            layout = staged.packed if staged else (array.shape, array.dtype)
            self._fills += [(name, layout, value)] * all(layout[0])

    def _assign(
        self, index: int, name: Name, size: int, dtype: Dtype, writes: bool
    ) -> None:
        """Bind an array of `size` bytes, padding it to what WebGPU will bind."""
        if not size:
            return self.absent(index)
        buffer = self._fields[index].ctype
        assert isinstance(buffer, Buffer)
        padded = max(size, buffer.least)
        self._slots[index], self._sizes[index] = name, padded
        if size + -size % 4 < buffer.least:
            self._cramped.append(
                (index, self._fields[index].name, buffer.least, writes)
            )
        self._note_length(index, buffer, padded, open_length(buffer, dtype, size))

    def _fit(
        self, index: int, layout: Layout, raw: bool, on_device: bool, signs: Signs
    ) -> Fit:
        buffer, (shape, dtype) = self._fields[index].ctype, layout
        assert isinstance(buffer, Buffer)
        if dtype.hasobject:
            raise Refusal(TypeError, "an array of objects", "pass an array of numbers")
        found = (
            Fit(prod(shape) * dtype.itemsize)
            if raw
            else fit(buffer, shape, dtype, signs)
        )
        if found.layout and on_device:
            raise Refusal(
                ValueError,
                f"an array on the device, of shape {shape}, with no padding",
                "give each vec3 four lanes, as a contract's [n, lanes] allows, and "
                "records cudagen.wgpu.dtype()",
            )
        needed, is_exact = buffer.held.size, not (raw or has_tail(buffer.each))
        if (
            0 < found.size < buffer.stride
            or found.size < needed
            or (is_exact and found.size > needed > 0)
        ):
            got = f"an array of shape {shape}, which takes {found.size} bytes"
            least = "" if is_exact else "at least "
            raise Refusal(ValueError, got, f"it needs {least}{needed or buffer.stride}")
        if has_tail(buffer.each) and dtype.names and prod(shape) != 1:
            raise Refusal(ValueError, f"{prod(shape)} records", "pass one")
        return found

    def _stage(self, name: Name, staged: Staged) -> None:
        if self._staged.setdefault(name, staged) != staged:
            got = "an array that also fills a buffer of another layout"
            raise Refusal(ValueError, got, "pass one for each")

    def _place(self, index: int, name: Name, device: Any, among: list[Name]) -> None:
        self._slots[index] = name
        self._devices.setdefault(device, self._fields[index].name)
        among.append(name)

    def plan(
        self,
        groups: Dimensions,
        device: Any = None,
        overrides: Any = (),
    ) -> Plan:
        title = self._prototype.signature.title
        devices = ({device: "the dispatch"} if device else {}) | {
            each: name for each, name in self._devices.items() if each is not device
        }
        if len(devices) > 1:
            one, other, *_ = devices.values()
            raise ValueError(
                f"{title}: {one} and {other} are on different devices; make them on "
                "one, as with cudagen.wgpu.array(host, device)"
            )
        device = next(iter(devices), None) or default_device()
        entry: Any = self._prototype.load(device)
        if self._layouts:
            entry = entry.with_layouts(self._layouts)
        limit = "max-compute-workgroups-per-dimension"
        for axis, count in zip("xyz", groups, strict=True):
            entry.enforce(
                limit, f"it has {{}} groups along {axis}", count * all(groups)
            )
        for field, resource, size in zip(
            self._fields, self.resources, self._sizes, strict=True
        ):
            if limit := _size_limit(resource):
                entry.enforce(limit, f"{field.name} has {{}} bytes", size)
                entry.enforce("max-buffer-size", f"{field.name} has {{}} bytes", size)
        return Plan(
            device,
            entry,
            entry.pipeline(dict(overrides), self._excess),
            groups,
            self._slots,
            self._staged,
            self._parameters_of(self._staged),
            self._parameters_of(self._resident),
            self._parameters_of(self._direct),
            self._fills,
            self._coming_back if len(self._coming_back) > 1 else {},
            self._cramped,
        )

    def _parameters_of(self, names: Container[Name]) -> list[tuple[int, Name]]:
        return [
            (index, name)
            for index, name in enumerate(self._slots)
            if not isinstance(name, bytes) and name in names
        ]


def _size_limit(resource: Resource) -> str:
    if resource.space in (IMMEDIATE, HANDLE):
        return ""
    return f"max-{resource.space}-buffer-binding-size"
