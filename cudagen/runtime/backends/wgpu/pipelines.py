"""A shader on one device: its pipelines, their bind groups, and the submit."""

import re
import threading
import unicodedata
import weakref
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from ...config import Config
from ...schema.description import (
    HANDLE,
    IMMEDIATE,
    STORAGE,
    UNIFORM,
    Dimensions,
    KernelInfo,
    read_entry,
)
from ...types.signature import Arguments, Signature
from ..protocol import LoadedKernel, Program
from .arrays import allocate
from .bindings import Bindings
from .devices import FILTERING, Layout, enforce_limit
from .dispatch import Dispatch, PreparedDispatch
from .libraries import wgpu
from .patches import LoopGuard, cuts_loops, enforce_workgroup, is_llvmpipe, with_zeroing
from .source import Source
from .types import checked_overrides

_MOST_BINDINGS = 16  # how many sets of bind groups an entry keeps
BindGroups = list[tuple[int, wgpu.GPUBindGroup]]  # each with its number
_Entry = wgpu.structs.BindGroupEntry
_blank = object.__new__
# Phrases in wgpu's errors, for a missing feature and for a sampler that must not filter
_LACKS_FEATURE = re.compile(r"(?i)capabilit|in the current environment")
_CANNOT_FILTER = "can't be sampled with a filtering sampler"


class Shader(Program):
    """A shader's text on one device."""

    def __init__(self, text: str, device: wgpu.GPUDevice) -> None:
        self.text, self.device = text, device
        self._modules: dict[str, wgpu.GPUShaderModule] = {}
        self._entries: dict[str, LoadedEntry] = {}

    @cached_property
    def source(self) -> Source:
        return Source(self.text)

    def module(self, text: str) -> wgpu.GPUShaderModule:
        """Return wgpu's module for the shader's text, or for a variant of that."""
        if text not in self._modules:
            self._modules[text] = self.device.create_shader_module(code=text)
        return self._modules[text]

    def enforce_accepted(self, display_name: str) -> None:
        """Raise RuntimeError, with the likely cause, if wgpu cannot compile it."""
        try:
            self.module(self.text)
        except wgpu.GPUValidationError as error:
            if _LACKS_FEATURE.search(str(error)):
                problem = "needs a feature that this device lacks"
            else:
                problem = (
                    f"cannot be compiled by the naga within wgpu {wgpu.__version__}, "
                    "which is not the release of naga that generated it. Rewrite what "
                    "its message points to"
                )
            raise RuntimeError(f"{display_name} {problem}: {error}") from None

    def holds(self, targets: Collection[str]) -> bool:
        return True

    def kernel(self, info: KernelInfo, signature: Signature) -> "LoadedEntry":
        if info.name not in self._entries:  # Dispatches and calls share the pipelines.
            self._entries.setdefault(info.name, LoadedEntry(self, info, signature))
        return self._entries[info.name]


