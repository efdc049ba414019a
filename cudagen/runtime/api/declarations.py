"""The functions that a generated file calls as it is imported.

1. A package's `__init__.py` calls `declare_package`, which registers every module and
   imports none.
2. A module calls `declare_module`, and decorates a typed stub for each kernel. The
   decorator replaces the stub with a `Kernel` or `Family`.
3. Its last statement calls `define`, which installs the description and the images.

A name with no stub is *unlisted*. The module's `__getattr__` makes its kernel or class
at its first use.
"""

import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType, new_class
from typing import TYPE_CHECKING, Any

from .. import emulation
from ..arrays.array import Array
from ..backends.cuda.backend import CUDA, CudaBackend
from ..frameworks.torch.hooks import offer_operators
from ..modules.build import Build, Key, Language
from ..modules.module import Module, registry
from ..schema import formats
from ..schema.formats import FORMAT
from ..schema.images import Image, unpack
from ..types.table import TypeTable
from .base import Call
from .kernel import Family, Kernel, Routed
from .structs import Struct
from .variable import Variable

if TYPE_CHECKING:
    from ..backends.emulated.backend import EmulatedBackend
    from .typed_functions import (
        DeclaresComposite,
        DeclaresFamily,
        DeclaresKernel,
        Function,
    )

Namespace = dict[str, Any]  # the globals of a generated file

_STAMP = "__cudagen_stamp__"  # the global that tells which version of a file was run


def _cuda_backend() -> "CudaBackend | EmulatedBackend":
    """Return CUDA's back end, or the one that stands in for it within `emulate`."""
    if options := emulation.current():
        from ..backends.emulated.backend import backend_for  # It imports NumPy.

        return backend_for(options)
    return CUDA


def _reach(array: Array) -> None:
    _cuda_backend().reach(array)


CUDA_CPP = Language(
    lambda description, classes: TypeTable(description.types, classes, _reach),
    _cuda_backend,
)


def declare_package(
    namespace: Namespace,
    *,
    format: int,
    modules: Mapping[str, tuple[str, ...]],
    **later: object,
) -> None:
    """Register a package's modules, and import none of them.

    `modules` maps each module's name to its kernels' symbols. `later` absorbs the
    keywords of a later format, so that users get our error about that format, and not
    Python's TypeError.
    """
    package = namespace["__name__"]
    _check_format(package, format)
    names = {f"{package}.{display_name}": display_name for display_name in modules}
    for name, module in list(registry.items()):
        removed = name not in names and name == f"{package}.{module.display_name}"
        if removed and module.generated:
            del registry[name]
    reloading = "__getattr__" in namespace
    for name, display_name in names.items():
        if not (reloading and name in registry):
            registry[name] = Module(name, display_name, modules[display_name])
    declare_folder(namespace)
    if format >= 2:  # Earlier formats have no functions.
        offer_operators()


def declare_folder(namespace: Namespace) -> None:
    """Let a generated folder import its modules when they are first asked for."""
    adopt(namespace)
    namespace["__getattr__"] = partial(submodule, namespace)


def submodule(namespace: Namespace, name: str) -> ModuleType:
    """Import a folder's module, so that `generated.nn.softmax` works by attribute."""
    parent = namespace["__name__"]
    full = f"{parent}.{name}"
    if "__path__" in namespace and name.isidentifier() and find_spec(full):
        module = registry.get(full)
        return import_module(module.imported().name if module else full)
    raise AttributeError(f"module {parent!r} has no attribute {name!r}")


def declare_module(
    namespace: Namespace, display_name: str, *, format: int, **later: object
) -> "Declarations":
    """Start a CUDA module. `display_name` is its name within its package."""
    return Declarations(module_of(namespace, display_name, format))


def module_of(namespace: Namespace, display_name: str, format: int) -> Module:
    """Return the `Module` of a generated file that is being run."""
    name = namespace["__name__"]
    _check_format(name, format)
    module = registry.get(name)
    # A reload keeps its namespace. A fresh import of the same name is a new module.
    if module is None or (module.installed and module.namespace is not namespace):
        module = registry[name] = Module(name, display_name, ())
    module.namespace = namespace
    adopt(namespace)
    return module


def _check_format(name: str, format: int) -> None:
    if format > FORMAT:
        raise ImportError(
            f"{name} was generated in format {format}, and this cudagen reads formats "
            f"up to {FORMAT}. Upgrade cudagen."
        )


def make_kernel(module: Module, key: Key, name: str) -> Routed[Any]:
    """Make the object for a kernel, family or composite. `Module.kernel` keeps it."""
    if key[0] == "composite":
        from .composite import CompositeFunction  # Few modules have one.

        return CompositeFunction(module, key, name)
    return (Family if key[0] == "family" else Kernel)(module, key, name)


