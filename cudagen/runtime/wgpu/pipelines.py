"""A shader on one device: its pipelines, their bind groups, and the submit."""

import threading
import weakref
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from math import prod
from typing import Any

from ..description.schema import Dimensions, KernelInfo
from ..description.shaders import HANDLE, IMMEDIATE, STORAGE, UNIFORM, read_entry
from ..types.signature import Signature
from .arrays import allocate
from .devices import enforce_limit
from .libraries import wgpu

_MOST_BINDINGS = 16  # that a pipeline keeps
_Entry = wgpu.structs.BindGroupEntry
_blank = object.__new__


class Shader:
    def __init__(self, text: str, device: Any) -> None:
        self._text, self.device = text, device

    @cached_property
    def module(self) -> Any:
        return self.device.create_shader_module(code=self._text)

    def kernel(self, info: KernelInfo, signature: Signature) -> "LoadedEntry":
        return LoadedEntry(self, info, signature)


class LoadedEntry:
    def __init__(self, shader: Shader, info: KernelInfo, signature: Signature) -> None:
        """Raises if the device cannot run it."""
        self._shader, self._info, self._entry = shader, info, read_entry(info.shader)
        self._device, self.title = shader.device, signature.title
        self._queue = self._device.queue
        self._fields, self._resources = signature.fields, self._entry.resources
        self.enforce = partial(enforce_limit, self.title, self._device)
        sizes = [field.ctype.size + -field.ctype.size % 4 for field in self._fields]
        spaces = [resource.space for resource in self._resources]
        self._immediate_size = sizes[0] if IMMEDIATE in spaces else 0
        self._groups: dict[int, list[tuple[int, int]]] = {}  # bindings and parameters
        for index, (space, group, binding, _) in enumerate(self._resources):
            if space != IMMEDIATE:
                self._groups.setdefault(group, []).append((binding, index))
        self._check_device(spaces)
        self._group_layouts = [
            self._group_layout(self._groups.get(group, []))
            for group in range(max(self._groups, default=-1) + 1)
        ]
        self._pipelines: dict[object, Any] = {}
        self._bindings: dict[object, tuple[list[tuple[int, Any]], object]] = {}
        # A value in a buffer is written to the same one for each dispatch.
        self._value_buffers: dict[int, Any] = {}
        self._written: dict[int, bytes] = {}
        self._lock = threading.Lock()

    def _check_device(self, spaces: list[str]) -> None:
        device, enforce = self._device, self.enforce
        for feature in self._entry.features:
            if feature not in device.features:
                cure = "and so does its adapter"
                if feature in device.adapter.features:
                    cure = "so list it in the required_features of request_device_sync"
                raise RuntimeError(
                    f"{self.title} needs the feature {feature!r}. The device lacks "
                    f"it, {cure}"
                )
        enforce(
            "max-immediate-size", "its immediates take {} bytes", self._immediate_size
        )
        enforce(
            "max-bind-groups", "it needs {} groups", max(self._groups, default=-1) + 1
        )
        for space in STORAGE, UNIFORM:
            limit = f"max-{space}-buffers-per-shader-stage"
            enforce(limit, f"it has {{}} {space} buffers", spaces.count(space))
        limit, what = "max-compute-workgroup-storage-size", "a workgroup has {} bytes"
        enforce(limit, what, self._entry.workgroup_bytes)

    def _group_layout(self, members: list[tuple[int, int]]) -> Any:
        seen = {"visibility": wgpu.ShaderStage.COMPUTE}
        entries = [
            {"binding": b, **seen, **self._resources[i].layout} for b, i in members
        ]
        return self._device.create_bind_group_layout(entries=entries)

    def pipeline(self, overrides: Mapping[str, float]) -> Any:
        with self._lock:
            key = tuple(overrides.items())
            if key not in self._pipelines:
                try:
                    self._pipelines[key] = self._make_pipeline(overrides)
                except wgpu.GPUValidationError as error:
                    problem = f"cannot run on this device: {error}"
                    raise RuntimeError(f"{self.title} {problem}") from None
            return self._pipelines[key]

    def _make_pipeline(self, given: Mapping[str, float]) -> Any:
        known = self._entry.overrides
        values = {name: o.value for name, o in known.items() if o.value is not None}
        values |= given
        axes = zip(self._entry.sized_by, self._info.needs.block or (), strict=True)
        size = [int(values.get(name or "", built)) for name, built in axes]
        for axis, count in zip("xyz", size, strict=True):
            limit = f"max-compute-workgroup-size-{axis}"
            self.enforce(limit, f"a workgroup has {{}} threads along {axis}", count)
        limit = "max-compute-invocations-per-workgroup"
        self.enforce(limit, "a workgroup has {} threads", prod(size))
        layout = self._device.create_pipeline_layout(
            bind_group_layouts=self._group_layouts, immediate_size=self._immediate_size
        )
        stage = {
            "module": self._shader.module,
            "entry_point": self._info.name,
            "constants": {known[name].key: value for name, value in values.items()},
        }
        return self._device.create_compute_pipeline(layout=layout, compute=stage)

    def kept_groups(self, values: Sequence[Any]) -> list[tuple[int, Any]]:
        """To submit one of these after a buffer of it is destroyed ends the process."""
        key = tuple([type(value) is bytes or value.uid for value in values])
        if kept := self._bindings.get(key):
            return kept[0]
        if len(self._bindings) >= _MOST_BINDINGS:
            self._bindings.clear()
        # A bind group holds the memory of its buffers, and so must go with the first.
        forget = partial(self._bindings.pop, key)
        watchers = [weakref.ref(v, forget) for v in values if type(v) is not bytes]
        self._bindings[key] = kept = self.new_groups(values), watchers
        return kept[0]

    def new_groups(self, values: Sequence[Any]) -> list[tuple[int, Any]]:
        """Each group's number and bind group. `values` are bytes, or wgpu's objects."""
        if len({*values}) < len(values):
            self._refuse_aliases(values)
        bound = []
        for group, members in self._groups.items():
            entries = []
            for binding, index in members:
                if type(value := values[index]) is bytes:
                    value = self._value_buffer(index, len(value))
                entry = _blank(_Entry)  # Its `__init__` is slow.
                entry.binding, entry.resource = binding, value
                entries.append(entry)
            layout = self._group_layouts[group]
            try:
                made = self._device.create_bind_group(layout=layout, entries=entries)
            except wgpu.GPUValidationError as error:
                names = (f"{self._fields[i].name} is binding {b}" for b, i in members)
                raise ValueError(
                    f"{self.title}: wgpu refuses an argument ({', '.join(names)}): "
                    f"{error}"
                ) from None
            bound.append((group, made))
        return bound

    def _value_buffer(self, index: int, size: int) -> Any:
        if index not in self._value_buffers:
            self._value_buffers.setdefault(index, allocate(self._device, size))
        return self._value_buffers[index]

    def _refuse_aliases(self, values: Sequence[Any]) -> None:
        first: dict[int, tuple[str, bool]] = {}
        for (name, ctype, _), resource, value in zip(
            self._fields, self._resources, values, strict=True
        ):
            if resource.space != HANDLE and type(value) is not bytes:
                const = getattr(ctype, "const", True)
                other, other_const = first.setdefault(id(value), (name, const))
                if const != other_const:
                    raise ValueError(
                        f"{self.title}: {other} and {name} are one buffer, which "
                        "WebGPU cannot bind both to read and to write; pass a copy"
                    )

    def submit(
        self,
        pipeline: Any,
        groups: Dimensions,
        values: Sequence[Any],
        bound: list[tuple[int, Any]],
    ) -> None:
        encoder = self._device.create_command_encoder()
        work = encoder.begin_compute_pass()
        work.set_pipeline(pipeline)
        for group, bind_group in bound:
            work.set_bind_group(group, bind_group)
        if self._immediate_size:
            work.set_immediates(0, values[0], 0, self._immediate_size)
        work.dispatch_workgroups(*groups)
        work.end()
        commands = [encoder.finish()]
        if not self._value_buffers:
            self._queue.submit(commands)
            return
        with self._lock:
            for index, buffer in list(self._value_buffers.items()):
                value = values[index]
                if type(value) is bytes and value != self._written.get(index):
                    self._queue.write_buffer(buffer, 0, value)
                    self._written[index] = value
            self._queue.submit(commands)
