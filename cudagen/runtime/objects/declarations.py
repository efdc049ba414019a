"""What generated files fill the registry and their modules through."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..cuda import back_end
from ..description import formats
from ..description.formats import FORMAT
from ..description.images import Image, unpack
from ..description.schema import Description
from ..launching.build import Build, Key, Prototype
from ..launching.module import Module, registry
from .generated_module import adopt
from .kernel import Family, Kernel, kernel_of
from .launchable import Call

if TYPE_CHECKING:
    from .typed_functions import DeclaresFamily, DeclaresKernel, Function
    from .variable import Variable

Namespace = dict[str, Any]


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
    names = {f"{package}.{title}": title for title in modules}
    for name, module in list(registry.items()):
        removed = name not in names and name == f"{package}.{module.title}"
        if removed and module.generated:
            del registry[name]
    reloading = "__getattr__" in namespace
    for name, title in names.items():
        if not (reloading and name in registry):
            registry[name] = Module(name, title, modules[title])
    declare_folder(namespace)
    if format >= 2:  # It has functions.
        from ..frameworks.torch.loading import offer_operators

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
    namespace: Namespace, title: str, *, format: int, **later: object
) -> Declarations:
    return Declarations(module_of(namespace, title, format))


def module_of(namespace: Namespace, title: str, format: int) -> Module:
    name = namespace["__name__"]
    _check_format(name, format)
    module = registry.get(name)
    # A reload keeps its namespace. A fresh import of the same name is a new module.
    if module is None or (module.installed and module.namespace is not namespace):
        module = registry[name] = Module(name, title, ())
    module.namespace = namespace
    adopt(namespace)
    return module


class Declaring:
    """Running a file again, as a reload does, reaches the same kernel objects."""

    computed: Any = ...  # in a stub, a default that is no literal

    def __init__(self, module: Module) -> None:
        self.module = module

        def missing(name: str) -> object:  # until `define`, the file's last statement
            raise AttributeError(name) if name.startswith("__") else module.damaged()

        module.namespace.setdefault("__getattr__", missing)

    def _document(self, name: str, stub: Callable[..., None]) -> None:
        self.module.docs[name] = (stub.__doc__ or "").replace("\n    ", "\n")


class Declarations(Declaring):
    """For the CUDA back end."""

    def _declare(self, key: Key, stub: Callable[..., None]) -> Any:
        self._document(key[1], stub)
        return kernel_of(self.module, key, key[1])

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
        from .variable import Variable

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
            if has_unlisted and name == "__all__":  # For `import *`.
                shown = (each for each in namespace if not each.startswith("_"))
                return [*shown, *module.build().description.unlisted]
            if has_unlisted and name in module.build().description.unlisted:
                return _Names(module)[name]
            return submodule(namespace, name)

        has_unlisted = '\n"unlisted":' in description  # Parsing it costs far more.
        if packed_ptx is not None:
            namespace.pop("PTX", None)  # An earlier build's.
        namespace["__getattr__"] = missing
        module.symbols, module.read_ptx = functions, ptx
        names = _Names(module) if has_unlisted else namespace
        module.install(self._build(description, images, names))

    def _build(self, text: str, images: Sequence[Image], names: Namespace) -> Build:
        return lazy_build(self.module.title, text, images, names)


def lazy_build(
    title: str, description: str, images: Sequence[Image], names: Namespace
) -> Build:
    def describe(_: Build) -> Description:
        return formats.read_lazily(description)

    return Build(title, back_end, images, describe, names, bounds_of)


class _Names(dict[str, Any]):
    """A module's, listed or not. It stores none, as a reload replaces them."""

    def __init__(self, module: Module) -> None:
        self._module = module

    def __missing__(self, name: str) -> Any:
        from .unlisted import unlisted

        module = self._module
        if name in module.build().description.unlisted:
            return unlisted(module, name)
        return module.namespace[name]


def bounds_of(prototype: Prototype) -> object:
    from ..calls.binding.bounds import Bounds

    return Bounds(prototype)