class Declaring:
    """Declares a generated module's kernels. Each language has a subclass.

    A reload runs the file again, and gets the same kernel objects as before.
    """

    # A stub shows this in place of a default that is not a literal.
    computed: Any = ...

    def __init__(self, module: Module, make: Callable[..., Any] = make_kernel) -> None:
        """Start declaring a module, whose kernel objects `make` will create."""
        self.module, module.make_kernel = module, make

        # `define` replaces this function, so it runs only if the file was cut short.
        def missing(name: str) -> object:
            raise AttributeError(name) if name.startswith("__") else module.damaged()

        module.namespace.setdefault("__getattr__", missing)

    def composite(
        self, name: str, signature: "Function"
    ) -> "DeclaresComposite[Function]":
        """Return a decorator that replaces a stub with a function of steps."""
        return lambda stub: self._declare(("composite", name), stub)

    def _declare(self, key: Key, stub: Callable[..., None]) -> Any:
        self.module.docs[key[1]] = (stub.__doc__ or "").replace("\n    ", "\n")
        return self.module.kernel(key, key[1])


class Declarations(Declaring):
    """Declares the kernels, variables and code of a CUDA module."""

    def kernel(self, name: str) -> Callable[[Call], Kernel[Call]]:
        """Return a decorator that replaces a kernel's stub with the kernel."""
        return lambda stub: self._declare(("name", name), stub)

    def family(self, name: str) -> Callable[[Call], Family[Call]]:
        """Return a decorator that replaces a family's stub with the family."""
        return lambda stub: self._declare(("family", name), stub)

    def function(self, name: str, signature: "Function") -> "DeclaresKernel[Function]":
        """Like `kernel`, for one with a contract. `signature` is for type checkers."""
        return lambda stub: self._declare(("name", name), stub)

    def function_family(
        self, name: str, signature: "Function"
    ) -> "DeclaresFamily[Function]":
        """Like `family`, for one with a contract. `signature` is for type checkers."""
        return lambda stub: self._declare(("family", name), stub)

    def variable(self, name: str) -> Variable[Any]:
        """Return the object for a `__device__` or `__constant__` variable."""
        variables: dict[str, Variable[Any]] = self.module.variables
        if name not in variables:
            variables[name] = Variable(self.module, name)
        return variables[name]

    def define(
        self,
        functions: tuple[str, ...],
        description: str,
        *images: Image,
        packed_ptx: str | None = None,
    ) -> None:
        """Give the module its build.

        A module with large PTX has no global `PTX`, and passes the text compressed as
        `packed_ptx`. The text is then unpacked at its first use.
        """
        module, namespace = self.module, self.module.namespace

        def ptx() -> str:
            if "PTX" not in namespace and packed_ptx is not None:
                namespace["PTX"] = unpack(packed_ptx).decode()
            return str(namespace["PTX"])

        def missing(name: str) -> object:
            if name == "PTX":
                return ptx()
            is_dunder = name[:2] == name[-2:] == "__" and name != "__all__"
            unlisted = {} if is_dunder else module.build().description.unlisted
            if unlisted and name == "__all__":  # For `import *`.
                return [*(n for n in namespace if not n.startswith("_")), *unlisted]
            return names[name] if name in unlisted else submodule(namespace, name)

        if packed_ptx is not None:
            namespace.pop("PTX", None)  # Drop the text of an earlier build.
        namespace["__getattr__"], names = missing, _Names(module)
        module.symbols, module.read_ptx = functions, ptx
        module.install(
            Build(
                module.display_name,
                CUDA_CPP,
                images,
                lambda _: formats.read(description),
                names,
            )
        )


class _Names(dict[str, Any]):
    """Looks up a module's names, listed or not. It caches none, because of reloads."""

    def __init__(self, module: Module) -> None:
        self._module = module

    def __missing__(self, name: str) -> Any:
        module = self._module
        if name in module.build().description.unlisted:
            return _make_unlisted(module, name)
        return module.namespace[name]


def _make_unlisted(module: Module, name: str) -> Any:
    """Return the kernel or class for a name among the description's `unlisted`."""
    build = module.build()
    kind, own = build.description.unlisted[name]
    if kind == "class":
        return build.classes[own]
    if kind != "struct":
        return module.kernel((kind, own), own)
    if own not in module.structs:
        made = new_class(own, (Struct,), {"module": module})
        made.__module__ = module.namespace["__name__"]
        module.structs.setdefault(own, made)
    return module.structs[own]


class GeneratedModule(ModuleType):
    """The class of generated modules. It pickles by name, so torch.save accepts one."""

    def __reduce__(self) -> tuple[Any, ...]:
        return import_module, (self.__name__,)


def adopt(namespace: Namespace) -> None:
    """Make this namespace's module a `GeneratedModule`, and note its file's version."""
    module = sys.modules.get(namespace["__name__"])
    if type(module) is ModuleType and vars(module) is namespace:
        module.__class__ = GeneratedModule
    namespace[_STAMP] = _stamp_of(namespace)


def has_changed(module: ModuleType) -> bool:
    """Return whether a generated module's file was replaced since it was last run."""
    return vars(module).get(_STAMP) != _stamp_of(vars(module))


def _stamp_of(namespace: Namespace) -> tuple[int, ...] | None:
    try:
        # Importing pathlib would slow a first launch.
        status = os.stat(namespace.get("__file__") or "")  # noqa: PTH116
    except OSError:  # The file is inside an archive, such as a zip.
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
