"""The lines of a package's `__init__.py` that list its modules and their kernels.

git merges two changes only if an unchanged line lies between them. So each module has
lines of its own here, and the manifest's hash of the file leaves them out: they follow
from the manifest's own list.
"""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...runtime.schema.targets import Target
from ..project.inputs import digest
from ..project.labels import Labels
from ..project.packages import Layer, Package, resolved
from ..project.settings import DECLARED, MACHINE, key_of
from ..report import UsageError, shown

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


# MERGED: manifest.json: what each file of an output was built from.
NAME = "manifest.json"
MARK = '"generator": "cudagen"'
# Format 1 hashes all of `__init__.py`, so its readers would call ours edited by hand.
_LEAST_FORMAT = 2


class Receipt(NamedTuple):
    """One module. Hashes are by label or by path within the output."""

    sources: list[str]
    settings: str
    targets: list[str]
    inputs: dict[str, str]
    unread: list[str]
    output: dict[str, str]  # empty for a source with no kernels
    functions: list[str]
    unformatted: str = ""  # the hash of the output before black saw it
    format: int = 1  # of the output; written only if it is later
    unlisted: int = 0  # how many of `functions` have no stub; written only if any
    # These are as in `Inputs`, and are written only if they are not empty.
    probed: list[str] = []  # noqa: RUF012
    searched: list[str] = []  # noqa: RUF012

    @property
    def listed(self) -> list[str] | None:
        return self.functions if self.functions or self.output else None


class Manifest(NamedTuple):
    source: str  # relative to the output
    targets: list[str]  # of the modules that name none of their own
    flags: dict[str, Any]  # by key
    modules: dict[str, Receipt]
    support: dict[str, str]  # the other generated files

    def text(self) -> str:
        """No line depends on two modules, so that git can merge changes to each."""
        support, modules = dict(self.support), {}
        for name, receipt in self.modules.items():
            parents = Path(*name.split(".")).parents if receipt.output else ()
            above = (f"{folder.as_posix()}/{INIT}" for folder in parents)
            folders = {
                path: self.support[path] for path in above if path in self.support
            }
            for path in folders:
                support.pop(path, None)
            # Last, as a line that seldom changes, before where a module may be added.
            modules[name] = receipt._asdict() | {"folders": folders}
            if receipt.format == 1:
                del modules[name]["format"]
            for key in "unlisted", "probed", "searched":
                if not modules[name][key]:
                    del modules[name][key]
        body = self._asdict() | {"modules": modules, "support": support}
        format_ = max(_LEAST_FORMAT, format_of(self.modules))
        document = {"generator": "cudagen", "format": format_, **body}
        return json.dumps(document, indent=2) + "\n"

    def functions(self) -> Functions:
        return {name: receipt.listed for name, receipt in self.modules.items()}

    def targets_by_module(self) -> dict[str, list[str]]:
        return {"": self.targets} | {
            n: each.targets for n, each in self.modules.items()
        }

    def source_of(self, output: Path) -> Path:
        return resolved(output / self.source)

    def is_of(self, package: Package) -> bool:
        """Whether it was built from this source, under whatever name."""
        return self.source_of(package.output) == package.source

    def files(self) -> dict[str, str]:
        outputs = (receipt.output.items() for receipt in self.modules.values())
        return self.support | {
            path: hash_ for items in outputs for path, hash_ in items
        }


def format_of(receipts: Mapping[str, Receipt]) -> int:
    """A package's is the latest of its modules'."""
    return max((receipt.format for receipt in receipts.values()), default=1)


def read(output: Path) -> Manifest | None:
    """None if it is missing or damaged."""
    try:
        return parse((output / NAME).read_bytes(), output)
    except OSError:
        return None


def parse(data: bytes, output: Path) -> Manifest | None:
    try:
        document = json.loads(data)
        if document["generator"] == "cudagen" and document["format"] > _LEAST_FORMAT:
            _refuse_later(document["format"], output)
        modules = {
            name: _typed(Receipt, row) for name, row in document["modules"].items()
        }
        manifest: Manifest = _typed(Manifest, document | {"modules": modules})
        for row in document["modules"].values():
            manifest.support.update(row.get("folders", {}))
        for holder in manifest, *modules.values():
            for target in holder.targets:
                Target.parse(target)
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    return manifest


def _refuse_later(format_: int, output: Path) -> None:
    from ...runtime.schema.formats import FORMAT  # It brings the whole schema.

    if format_ > FORMAT:
        raise UsageError(
            f"{shown(output)} was generated in format {format_}, and this cudagen "
            f"knows formats up to {FORMAT}. Upgrade cudagen"
        )


def _typed(kind: Any, row: Mapping[str, Any]) -> Any:
    row = {**kind._field_defaults, **row}
    for name, hint in kind.__annotations__.items():
        if not isinstance(row[name], getattr(hint, "__origin__", hint)):
            raise TypeError(name)
    return kind(*(row[name] for name in kind._fields))


def source_label(package: Package) -> str:
    return Path(os.path.relpath(package.source, package.output)).as_posix()


def portable(package: Package, layer: Layer) -> dict[str, Any]:
    """The settings of a layer that everyone must share, as JSON holds them."""
    values = {}
    for name, value in layer.items():
        if name in ("source", "output", "arch") or DECLARED[name].scope == MACHINE:
            continue
        if name == "include":  # Numbered as they are among all the includes.
            labels = Labels.of(package, package.settings.include).includes
            value = labels[len(labels) - len(value) :]
        values[key_of(name)] = list(value) if isinstance(value, tuple) else value
    return dict(sorted(values.items()))
