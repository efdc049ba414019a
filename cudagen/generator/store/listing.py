"""The lines of a package's `__init__.py` that list its modules and their kernels.

git merges two changes only if an unchanged line lies between them. So each module has
lines of its own here, and the manifest's hash of the file leaves them out: they follow
from the manifest's own list.
"""

from collections.abc import Mapping, Sequence

from ..project.fingerprints import digest

INIT = "__init__.py"

Functions = Mapping[str, Sequence[str] | None]  # None if a source makes no module


def listing(functions: Functions) -> str:
    return "\n\n".join(_lines_of(name, symbols) for name, symbols in functions.items())


def _lines_of(name: str, symbols: Sequence[str] | None) -> str:
    lines = [f"# {name} has no kernels."]
    if symbols is not None:
        lines = [f'"{name}": (', *(f'    "{symbol}",' for symbol in symbols), "),"]
    return "\n".join(f"        {line}" for line in lines)


def import_listing(functions: Functions) -> str:
    """The same modules as statements, which are all that a freezer can follow."""
    return "\n\n".join(_import_of(name, each) for name, each in functions.items())


def _import_of(name: str, symbols: Sequence[str] | None) -> str:
    folder, _, module = name.rpartition(".")
    is_module = symbols is not None
    return f"    from .{folder} import {module}" if is_module else f"    # {name}"


def digest_around_listing(data: bytes, functions: Functions) -> str:
    """The same for any modules, provided that the file lists exactly these."""
    data = data.replace(listing(functions).encode(), b"\0", 1)
    imports = f"\n{import_listing(functions)}\n".encode()
    return digest(data.replace(imports, b"\0", 1))
