"""What generated code imports, beside `hints` and `structs.Struct`.

Committed packages depend on every name here, so none may change. It is not for
hand-written code.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

from .images import cubin, ptx
from .module import Declarations, Module
from .stdlib import registry
from .submodules import submodule

__all__ = ["cubin", "declare_folder", "declare_module", "declare_package", "ptx"]

FORMAT = 1


def _check_format(name: str, format: int) -> None:
    if format > FORMAT:
        raise ImportError(
            f"{name} was generated in format {format}, and this cudagen reads formats "
            f"up to {FORMAT}. Upgrade cudagen."
        )


def declare_package(
    namespace: dict[str, Any],
    *,
    format: int,
    modules: Mapping[str, tuple[str, ...]],
    **later: object,
) -> None:
    """Register a package's modules, and import none of them."""
    package = namespace["__name__"]
    _check_format(package, format)
    names = {f"{package}.{label}": label for label in modules}
    for name, module in list(registry.items()):
        removed = name not in names and name == f"{package}.{module._label}"
        if removed and module._generated:
            del registry[name]
    reloading = "__getattr__" in namespace
    for name, label in names.items():
        if not (reloading and name in registry):
            registry[name] = Module(name, label, modules[label])
    declare_folder(namespace)


def declare_folder(namespace: dict[str, Any]) -> None:
    namespace["__getattr__"] = partial(submodule, namespace)


def declare_module(
    namespace: dict[str, Any], label: str, *, format: int, **later: object
) -> Declarations:
    name = namespace["__name__"]
    _check_format(name, format)
    module = registry.get(name)
    # A reload keeps its namespace. A fresh import of the same name is a new module.
    if module is None or (
        hasattr(module, "_code") and module._namespace is not namespace
    ):
        module = registry[name] = Module(name, label, ())
    module._namespace = namespace
    return Declarations(module)
