"""manifest.json, which records what each file of an output was built from.

Outputs are committed, so two branches that change different modules must merge cleanly.
git merges two changes only if an unchanged line lies between them. So no line of the
manifest, or of the package's `__init__.py`, depends on two modules.
"""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, get_origin

from ...runtime.schema.formats import FORMAT
from ...runtime.schema.targets import Target
from ..project.inputs import digest
from ..project.labels import Labels
from ..project.packages import Layer, Package, resolved
from ..project.settings import DECLARED, MACHINE, key_of
from ..report import UsageError, shown

INIT = "__init__.py"

Functions = Mapping[str, Sequence[str] | None]  # None for a source with no module

NAME = "manifest.json"
MARK = '"generator": "cudagen"'


class Receipt(NamedTuple):
    """One module's entry in the manifest."""

    sources: list[str]
    settings: str  # a hash; empty after a merge conflict
    targets: list[str]
    inputs: dict[str, str]  # hashes, by label
    unread: list[str]
    output: dict[str, str]  # hashes, by path; empty for a source with no kernels
    functions: list[str]
    unformatted: str = ""  # the hash of the output before black saw it
    unlisted: int = 0  # how many of `functions` have no stub; written only if any
    # These are as in `Inputs`, and are written only if they are not empty.
    probed: list[str] = []  # noqa: RUF012
    searched: list[str] = []  # noqa: RUF012

    @property
    def listed(self) -> list[str] | None:
        """The module's kernel symbols, or None if its source makes no module."""
        return self.functions if self.functions or self.output else None


class Manifest(NamedTuple):
    """The content of manifest.json."""

    source: str  # relative to the output
    targets: list[str]  # the default, for modules that set none
    flags: dict[str, Any]  # the command-line settings, by their keys
    modules: dict[str, Receipt]
    support: dict[str, str]  # the hashes of the files that are not modules

    def text(self) -> str:
        """Return the manifest as JSON.

        The hash of a folder's `__init__.py` is written with each module in that folder,
        so that a merge keeps the hash as long as it keeps one of those modules.
        """
        support, modules = dict(self.support), {}
        for name, receipt in self.modules.items():
            parents = Path(*name.split(".")).parents if receipt.output else ()
            above = (f"{folder.as_posix()}/{INIT}" for folder in parents)
            folders = {
                path: self.support[path] for path in above if path in self.support
            }
            for path in folders:
                support.pop(path, None)
            # `folders` seldom changes, so it goes last, to separate this entry's
            # changes from a module that another branch adds below it.
            modules[name] = receipt._asdict() | {"folders": folders}
            for key in "unlisted", "probed", "searched":
                if not modules[name][key]:
                    del modules[name][key]
        body = self._asdict() | {"modules": modules, "support": support}
        document = {"generator": "cudagen", "format": FORMAT, **body}
        return json.dumps(document, indent=2) + "\n"

    def functions(self) -> Functions:
        """Return each module's kernel symbols."""
        return {name: receipt.listed for name, receipt in self.modules.items()}

    def targets_by_module(self) -> dict[str, list[str]]:
        """Return each module's targets, with the package's default under ""."""
        return {"": self.targets} | {
            n: each.targets for n, each in self.modules.items()
        }

    def source_of(self, output: Path) -> Path:
        """Return the absolute path of the source that `output` was built from."""
        return resolved(output / self.source)

    def is_of(self, package: Package) -> bool:
        """Return whether the output was built from this package's source."""
        return self.source_of(package.output) == package.source

    def files(self) -> dict[str, str]:
        """Return the hash of every generated file, by its path."""
        outputs = (receipt.output.items() for receipt in self.modules.values())
        return self.support | {
            path: hash_ for items in outputs for path, hash_ in items
        }


def read(output: Path) -> Manifest | None:
    """Read an output's manifest, or return None if it is missing or damaged."""
    try:
        return parse((output / NAME).read_bytes(), output)
    except OSError:
        return None


def require(output: Path) -> Manifest:
    """Read the manifest of a folder that the user named, or raise UsageError."""
    recorded = read(output)
    if recorded is None:
        raise UsageError(
            f"{shown(output)} has no readable {NAME}; name a folder that cudagen"
            " generated"
        )
    return recorded


def parse(data: bytes, output: Path) -> Manifest | None:
    """Parse a manifest of any known format, or return None if it is damaged.

    Raises:
        UsageError: A later cudagen wrote it.
    """
    try:
        document = json.loads(data)
        if document["generator"] == "cudagen" and document["format"] > FORMAT:
            raise UsageError(
                f"{shown(output)} was generated in format {document['format']}, and"
                f" this cudagen knows formats up to {FORMAT}. Upgrade cudagen"
            )
        modules = {
            name: _typed(Receipt, row) for name, row in document["modules"].items()
        }
        manifest = _typed(Manifest, document | {"modules": modules})
        for row in document["modules"].values():
            manifest.support.update(row.get("folders", {}))
        for targets in manifest.targets, *(each.targets for each in modules.values()):
            for target in targets:
                Target.parse(target)
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    return manifest


_Row = TypeVar("_Row", Receipt, Manifest)


def _typed(kind: type[_Row], row: Mapping[str, Any]) -> _Row:
    """Make a named tuple from a JSON object, checking each field's outer type."""
    row = {**kind._field_defaults, **row}
    for name, hint in kind.__annotations__.items():
        outer: Any = get_origin(hint) or hint
        if not isinstance(row[name], outer):
            raise TypeError(name)
    return kind(*(row[name] for name in kind._fields))


def source_label(package: Package) -> str:
    """Return the source's path relative to the output, as a manifest records it."""
    return Path(os.path.relpath(package.source, package.output)).as_posix()


def portable(package: Package, layer: Layer) -> dict[str, Any]:
    """Return a layer's settings as JSON, without those that are machine-specific."""
    values = {}
    for name, value in layer.items():
        if name in ("source", "output", "arch") or DECLARED[name].scope == MACHINE:
            continue
        # Markers such as `{include1}` are numbered across all layers. So label every
        # layer's folders, and keep the last ones, which are this layer's.
        if name == "include":
            labels = Labels.of(package, package.settings.include).includes
            value = labels[len(labels) - len(value) :]
        values[key_of(name)] = list(value) if isinstance(value, tuple) else value
    return dict(sorted(values.items()))


def listing(functions: Functions) -> str:
    """Return the lines of `__init__.py` that list each module's kernel symbols."""
    return "\n\n".join(_lines_of(name, symbols) for name, symbols in functions.items())


def _lines_of(name: str, symbols: Sequence[str] | None) -> str:
    lines = [f"# {name} has no kernels."]
    if symbols is not None:
        lines = [f'"{name}": (', *(f'    "{symbol}",' for symbol in symbols), "),"]
    return "\n".join(f"        {line}" for line in lines)


def import_listing(functions: Functions) -> str:
    """Return an import statement for each module, for PyInstaller to follow."""
    return "\n\n".join(_import_of(name, each) for name, each in functions.items())


def _import_of(name: str, symbols: Sequence[str] | None) -> str:
    if symbols is None:
        return f"    # {name}"
    folder, _, module = name.rpartition(".")
    return f"    from .{folder} import {module}"


def digest_around_listing(data: bytes, functions: Functions) -> str:
    """Hash an `__init__.py` without its listings of `functions`.

    The hash is the same for any set of modules, so it never causes a merge conflict. A
    listing that differs from `functions` is not removed, and so changes the hash.
    """
    data = data.replace(listing(functions).encode(), b"\0", 1)
    imports = f"\n{import_listing(functions)}\n".encode()
    return digest(data.replace(imports, b"\0", 1))
