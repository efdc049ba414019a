"""A module of kernels, which outlives any one build of its code."""

import threading
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from typing import Any
from weakref import WeakValueDictionary

from ..backends.protocol import Device
from .build import Build, Key

# Hold this lock to add a plan, or to change anything that would invalidate plans.
lock = threading.RLock()

FIRST_REVISION = "0"  # the revision of a module that has not been reloaded


class Module:
    """The runtime's record of one module of kernels. Users see only its `public`.

    A package registers each of its modules without importing them. Importing one then
    installs its first `Build`, and each reload installs another.
    """

    def __init__(
        self, name: str, display_name: str, symbols: tuple[str, ...] | None
    ) -> None:
        self.name = name
        self.display_name = display_name  # its name within its package
        # Its kernels' symbols; None until they are read from the build.
        self.symbols = symbols
        self.generated = True  # False if it was registered by hand
        self.installed = False  # True once it has a build
        # Counts reloads. It is a string, because Dynamo would treat a changing int as a
        # dynamic size, and would not compile again.
        self.revision = FIRST_REVISION
        self.compiled: Any = None  # the `CompiledSource`, if `cudagen.compile` made it
        self.namespace: dict[str, Any] = {}  # the globals of the generated file
        self.read_ptx: Callable[[], str] = str
        self.kernels: dict[Key, Any] = {}  # the objects that users hold
        # Set when the module is declared or registered.
        self.make_kernel: Callable[[Module, Key, str], Any]
        # Caches that `dispatch` fills for the current build.
        self.dispatchers: dict[Key, Any] = {}
        self.functions: dict[Key, Any] = {}
        self.variables: dict[str, Any] = {}
        # The struct classes that were made on demand, as they have no stub.
        self.structs: dict[str, type] = {}
        self.docs: dict[str, str] = {}  # by the name of a kernel or family
        self.after_install: list[Callable[[], None]] = []
        self.after_load: list[Callable[[Build, Device], None]] = []

    @cached_property
    def public(self) -> "PublicModule":
        return PublicModule(self)

    def kernel(self, key: Key, name: str) -> Any:
        """Return the object that users hold for a kernel. There is one for each key."""
        if key not in self.kernels:
            self.kernels.setdefault(key, self.make_kernel(self, key, name))
        return self.kernels[key]

    def build(self) -> Build:
        """Return the current build. The module must have been imported."""
        if not self.installed:
            raise self.damaged()
        return self._build

    def install(self, build: Build) -> None:
        """Make a build the current one, and drop what was made for the old one."""
        with lock:
            build.after_load = self.after_load
            is_reload, self._build, self.installed = self.installed, build, True
            self.dispatchers.clear()
            self.functions.clear()
            self.revision = str(int(self.revision) + is_reload)
            for callback in list(self.after_install):
                callback()

    def imported(self) -> "Module":
        """Import the generated file if it has not been imported, and return self."""
        try:
            if not self.installed:
                import_module(self.name)
        except (SyntaxError, NameError, AttributeError) as error:
            raise self.damaged() from error
        if not self.installed:
            raise self.damaged()
        return self

    def damaged(self) -> ImportError:
        """Return the error for a generated file that did not run to its end."""
        return ImportError(
            f"the generated module {self.name} is cut short or damaged; run cudagen to "
            "regenerate it",
            name=self.name,
        )


class PublicModule:
    """A module of kernels, as `stdlib.modules` and `stdlib.register` return it.

    Attributes:
        name: The module's full name, such as `"generated.blas"`.

    Example:
        ```python
        blas = cudagen.stdlib.modules()["generated.blas"]
        assert "saxpy" in blas.functions
        print(blas.ptx)
        ```
    """

    def __init__(self, module: Module) -> None:
        self.name, self._module = module.name, module

    def __repr__(self) -> str:
        return f"<kernel module {self.name}>"

    @property
    def ptx(self) -> str:
        """The PTX for the lowest target. A shader or a cubin has an empty string."""
        return self._module.imported().read_ptx()

    @property
    def functions(self) -> tuple[str, ...]:
        """The symbols of the module's kernels, sorted."""
        module = self._module
        if module.symbols is None:
            kernels = module.build().description.kernels
            module.symbols = tuple(sorted(info.symbol for info in kernels))
        return module.symbols


class _Registry(dict[str, Module]):
    """Every module of this process, by its full name.

    A module from `cudagen.compile` is `unlisted`: it can be looked up, but iteration
    skips it, and it is freed with its last user. Only a traced graph looks one up by
    name, so a module that has been looked up is kept for good.
    """

    def __init__(self) -> None:
        self.unlisted: WeakValueDictionary[object, Module] = WeakValueDictionary()
        self._in_graphs: set[Module] = set()

    def __missing__(self, name: str) -> Module:
        return self.keep(self.unlisted[name])

    def keep(self, module: Module) -> Module:
        """Keep a module alive for good, because a graph refers to it by name."""
        self._in_graphs.add(module)
        return module

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self.unlisted


registry = _Registry()