class LoadedEntry(LoadedKernel):
    """An entry on one device, with one layout for each of its bindings."""

    def __init__(
        self,
        shader: Shader,
        info: KernelInfo,
        signature: Signature,
        layouts: Mapping[int, Layout] = {},
    ) -> None:
        """Load an entry, or raise if the device cannot run it.

        `layouts` replace the declared layouts of some parameters, by index.
        """
        self._signature = signature
        self._shader, self._info, self._entry = shader, info, read_entry(info.shader)
        self.device, self.display_name = shader.device, signature.display_name
        self._queue = self.device.queue
        self._fields = signature.declared
        self._resources = [
            resource._replace(layout=layouts.get(index, resource.layout))
            for index, resource in enumerate(self._entry.resources)
        ]
        self.enforce = partial(enforce_limit, self.display_name, self.device)
        sizes = [field.ctype.size + -field.ctype.size % 4 for field in self._fields]
        spaces = [resource.space for resource in self._resources]
        self._immediate_size = sizes[0] if IMMEDIATE in spaces else 0
        # (binding, parameter index) pairs, by group.
        self._groups: dict[int, list[tuple[int, int]]] = {}
        for index, (space, group, binding, _) in enumerate(self._resources):
            if space != IMMEDIATE:
                self._groups.setdefault(group, []).append((binding, index))
        self._check_device(spaces)
        shader.enforce_accepted(self.display_name)
        self._guard = self._loop_guard(spaces)
        self._group_layouts = [
            self._group_layout(group)
            for group in range(max(self._groups, default=-1) + 1)
        ]
        self._siblings: dict[str, LoadedEntry] = {}
        self._pipelines: dict[object, wgpu.GPUComputePipeline] = {}
        self._bindings: dict[object, tuple[BindGroups, object]] = {}
        # Each parameter that takes a value has one buffer, rewritten when it changes.
        self._value_buffers: dict[int, wgpu.GPUBuffer] = {}
        self._written: dict[int, bytes] = {}
        self._lock = threading.Lock()

    def prepare(self, config: Config, arguments: Arguments) -> PreparedDispatch:
        bindings = Bindings(self._info, arguments.signature, arguments.given)
        # Check the overrides again, as the module may have been reloaded since.
        overrides = checked_overrides(
            self.display_name, self._info, dict(config.overrides)
        )
        entry = self.with_layouts(bindings.layouts) if bindings.layouts else self
        limit = "max-compute-workgroups-per-dimension"
        for axis, count in zip("xyz", config.grid, strict=True):
            self.enforce(limit, f"it has {{}} groups along {axis}", count)
        for index, (name, _, _) in enumerate(self._fields):
            if (space := self._resources[index].space) in (STORAGE, UNIFORM):
                for limit in f"max-{space}-buffer-binding-size", "max-buffer-size":
                    self.enforce(limit, f"{name} has {{}} bytes", bindings.sizes[index])
        pipeline = entry.pipeline(dict(overrides), bindings.excess)
        dispatch = Dispatch(entry, pipeline, config.grid, bindings)
        return PreparedDispatch(dispatch, bindings.objects, arguments.packed())

    def _check_device(self, spaces: list[str]) -> None:
        device, enforce = self.device, self.enforce
        for feature in self._entry.features:
            if feature not in device.features:
                cure = "and so does its adapter"
                if feature in device.adapter.features:
                    cure = "so list it in the required_features of request_device_sync"
                raise RuntimeError(
                    f"{self.display_name} needs the feature {feature!r}. The device"
                    f" lacks it, {cure}"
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

    def _loop_guard(self, spaces: list[str]) -> LoopGuard | None:
        """Return a `LoopGuard` if the device may cut one of the entry's loops short."""
        device, shader = self.device, self._shader
        if not (is_llvmpipe(device) and shader.source.has_loop(self._info.name)):
            return None
        if not cuts_loops(device):
            return None
        what = "it has {} storage buffers, with one that checks its loops on llvmpipe"
        limit = "max-storage-buffers-per-shader-stage"
        self.enforce(limit, what, spaces.count(STORAGE) + 1)
        return LoopGuard(device, dict(self._groups.setdefault(0, [])))

    def _group_layout(self, group: int) -> wgpu.GPUBindGroupLayout:
        layouts = {b: self._resources[i].layout for b, i in self._groups.get(group, ())}
        if self._guard and not group:
            layouts[self._guard.binding] = {"buffer": {"type": STORAGE}}
        seen = {"visibility": wgpu.ShaderStage.COMPUTE}
        entries = [{"binding": b, **seen, **layout} for b, layout in layouts.items()]
        return self.device.create_bind_group_layout(entries=entries)

    def with_layouts(self, layouts: Mapping[int, Layout]) -> "LoadedEntry":
        """Return the same entry with other layouts for some parameters, by index."""
        if (key := repr(layouts)) not in self._siblings:
            sibling = LoadedEntry(self._shader, self._info, self._signature, layouts)
            self._siblings.setdefault(key, sibling)
        return self._siblings[key]

    def pipeline(
        self, overrides: Mapping[str, float], excess: Mapping[int, int]
    ) -> wgpu.GPUComputePipeline:
        """Return the pipeline for these overrides, making it the first time.

        `excess` maps a parameter to the items of padding that `arrayLength` must omit.
        """
        lengths = self._measured(excess) if excess else {}
        with self._lock:
            key = tuple(overrides.items()), tuple(lengths.items())
            if key not in self._pipelines:
                try:
                    self._pipelines[key] = self._make_pipeline(overrides, lengths)
                except wgpu.GPUValidationError as error:
                    raise self._pipeline_error(str(error)) from None
            return self._pipelines[key]

    def _measured(self, excess: Mapping[int, int]) -> dict[str, int]:
        """Return `excess` by WGSL name, for the buffers that `arrayLength` measures."""
        source = self._shader.source
        names = source.globals_of(self._info.name)
        renamed = names - {field.name for field in self._fields}
        found = {}
        for index, count in excess.items():
            name = self._fields[index].name
            if name not in names:
                name = next((n for n in renamed if _may_be_called(n, name)), name)
            if name in source.measured:
                found[name] = count
        return found

    def _make_pipeline(
        self, given: Mapping[str, float], excess: Mapping[str, int]
    ) -> wgpu.GPUComputePipeline:
        shader, name, known = self._shader, self._info.name, self._entry.overrides
        constants = {o.key: o.value for o in known.values() if o.value is not None}
        constants |= {known[each].key: value for each, value in given.items()}
        source = shader.source
        enforce_workgroup(
            self.display_name, self.device, source, self._info, given, constants
        )
        if excess:
            source = Source(source.with_lengths_reduced(excess))
        text = with_zeroing(source, name)
        module = shader.module(
            self._guard.added_to(text, name) if self._guard else text
        )
        layout = self.device.create_pipeline_layout(
            bind_group_layouts=self._group_layouts, immediate_size=self._immediate_size
        )
        stage = {"module": module, "entry_point": name, "constants": constants}
        return self.device.create_compute_pipeline(layout=layout, compute=stage)

    def _pipeline_error(self, message: str) -> Exception:
        if _CANNOT_FILTER not in message:
            return RuntimeError(
                f"{self.display_name} cannot run on this device: {message}"
            )
        pairs = zip(self._fields, self._resources, strict=True)
        names = " or ".join(field.name for field, r in pairs if r.layout == FILTERING)
        return ValueError(
            f"{self.display_name}: {names} uses filtering, but its texture cannot be"
            f" filtered; pass a sampler whose filters are all 'nearest': {message}"
        )

    def kept_groups(self, values: Sequence[Any]) -> BindGroups:
        """Like `new_groups`, but reuse earlier groups that have the same buffers.

        Pass only buffers that the user has never held. The user could destroy one, and
        submitting a group with a destroyed buffer ends the process.
        """
        key = tuple([type(value) is bytes or value.uid for value in values])
        if kept := self._bindings.get(key):
            return kept[0]
        if len(self._bindings) >= _MOST_BINDINGS:
            self._bindings.clear()
        # A bind group holds its buffers' memory, so drop it when any of them is freed.
        forget = partial(self._bindings.pop, key)
        watchers = [weakref.ref(v, forget) for v in values if type(v) is not bytes]
        self._bindings[key] = kept = self.new_groups(values), watchers
        return kept[0]

    def new_groups(self, values: Sequence[Any]) -> BindGroups:
        """Make the bind groups for `values`, which are bytes or wgpu's objects."""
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
            if (guard := self._guard) and not group:
                entries.append(_Entry(binding=guard.binding, resource=guard.buffer))
            layout = self._group_layouts[group]
            try:
                made = self.device.create_bind_group(layout=layout, entries=entries)
            except wgpu.GPUValidationError as error:
                names = (f"{self._fields[i].name} is binding {b}" for b, i in members)
                raise ValueError(
                    f"{self.display_name}: wgpu refuses an argument"
                    f" ({', '.join(names)}): {error}"
                ) from None
            bound.append((group, made))
        return bound

    def _value_buffer(self, index: int, size: int) -> wgpu.GPUBuffer:
        if index not in self._value_buffers:
            self._value_buffers.setdefault(index, allocate(self.device, size))
        return self._value_buffers[index]

    def _refuse_aliases(self, values: Sequence[Any]) -> None:
        """Raise ValueError if one buffer is bound both read-only and writable."""
        first: dict[int, tuple[str, bool]] = {}
        for (name, ctype, _), resource, value in zip(
            self._fields, self._resources, values, strict=True
        ):
            if resource.space != HANDLE and type(value) is not bytes:
                const = getattr(ctype, "const", True)
                other, other_const = first.setdefault(id(value), (name, const))
                if const != other_const:
                    raise ValueError(
                        f"{self.display_name}: {other} and {name} are one buffer, which"
                        " WebGPU cannot bind both to read and to write; pass a copy"
                    )

    def submit(
        self,
        pipeline: wgpu.GPUComputePipeline,
        groups: Dimensions,
        values: Sequence[Any],
        bound: BindGroups,
    ) -> None:
        """Encode and submit one dispatch. It waits only if it has a loop guard."""
        encoder, guard = self.device.create_command_encoder(), self._guard
        if guard:
            guard.reset(encoder)
        work = encoder.begin_compute_pass()
        work.set_pipeline(pipeline)
        for group, bind_group in bound:
            work.set_bind_group(group, bind_group)
        if self._immediate_size:
            work.set_immediates(0, values[0], 0, self._immediate_size)
        work.dispatch_workgroups(*groups)
        work.end()
        commands = [encoder.finish()]
        if not (self._value_buffers or guard):
            self._queue.submit(commands)
            return
        with self._lock:
            for index, buffer in list(self._value_buffers.items()):
                value = values[index]
                if type(value) is bytes and value != self._written.get(index):
                    self._queue.write_buffer(buffer, 0, value)
                    self._written[index] = value
            self._queue.submit(commands)
            if guard:
                guard.enforce(self.display_name)


def _may_be_called(spelled: str, in_python: str) -> bool:
    """Return whether a WGSL name could have been given this name in Python."""
    stem = re.escape(unicodedata.normalize("NFKC", spelled))
    return bool(re.fullmatch(rf"{stem}_?(_\d+)?", in_python))
