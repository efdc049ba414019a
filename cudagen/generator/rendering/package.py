"""Renders the files that hold a package's modules together."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..output import HEADER
from ..own_files import RUNTIME
from .formatting import render
from .imports import FORMAT, Imports


def render_support(
    functions: Mapping[str, Sequence[str]], runtime: str | None
) -> dict[str, str]:
    """Text by path. `runtime` is the subpackage for a copy of the runtime, if any."""
    files = _runtime_copy(runtime) if runtime else {}
    parts = {part for name in functions for part in name.split(".")}
    folders = {
        folder for name in functions for folder in Path(*name.split(".")).parents
    }
    for folder in sorted(folders - {Path()}):
        use = Imports(parts, runtime, len(folder.parts))
        names = {"declare_folder": use("declare_folder"), "globals": use("globals")}
        text = render("folder.py.jinja", imports=use.statements(), **names)
        files[f"{folder.as_posix()}/__init__.py"] = text
    use = Imports(parts, runtime, depth=0)
    values = {
        "declare_package": use("declare_package"),
        "globals": use("globals"),
        "format": FORMAT,
        "modules": {repr(name): repr(tuple(each)) for name, each in functions.items()},
    }
    files["__init__.py"] = render(
        "package.py.jinja", imports=use.statements(), **values
    )
    return files


def _runtime_copy(subpackage: str) -> dict[str, str]:
    return {
        f"{subpackage}/{path.relative_to(RUNTIME).as_posix()}": (
            f"{HEADER}. Do not edit.\n{path.read_text(encoding='utf-8')}"
        )
        for path in sorted(RUNTIME.rglob("*.py"))
    }
