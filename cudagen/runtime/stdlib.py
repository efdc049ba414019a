"""The registry of every kernel module in this process."""

import re
from collections.abc import Iterable
from importlib import import_module
from typing import Any

from .code import Key
from .errors import describe, suggest
from .launchable import Launchable
from .module import Module

__all__ = ["kernel", "modules", "register"]

registry: dict[str, Module] = {}


def modules() -> dict[str, Module]:
    """Every module of the imported packages, and all that were registered by hand."""
    return dict(registry)


def kernel(name: str) -> Any:
    """Find a kernel, as in "blas.saxpy" or "shapes.geo::fill<float, 4>".

    The module may be given by any suffix of its dotted name that is unambiguous.
    """
    suffix = name.partition("<")[0].rpartition(".")[0]
    wanted = name[len(suffix) :].removeprefix(".")
    if suffix in registry:
        return registry[suffix]._find(wanted)
    if suffix:
        candidates = [m for m in modules().values() if m.name.endswith(f".{suffix}")]
    else:  # Import only the modules that could have it.
        stem = re.split(r"\W+", wanted.partition("<")[0].strip())[-1].strip("_")
        candidates = [
            module
            for module in modules().values()
            if any(stem in symbol for symbol in module._functions or ())
            or any(stem in kernel.name for kernel in list(module._kernels.values()))
        ]

    found: list[Launchable[Any]] = []
    failures = []
    for module in candidates:
        try:
            found.append(module._find(wanted))
        except KeyError as failure:
            failures.append(failure)
    if len(found) == 1:
        return found[0]
    if found:
        choices = " or ".join(f"{each._module.name}.{wanted}" for each in found)
        raise KeyError(f"{name} is ambiguous; write {choices}")
    if failures:
        raise failures[0]
    known = [f"{m._label}.{f}" for m in registry.values() for f in m._functions or ()]
    raise KeyError(
        f"no kernel is named {name}"
        f"{suggest(name, known) or '; import its package first'}"
    )


def register(
    name: str, ptx: str | bytes, functions: Iterable[str] | None = None
) -> Module:
    """Add PTX text, or the bytes of a cubin or fatbin, as the module `name`.

    It has no C++ types, so its arguments are checked by count and size alone.
    `functions` limits the kernels that it offers.
    """
    from . import foreign

    if name in registry and registry[name]._generated:
        raise ValueError(f"{name} is a generated module; register under another name")
    if isinstance(functions, str):
        raise TypeError(
            f"{name}: functions takes a list of names, as in [{functions!r}]"
        )
    if not isinstance(ptx, (str, bytes, bytearray, memoryview)):
        raise TypeError(f"{name}: expected PTX text or bytes but got {describe(ptx)}")
    listed = None if functions is None else tuple(sorted(set(functions)))
    module = Module(name, name, listed)
    module._generated = False
    if not isinstance(ptx, str) and foreign.is_machine_code(bytes(ptx[:4])):
        module._install(foreign.from_machine_code(name, bytes(ptx)))
    else:
        text = ptx if isinstance(ptx, str) else str(ptx, "utf-8-sig", "replace")
        text = text.rstrip("\0")
        try:
            module._install(foreign.from_ptx(name, text))
        except ValueError as error:
            raise ValueError(f"{name} is no PTX, cubin or fatbin: {error}") from None
        module._ptx = lambda: text
        symbols = [entry.symbol for entry in module._code.entries]
        if missing := set(module.functions).difference(symbols):
            absent = min(missing)
            raise ValueError(f"{name} has no entry {absent}{suggest(absent, symbols)}")
    registry[name] = module
    return module


def restore(module_name: str, key: Key, name: str) -> Any:
    """Unpickle a kernel."""
    if module_name not in registry:
        try:
            import_module(module_name)
        except ModuleNotFoundError as error:
            raise KeyError(
                f"{module_name} can be neither found in the stdlib nor imported; "
                "install or register it in this process too"
            ) from error
    module = registry[module_name]
    module._import()
    return module._launchable(key, name)
