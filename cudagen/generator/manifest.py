"""manifest.json: what each file of an output was built from."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..runtime.targets import Target
from .errors import UsageError
from .places import Places
from .project import Layer, Package
from .report import shown
from .settings import DECLARED, MACHINE, key_of

NAME = "manifest.json"
FORMAT = 1
MARK = '"generator": "cudagen"'


class Record(NamedTuple):
    """One module. Hashes are by label or by path within the output."""

    sources: list[str]
    settings: str
    targets: list[str]
    inputs: dict[str, str]
    unread: list[str]
    output: dict[str, str]  # empty for a source with no kernels
    functions: list[str]


class Manifest(NamedTuple):
    source: str  # relative to the output
    targets: list[str]  # of the modules that name none of their own
    flags: dict[str, Any]  # by key
    modules: dict[str, Record]
    support: dict[str, str]  # the other generated files

    def text(self) -> str:
        modules = {name: record._asdict() for name, record in self.modules.items()}
        body = self._asdict() | {"modules": modules}
        document = {"generator": "cudagen", "format": FORMAT, **body}
        return json.dumps(document, indent=2) + "\n"

    def files(self) -> dict[str, str]:
        outputs = (record.output.items() for record in self.modules.values())
        return self.support | {
            path: hash_ for items in outputs for path, hash_ in items
        }


def read(output: Path) -> Manifest | None:
    """None if it is missing or damaged."""
    try:
        document = json.loads((output / NAME).read_bytes())
        if document["generator"] == "cudagen" and document["format"] > FORMAT:
            raise UsageError(
                f"{shown(output)} was generated in format {document['format']}, and "
                f"this cudagen knows formats up to {FORMAT}. Upgrade cudagen"
            )
        modules = {
            name: _typed(Record, row) for name, row in document["modules"].items()
        }
        manifest: Manifest = _typed(Manifest, document | {"modules": modules})
        for holder in manifest, *modules.values():
            for target in holder.targets:
                Target.parse(target)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
    return manifest


def _typed(kind: Any, row: Mapping[str, Any]) -> Any:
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
            labels = Places.of(package, package.settings.include).includes
            value = labels[len(labels) - len(value) :]
        values[key_of(name)] = list(value) if isinstance(value, tuple) else value
    return dict(sorted(values.items()))
