"""The life of a compiled module: how it is made, extended, and in the end unloaded.

There is one module for each `Artifact`, which is the result of a compile. A module
lives while the program holds any part of it, or while it is among the `MOST_KEPT` most
recently requested. The garbage collector then frees it, but leaves its code on the GPU:
unloading needs an idle GPU, and waiting for one at a random moment would break a graph
capture. Code is instead unloaded in batches, when a later module is made.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any
from weakref import WeakValueDictionary

from ...generator.project.inputs import Inputs
from ...generator.project.labels import INSTALLED
from ...runtime.api.kernel import Kernel, instances_named
from ...runtime.arrays.readers import forget_types
from ...runtime.backends.cuda.device import Gpu
from ...runtime.backends.cuda.driver import check
from ...runtime.backends.cuda.program import CudaProgram
from ...runtime.backends.protocol import Device
from ...runtime.errors import CudaError
from ...runtime.frozen import frozen
from ...runtime.modules.build import Build, Key
from ...runtime.modules.module import Module, registry
from ...runtime.schema.instance_names import canonical
from . import instances, namespace, pickles
from .artifact import Artifact, CompileError, build_one
from .request import Request
from .variables import variables_kept

MOST_KEPT = 128
FEWEST_TO_UNLOAD = 256

_Code = tuple[Gpu, object]  # a GPU, and a `CUmodule` that is loaded on it

_dropped_code: list[_Code] = []
_making = threading.Lock()


def module_for(request: Request, artifact: Artifact) -> CompiledSource:
    """Return the module of an artifact, making it if this process has none."""
    with _making:
        if module := registry.unlisted.get(_registry_name(request, artifact)):
            compiled: CompiledSource = module.compiled
        else:
            compiled = CompiledSource(request, artifact)
            forget_types()  # That cache would keep dropped modules' classes alive.
            if len(_dropped_code) >= FEWEST_TO_UNLOAD:
                _unload_dropped_code()
    keep_alive(compiled)
    return compiled


@lru_cache(maxsize=MOST_KEPT)
def keep_alive(compiled: CompiledSource) -> None:
    """Mark a module as recently used. This function's cache holds the reference."""


class CompiledSource:
    """A compiled module's source and settings, kept to build more kernels later.

    The runtime reaches it as `Module.compiled`, and uses `public`, `instance` and
    `pickled`.
    """

    def __init__(self, request: Request, artifact: Artifact) -> None:
        self.request, self.artifact = request, artifact
        name = _registry_name(request, artifact)
        self.module = Module(name, request.display_name, artifact.functions)
        self.module.compiled = self
        self.module.after_load.append(self._on_load)
        self.public = namespace.CompiledModule(request.display_name)

        self._inputs = _user_inputs(artifact)
        self._devices: set[Device] = set()  # where it has been loaded
        self._code = _LoadedCode()
        self._extending = threading.Lock()
        # Both are keyed by the canonical name of an instance that was added later.
        self._instances: WeakValueDictionary[str, Kernel[Any]] = WeakValueDictionary()
        self._statics: dict[str, instances.Accesses] = {}

        namespace.fill(self.public, self.module, artifact)
        registry.unlisted[name] = self.module

    def is_up_to_date(self) -> bool:
        """Return whether the user's files, and the tuned file, are unchanged."""
        files = self.request.files()
        labels = self.request.labels().with_toolkit(self.artifact.folders)
        tuned_file = labels.path(self.request.tuned_label())
        if files.digest(tuned_file) != self.artifact.tuned_digest:
            return False
        return not files.changed(self._inputs, labels)

    def follow_tuned_file(self) -> None:
        """Rebuild the module in place, if its tuned file has changed."""
        with self._extending:
            request = self.request._replace(uses_tuned_file=True)
            artifact = build_one(request)
            if artifact.tuned_digest != self.artifact.tuned_digest:
                self._require_same_files(artifact, "the tuned kernels")
                self._swap(request, artifact)

    def instance(self, family: str, arguments: tuple[str | int, ...]) -> Kernel[Any]:
        """Return an instance that the module was built without, for `family.of`."""
        description = self.module.build().description
        name = instances.cpp_name(family, arguments)
        key = canonical(name, description.int64)
        kernel = self._instances.get(key)
        if kernel is not None:
            return kernel
        if instances.has_mutable_variables(description):
            owner = self._add_in_place(name)
        else:
            owner = self._add_separately(name, key)
        found = instances_named(owner, name)
        if len(found) != 1:
            raise KeyError(
                f"{name} names {len(found)} kernels of {self.module.display_name}, and "
                ".of needs exactly one"
            )
        self._instances[key] = found[0]
        return found[0]

    def _add_in_place(self, name: str) -> Module:
        """Rebuild this module with one more instance, which shares its variables."""
        with self._extending:
            if not instances_named(self.module, name):
                if self._devices:
                    loaded = self.module.build()
                    instances.refuse_lost_values(name, self.artifact, loaded)
                self._swap(*self._build_with(name))
        return self.module

    def _add_separately(self, name: str, key: str) -> Module:
        """Build an instance as a module of its own, which is quicker."""
        other = module_for(*self._build_with(name))
        symbols = [
            overload.info.symbol
            for kernel in instances_named(other.module, name)
            for overload in other.module.build().find(("name", kernel.name))
        ]
        statics = instances.static_accesses(other.artifact, symbols)
        if statics.used:
            own = instances.static_accesses(self.artifact, self.artifact.functions)
            with self._extending:
                added = (each for k, each in self._statics.items() if k != key)
                instances.refuse_split_statics(name, statics, [own, *added])
                self._statics[key] = statics
        namespace.adopt_classes(self.public, other.public, other.artifact)
        return other.module

    def _build_with(self, name: str) -> tuple[Request, Artifact]:
        description = self.module.build().description
        request, artifact = instances.build_instance(
            name, self.request, self.artifact, description
        )
        self._require_same_files(artifact, name)
        return request, artifact

    def _require_same_files(self, artifact: Artifact, what: str) -> None:
        if _files_found(_user_inputs(artifact)) != _files_found(self._inputs):
            raise CompileError(
                f"cannot build {what}: a file of {self.module.display_name} has changed"
                " since the module was built. Call cudagen.compile again"
            )

    def _swap(self, request: Request, artifact: Artifact) -> None:
        """Install a build with more kernels, and carry the variables' values over."""
        with variables_kept(self.module):
            namespace.fill(self.public, self.module, artifact)
        self.request, self.artifact = request, artifact
        registry.unlisted[_registry_name(request, artifact)] = self.module

    def _on_load(self, build: Build, device: Device) -> None:
        program = build.load(device, build.display_name)
        self._devices.add(device)
        if not isinstance(program, CudaProgram):
            return  # An emulated program has nothing to unload.
        self._code.append((program.device, program.handle))
        # The driver does not report when a CUDA graph is destroyed, so a module that a
        # graph has captured is never unloaded.
        program.when_captured = partial(registry.keep, self.module)

    def pickled(self, key: Key, name: str) -> tuple[object, ...]:
        """Return the result of `__reduce__` for one of the module's kernels."""
        return restore_kernel, (self.public, key, name)

    def pickled_module(self) -> tuple[object, ...]:
        """Return the module's `__reduce__`. It holds the code, so it loads anywhere."""
        return restore_module, (pickles.to_data(self.request, self.artifact),)


