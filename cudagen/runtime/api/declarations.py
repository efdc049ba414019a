"""What generated files fill the registry and their modules through."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType, new_class
from typing import TYPE_CHECKING, Any

from ..backends.cuda.backend import CUDA
from ..frameworks.torch.loading import offer_operators
from ..modules.build import Build, Key, Language
from ..modules.module import Module, registry
from ..schema import formats
from ..schema.formats import FORMAT
from ..schema.images import Image, unpack
from ..types.table import TypeTable
from .base import Call
from .kernel import Family, Kernel, make_kernel
from .structs import Struct
from .variable import Variable

if TYPE_CHECKING:
    from .typed_functions import DeclaresFamily, DeclaresKernel, Function
Namespace = dict[str, Any]

CUDA_CPP = Language(
    lambda description, classes: TypeTable(description.types, classes, CUDA.reach),
    lambda: CUDA,
)


def _check_format(name: str, format: int) -> None:
    if format > FORMAT:
        raise ImportError(
            f"{name} was generated in format {format}, and this cudagen reads formats "
            f"up to {FORMAT}. Upgrade cudagen."
        )


def declare_package(
    namespace: Namespace,
    *,
    format: int,
    modules: Mapping[str, tuple[str, ...]],
    **later: object,
) -> None:
    """Register a package's modules, and import none of them."""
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
    if format >= 2:  # It has functions.
        offer_operators()


def declare_folder(namespace: Namespace) -> None:
    adopt(namespace)
    namespace["__getattr__"] = partial(submodule, namespace)


def submodule(namespace: Namespace, name: str) -> ModuleType:
    """Lets `generated.nn.softmax` be reached by attribute, and imported only then."""
    parent = namespace["__name__"]
    full = f"{parent}.{name}"
    if "__path__" in namespace and name.isidentifier() and find_spec(full):
        module = registry.get(full)
        return import_module(module.imported().name if module else full)
    raise AttributeError(f"module {parent!r} has no attribute {name!r}")


def declare_module(
    namespace: Namespace, display_name: str, *, format: int, **later: object
) -> Declarations:
    return Declarations(module_of(namespace, display_name, format))


def module_of(namespace: Namespace, display_name: str, format: int) -> Module:
    name = namespace["__name__"]
    _check_format(name, format)
    module = registry.get(name)
    # A reload keeps its namespace. A fresh import of the same name is a new module.
    if module is None or (module.installed and module.namespace is not namespace):
        module = registry[name] = Module(name, display_name, ())
    module.namespace = namespace
    adopt(namespace)
    return module


class Declaring:
    """Running a file again, as a reload does, reaches the same kernel objects."""

    computed: Any = ...  # in a stub, a default that is no literal

    def __init__(self, module: Module, make: Callable[..., Any] = make_kernel) -> None:
        """`make` makes the object for each of its kernels."""
        self.module, module.make_kernel = module, make

        def missing(name: str) -> object:  # until `define`, the file's last statement
            raise AttributeError(name) if name.startswith("__") else module.damaged()

        module.namespace.setdefault("__getattr__", missing)

    def _declare(self, key: Key, stub: Callable[..., None]) -> Any:
        self.module.docs[key[1]] = (stub.__doc__ or "").replace("\n    ", "\n")
        return self.module.kernel(key, key[1])


class Declarations(Declaring):
    """Declares the kernels, variables and code of a CUDA module."""

    def kernel(self, name: str) -> Callable[[Call], Kernel[Call]]:
        return lambda stub: self._declare(("name", name), stub)

    def family(self, name: str) -> Callable[[Call], Family[Call]]:
        return lambda stub: self._declare(("family", name), stub)

    def function(self, name: str, signature: Function) -> DeclaresKernel[Function]:
        """A kernel with a contract. Only checkers read `signature`."""
        return lambda stub: self._declare(("name", name), stub)

    def function_family(
        self, name: str, signature: Function
    ) -> DeclaresFamily[Function]:
        return lambda stub: self._declare(("family", name), stub)

    def variable(self, name: str) -> Variable[Any]:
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
        """Give the module its build. `packed_ptx` stands in for a large `PTX`."""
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
            namespace.pop("PTX", None)  # An earlier build's.
        namespace["__getattr__"], names = missing, _Names(module)
        module.symbols, module.read_ptx = functions, ptx
        describe = lambda _: formats.read(description)  # noqa: E731
        module.install(Build(module.display_name, CUDA_CPP, images, describe, names))


class _Names(dict[str, Any]):
    """A module's, listed or not. It stores none, as a reload replaces them."""

    def __init__(self, module: Module) -> None:
        self._module = module

    def __missing__(self, name: str) -> Any:

        module = self._module
        if name in module.build().description.unlisted:
            return _make_unlisted(module, name)
        return module.namespace[name]


# MERGED: The class that a generated package or module takes on as it is imported.
_STAMP = "__cudagen_stamp__"


class GeneratedModule(ModuleType):
    """A module that a model may hold, since it pickles by name and is its own copy."""

    def __reduce__(self) -> tuple[Any, ...]:
        return import_module, (self.__name__,)


def adopt(namespace: dict[str, Any]) -> None:
    """Give the module of this namespace its class, and note which file it runs."""
    module = sys.modules.get(namespace["__name__"])
    if type(module) is ModuleType and vars(module) is namespace:
        module.__class__ = GeneratedModule
    namespace[_STAMP] = _stamp_of(namespace)


def has_changed(module: ModuleType) -> bool:
    """Return whether a generated module's file was replaced since it was last run."""
    return vars(module).get(_STAMP) != _stamp_of(vars(module))


def _stamp_of(namespace: dict[str, Any]) -> tuple[int, ...] | None:
    try:
        # Importing pathlib would slow a first launch.
        status = os.stat(namespace.get("__file__") or "")  # noqa: PTH116
    except OSError:  # It is in an archive.
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


# MERGED: The names that a module has no statement for. Each is made when it is asked for.
def _make_unlisted(module: Module, name: str) -> Any:
    """It must be among the description's `unlisted`."""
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
