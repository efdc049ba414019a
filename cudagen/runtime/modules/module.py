"""A module of kernels, which outlives any one build of its code."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from typing import Any
from weakref import WeakValueDictionary

from ..backends.protocol import Device
from .build import Build, Key

# Held to add a plan, and to change anything that makes plans wrong.
lock = threading.RLock()

FIRST_REVISION = "0"


class Module:
    """Private to the runtime; users see its `public` face."""

    def __init__(
        self, name: str, display_name: str, symbols: tuple[str, ...] | None
    ) -> None:
        self.name = name
        self.display_name = display_name  # its name within its package
        self.symbols = symbols  # None until its build is asked
        self.generated, self.installed = True, False
        # Counts reloads. It is text, since Dynamo would make a symbol of a number.
        self.revision = FIRST_REVISION
        self.compiled: Any = None  # its source, if `cudagen.compile` made it
        self.namespace: dict[str, Any] = {}
        self.read_ptx: Callable[[], str] = str
        self.kernels: dict[Key, Any] = {}  # the objects that users hold
        self.make_kernel: Callable[[Module, Key, str], Any]  # set by its language
        # What `dispatch` has made for the current build.
        self.dispatchers: dict[Key, Any] = {}
        self.functions: dict[Key, Any] = {}
        self.variables: dict[str, Any] = {}
        self.structs: dict[str, type] = {}  # the classes that have no statement
        self.docs: dict[str, str] = {}  # by the name of a kernel or family
        self.after_install: list[Callable[[], None]] = []
        self.after_load: list[Callable[[Build, Device], None]] = []

    @cached_property
    def public(self) -> PublicModule:
        return PublicModule(self)

    def kernel(self, key: Key, name: str) -> Any:
        """Return the object that users hold for a kernel, which is always the same."""
        if key not in self.kernels:
            self.kernels.setdefault(key, self.make_kernel(self, key, name))
        return self.kernels[key]

    def build(self) -> Build:
        if not self.installed:
            raise self.damaged()
        return self._build

    def install(self, build: Build) -> None:
        with lock:
            build.after_load = self.after_load
            is_reload, self._build, self.installed = self.installed, build, True
            self.dispatchers.clear()
            self.functions.clear()
            self.revision = str(int(self.revision) + is_reload)
            for callback in list(self.after_install):
                callback()

    def imported(self) -> Module:
        try:
            if not self.installed:
                import_module(self.name)
        except (SyntaxError, NameError, AttributeError) as error:
            raise self.damaged() from error
        if not self.installed:
            raise self.damaged()
        return self

    def damaged(self) -> ImportError:
        return ImportError(
            f"the generated module {self.name} is cut short or damaged; run cudagen to "
            "regenerate it",
            name=self.name,
        )


class PublicModule:
    """What `stdlib.modules()` lists: `.name`, `.ptx` and `.functions`."""

    def __init__(self, module: Module) -> None:
        self.name, self._module = module.name, module

    def __repr__(self) -> str:
        return f"<kernel module {self.name}>"

    @property
    def ptx(self) -> str:
        """The PTX of the lowest target; empty for a shader, or for machine code."""
        return self._module.imported().read_ptx()

    @property
    def functions(self) -> tuple[str, ...]:
        """The sorted symbols of its kernels."""
        module = self._module
        if module.symbols is None:
            kernels = module.build().description.kernels
            module.symbols = tuple(sorted(info.symbol for info in kernels))
        return module.symbols


class _Registry(dict[str, Module]):
    """Modules from `compile` are found by name, but never listed.

    Only a graph knows one by its name, so one that has been looked up is kept for good.
    """

    def __init__(self) -> None:
        self.unlisted: WeakValueDictionary[object, Module] = WeakValueDictionary()
        self._in_graphs: set[Module] = set()

    def __missing__(self, name: str) -> Module:
        return self.keep(self.unlisted[name])

    def keep(self, module: Module) -> Module:
        self._in_graphs.add(module)
        return module

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self.unlisted


registry = _Registry()