@frozen("cudagen.tools.compiling.restore_module")
def restore_module(data: pickles.Data) -> namespace.CompiledModule:
    """Unpickle a compiled module."""
    return module_for(*pickles.from_data(data)).public


@frozen("cudagen.tools.compiling.restore_kernel")
def restore_kernel(public: namespace.CompiledModule, key: Key, name: str) -> object:
    """Unpickle a kernel or family of a compiled module."""
    return public.__cudagen_module__.kernel(key, name)


def _registry_name(request: Request, artifact: Artifact) -> str:
    return f"{request.display_name}_{artifact.identity}"


def _user_inputs(artifact: Artifact) -> Inputs:
    """Return the inputs without toolkit and system headers, which are too many to hash.

    A path where a header was looked for but not found has an empty hash. It stays,
    because a file that appears there would change the build.
    """
    machine = {
        label: digest
        for label, digest in artifact.inputs.machine.items()
        if not digest or not label.startswith((*INSTALLED, "/usr/"))
    }
    return artifact.inputs._replace(machine=machine)


def _files_found(inputs: Inputs) -> tuple[dict[str, str], set[str]]:
    """Return the files that a build read, with their hashes, and those that it probed.

    Paths where no header was found are left out. They differ between machines and
    releases, and an unpickled module may come from another machine or release.
    """
    read = {label: digest for label, digest in inputs.machine.items() if digest}
    return {**inputs.tracked, **read}, set(inputs.probed)


class _LoadedCode(list[_Code]):
    """One module's code on GPUs, which is queued for unloading when it is freed."""

    def __init__(self) -> None:
        self._queue = _dropped_code  # At exit, the global may be gone before `self`.

    def __del__(self) -> None:
        self._queue.extend(self)


def _unload_dropped_code() -> None:
    handles: defaultdict[Gpu, list[object]] = defaultdict(list)
    while _dropped_code:  # The garbage collector may add to it at any time.
        gpu, handle = _dropped_code.pop()
        handles[gpu].append(handle)
    for gpu, dropped in handles.items():
        # After a fault nothing can be unloaded, and the next launch will report it.
        with suppress(CudaError), gpu.current() as cuda:
            check(cuda.cuCtxSynchronize(), "unloading code")
            for handle in dropped:
                cuda.cuModuleUnload(handle)
