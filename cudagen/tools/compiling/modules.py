"""This process's compiled modules: one for each build, while it is in use."""

import threading
from functools import cached_property, lru_cache, partial
from typing import Any
from weakref import WeakValueDictionary

from ...generator.project.inputs import Files, Inputs
from ...generator.project.labels import INSTALLED
from ...runtime.api.kernel import instances_named
from ...runtime.backends.protocol import Device
from ...runtime.modules.build import Build, Key
from ...runtime.modules.module import Module, registry
from ...runtime.schema.instance_names import canonical
from . import freeing, instances, namespaces, sharing
from .building import build_one
from .built import Built
from .errors import CompileError
from .requests import Request

MOST_KEPT = 128  # of those that the program itself no longer holds

# Spares a repeated call the reading of its settings, and the cache.
by_call: "WeakValueDictionary[object, Compiled]" = WeakValueDictionary()
_making = threading.Lock()


@lru_cache(maxsize=MOST_KEPT)
def keep(compiled: "Compiled") -> None:
    """Being in this function's cache keeps it alive."""


def module_for(request: Request, built: Built) -> "Compiled":
    with _making:
        if module := registry.unlisted.get(_name_of(request, built)):
            compiled: Compiled = module.compiled
        else:
            compiled = Compiled(request, built)
            kinds = {offer.kind for offer in built.offers}
            freeing.on_new_module(has_classes=bool(kinds & {"enum", "struct"}))
    keep(compiled)
    return compiled


class Compiled:
    """What a module from `compile` has beyond a generated one: its source."""

    def __init__(self, request: Request, built: Built) -> None:
        self.request, self.built = request, built
        display_name, name = request.display_name, _name_of(request, built)
        self.module = Module(name, display_name, built.functions)
        self.module.compiled = self
        self.module.after_load.append(self._loaded)
        self.public = namespaces.CompiledModule(display_name)
        self._code, self._devices = freeing.LoadedCode(), set[Device]()
        self._growing = threading.Lock()
        self._statics: dict[str, sharing.Statics] = {}  # by separately built instance
        self._inputs = _own_inputs(built)
        self._reads_files = bool(self._inputs.machine) or request.has_folders
        self._may_be_tuned = self._reads_files or request.may_be_tuned
        namespaces.fill(self.public, self.module, built)
        registry.unlisted[name] = self.module

    @cached_property
    def _instances(self) -> "WeakValueDictionary[str, Any]":
        return WeakValueDictionary()

    def is_fresh(self) -> bool:
        """Whether the files that it was built from are as they were."""
        if not self._may_be_tuned:
            return True
        request = self.request
        if not self._reads_files:
            return Files().digest(request.tuned_label()) == self.built.tuned
        files, labels = request.files(), request.labels().with_toolkit(
            self.built.marked
        )
        tuned = files.digest(labels.path(request.tuned_label()))
        return tuned == self.built.tuned and not files.changed(self._inputs, labels)

    def follow_tuned_file(self) -> None:
        with self._growing:
            request = self.request._replace(is_tuned=True)
            if (built := build_one(request)).tuned != self.built.tuned:
                self._require_same_files(built, "its winners")
                self._swap(request, built)

    def instance(self, family: str, arguments: tuple[object, ...]) -> Any:
        """That of a template, which the module's own build lacked."""
        description = self.module.build().description
        name = instances.spelled(family, arguments)
        key = canonical(name, description.int64)
        if (kernel := self._instances.get(key)) is None:
            if instances.has_state(description):
                with self._growing:
                    if not instances_named(self.module, name):
                        if self._code:
                            loaded = self.module.build()
                            sharing.refuse_lost_values(name, self.built, loaded)
                        self._swap(*self._build_with(name))
                home = self
            else:
                home = module_for(*self._build_with(name))
                self._claim_statics(name, key, home)
                namespaces.adopt_classes(self.public, home.public, home.built)
            found = instances_named(home.module, name)
            if len(found) != 1:
                raise KeyError(
                    f"{name} names no single kernel of {self.module.display_name}"
                )
            kernel = self._instances[key] = found[0]
        return kernel

    def _claim_statics(self, name: str, key: str, home: "Compiled") -> None:
        """Note the statics that a new instance uses, unless another image has them."""
        symbols = [
            overload.info.symbol
            for kernel in instances_named(home.module, name)
            for overload in home.module.build().find(("name", kernel.name))
        ]
        new = sharing.statics_of(home.built, symbols)
        if new.used:
            own = sharing.statics_of(self.built, self.built.functions)
            with self._growing:
                others = (each for k, each in self._statics.items() if k != key)
                sharing.refuse_split_statics(name, new, [own, *others])
                self._statics[key] = new

    def _build_with(self, name: str) -> tuple[Request, Built]:
        description = self.module.build().description
        request, built = instances.build_instance(
            name, self.request, self.built, description
        )
        self._require_same_files(built, name)
        return request, built

    def _require_same_files(self, built: Built, what: str) -> None:
        if _own_inputs(built) != self._inputs:
            raise CompileError(
                f"{what} cannot be built, as a file of {self.module.display_name} has"
                " changed since that was compiled. Call cudagen.compile again"
            )

    def _swap(self, request: Request, built: Built) -> None:
        """Swap in a build with more kernels, and give it the variables' values."""
        display_name, before = self.module.display_name, self.module.build()
        # A pointer may lead into the earlier build. A reload restores those we set.
        plain = [
            each
            for each in before.description.variables
            if not (each.const or before.types[each.type].holds_pointers)
        ]
        values = [
            (
                device,
                each,
                loaded.read(each, before.types[each.type].size, display_name),
            )
            for device in list(self._devices)
            for loaded in [before.load(device, display_name)]
            for each in plain
            if loaded.holds(each.targets)
        ]
        namespaces.fill(self.public, self.module, built)
        for device, variable, data in values:
            self.module.build().load(device, display_name).write(
                variable, data, display_name
            )
        self.request, self.built = request, built
        registry.unlisted[_name_of(request, built)] = self.module

    def _loaded(self, build: Build, device: Device) -> None:
        self._devices.add(device)
        loaded: Any = build.load(device, build.display_name)
        self._code.append((loaded.device, loaded.handle))
        # Nothing tells when a graph is destroyed, so its code is kept for good.
        loaded.when_captured = partial(registry.keep, self.module)

    def pickled(self, key: Key, name: str) -> tuple[Any, ...]:
        """What `__reduce__` gives for one of its kernels."""
        return _kernel, (self, key, name)

    def __reduce__(self) -> tuple[Any, ...]:
        """With its code, so that a worker needs neither the cache nor a compiler."""
        return module_for, (self.request, self.built)


def _name_of(request: Request, built: Built) -> str:
    return f"{request.display_name}_{built.identity}"


def _own_inputs(built: Built) -> Inputs:
    """Leave out the toolkit's and system's headers, too many to read at every call.

    The places where the user's files sought a header in vain stay.
    """
    own = {
        label: digest
        for label, digest in built.inputs.machine.items()
        if not (digest and label.startswith((*INSTALLED, "/usr/")))
    }
    return built.inputs._replace(machine=own)


def _kernel(compiled: Compiled, key: Key, name: str) -> Any:
    return compiled.module.kernel(key, name)
