"""Renders the files that hold a package's modules together.

Their templates are already as black would leave them, so no release of it shapes them.
"""

from collections.abc import Collection
from pathlib import Path

from ..store.listing import INIT, Functions, import_listing, listing
from ..store.output import HEADER
from ..store.own_files import RUNTIME
from .formatting import render
from .imports import Imports

# The folders of the runtime that only the modules of one language need.
_OF_A_LANGUAGE = {"backends/wgpu", "wgpu"}


def render_support(
    functions: Functions, format_: int, runtime: str | None, needed: Collection[str]
) -> dict[str, str]:
    """Text by path. `runtime` is the subpackage, if any, for the folders `needed`."""
    files = _runtime_copy(runtime, _OF_A_LANGUAGE - {*needed}) if runtime else {}
    modules = [name for name, symbols in functions.items() if symbols is not None]
    parts = {part for name in modules for part in name.split(".")}
    folders = {folder for name in modules for folder in Path(*name.split(".")).parents}
    for folder in sorted(folders - {Path()}, key=lambda path: path.parts):
        use = Imports(parts, runtime, len(folder.parts))
        names = {"declare_folder": use("declare_folder"), "globals": use("globals")}
        text = render("folder.py.jinja", imports=use.statements(), **names)
        files[f"{folder.as_posix()}/{INIT}"] = text
    use = Imports(parts, runtime, depth=0)
    values = {
        "declare_package": use("declare_package"),
        "globals": use("globals"),
        "format": format_,
        "listing": listing(functions),
        "import_listing": import_listing(functions),
    }
    files[INIT] = render("package.py.jinja", imports=use.statements(), **values)
    return files


def _runtime_copy(subpackage: str, left_out: set[str]) -> dict[str, str]:
    return {
        f"{subpackage}/{path.relative_to(RUNTIME).as_posix()}": (
            f"{HEADER}. Do not edit.\n{path.read_text(encoding='utf-8')}"
        )
        for path in sorted(RUNTIME.rglob("*.py"), key=lambda path: path.parts)
        if path.parent.relative_to(RUNTIME).as_posix() not in left_out
    }
