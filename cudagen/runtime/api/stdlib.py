"""Finds kernels in the registry by name, and adds code to the registry by hand."""

import re
from collections.abc import Iterable
from typing import Any

from ..backends.cuda import registered
from ..errors import describe, suggest
from ..modules.build import Build
from ..modules.module import Module, PublicModule, registry
from .declarations import CUDA_CPP, make_kernel
from .kernel import Family, member_of


def modules() -> dict[str, PublicModule]:
    """List the modules of every imported package, and those registered by hand.

    Returns:
        Each module by its full name. Listing them imports none.

    Example:
        ```python
        for name, module in cudagen.stdlib.modules().items():
            print(name, module.functions)
        ```
    """
    return {name: module.public for name, module in list(registry.items())}


def kernel(name: str) -> Any:
    """Find a kernel or family by name, importing its module if need be.

    Args:
        name: A module, a dot, and then a Python name, a C++ name or a symbol. The
            module may be any unambiguous suffix of its dotted name, or be left out.

    Returns:
        The same object that the module itself offers.

    Raises:
        KeyError: No kernel has the name, or several do. The message suggests names.

    Example:
        ```python
        fill = cudagen.stdlib.kernel("shapes.geo::fill<float>")
        fill[1, 4](y, 3.0)
        ```
    """
    suffix = name.partition("<")[0].rpartition(".")[0]
    wanted, every = name[len(suffix) :].removeprefix("."), list(registry.values())
    if suffix in registry:
        return _find(registry[suffix], wanted)
    if suffix:
        candidates = [m for m in every if m.name.endswith(f".{suffix}")]
    else:  # Import only the modules that could have it.
        stem = re.split(r"\W+", wanted.partition("<")[0].strip())[-1].strip("_")
        candidates = [
            module
            for module in every
            if any(stem in symbol for symbol in module.symbols or ())
            or any(stem in kernel.name for kernel in list(module.kernels.values()))
        ]

    found, failures = {}, []
    for module in candidates:
        try:
            found[module.name] = _find(module, wanted)
        except KeyError as failure:
            failures.append(failure)
    if len(found) == 1:
        return found.popitem()[1]
    if found:
        choices = " or ".join(f"{module}.{wanted}" for module in found)
        raise KeyError(f"{name} is ambiguous; write {choices}")
    if failures:
        raise failures[0]
    known = [f"{m.display_name}.{symbol}" for m in every for symbol in m.symbols or ()]
    raise KeyError(
        f"no kernel is named {name}"
        f"{suggest(name, known) or '; import its package first'}"
    )


def _find(module: Module, name: str) -> Any:
    """Find a kernel by its Python name, C++ name or symbol, or raise KeyError."""
    base, bracket, arguments = name.partition("<")
    base, kernels = base.strip(), module.imported().kernels
    found = (
        kernels.get(("family", base))
        or kernels.get(("name", base))
        or module.namespace.get(base)
        or _unlisted(module, base)
    )
    if isinstance(found, Family) and bracket:
        return found.of(arguments.rstrip().removesuffix(">"))
    if not bracket and any(found is each for each in list(kernels.values())):
        return found
    listed = module.generated or name in module.public.functions
    if listed and (overloads := module.build().find(("symbol", name))):
        return member_of(module, overloads[0])
    names = [kernel.name for kernel in kernels.values()] or module.public.functions
    nearest = suggest(name, names) or f"; it has {', '.join(sorted(names)[:10])}"
    raise KeyError(f"{module.name} has no kernel {name}{nearest}")


def _unlisted(module: Module, name: str) -> Any:
    """Find a kernel that has no stub by its Python or C++ name, or return None."""
    names = module.build().description.unlisted if module.generated else {}
    for offered, (kind, own) in names.items():
        if name in (offered, own) and kind in ("family", "name"):
            return module.kernel((kind, own), own)
    return None


def register(
    name: str, ptx: str | bytes, functions: Iterable[str] | None = None
) -> PublicModule:
    """Add PTX, a cubin or a fatbin to the registry, so that `kernel` finds its kernels.

    Such code has no C++ types, so its arguments are checked by count and size alone. A
    cubin or fatbin also needs a driver for CUDA 12.4 or later.

    Args:
        name: The name of the new module. It replaces an earlier one that was registered
            under this name.
        ptx: PTX text, or the bytes of a cubin or fatbin.
        functions: The symbols of the kernels to offer. The default is all of them.

    Returns:
        The new module.

    Raises:
        ValueError: The code is none of those forms, it lacks one of `functions`, or a
            generated module has this name.

    Example:
        ```python
        cudagen.stdlib.register("mine", Path("mine.ptx").read_text())
        cudagen.stdlib.kernel("mine.saxpy").forall(n)(n, 2.0, x, y)
        ```
    """
    if name in registry and registry[name].generated:
        raise ValueError(f"{name} is a generated module; register under another name")
    if isinstance(functions, str):
        raise TypeError(
            f"{name}: functions takes a list of names, as in [{functions!r}]"
        )
    if not isinstance(ptx, (str, bytes, bytearray, memoryview)):
        raise TypeError(f"{name}: expected PTX text or bytes but got {describe(ptx)}")
    listed = None if functions is None else tuple(sorted(set(functions)))
    module = Module(name, name, listed)
    module.generated, module.make_kernel = False, make_kernel
    try:
        image, described = registered.read(ptx if isinstance(ptx, str) else bytes(ptx))
    except ValueError as error:
        raise ValueError(f"{name} is not PTX, a cubin or a fatbin: {error}") from None
    find_description = (lambda _: described) if described else registered.ask_driver
    build = Build(name, CUDA_CPP, [image], find_description, {})
    text = image.content if isinstance(image.content, str) else ""
    module.install(build)
    module.read_ptx = lambda: text
    if text:  # Only the driver can list the kernels of machine code.
        symbols = [info.symbol for info in build.description.kernels]
        if missing := set(module.public.functions).difference(symbols):
            absent = min(missing)
            raise ValueError(f"{name} has no entry {absent}{suggest(absent, symbols)}")
    registry[name] = module
    return module.public
