"""Reads pyproject.toml and the command line into the packages to generate.

Settings come in layers, each overriding the one before: `[tool.cudagen]`, a package's
own table, and the flags. `discovery` adds the layers for particular files and modules.
"""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...runtime.errors import suggest
from ..report import UsageError, shown
from ..system.files import as_stored
from .settings import DECLARED, FILE, NAME_OF, PACKAGE, Settings, parse_value

Layer = Mapping[str, Any]  # parsed values, by their fields in `Settings`


class ModuleTable(NamedTuple):
    """One `[tool.cudagen.modules.NAME]` table: its source globs and settings."""

    sources: tuple[str, ...]
    layer: Layer


class Package(NamedTuple):
    """A tree of sources and its output folder. All paths are absolute and resolved."""

    source: Path
    output: Path
    settings: Settings
    flags: Layer  # what the command line added to `settings`
    files: Mapping[str, Layer]  # by glob
    modules: Mapping[str, ModuleTable]  # by name
    pyproject: Path | None

    @property
    def root(self) -> Path:
        """The folder that sources and globs are relative to."""
        return self.source if self.source.is_dir() else self.source.parent

    @property
    def project_folder(self) -> Path:
        """The folder that is assumed to be copied or cloned along with the sources."""
        if self.pyproject:
            return self.pyproject.parent
        return self.root.parent


class _Table(NamedTuple):
    layer: Layer
    files: Mapping[str, Layer]
    modules: Mapping[str, ModuleTable]


def load(flags: Layer, start: Path | None = None) -> list[Package]:
    """Return the packages that a command should generate.

    Args:
        flags: The parsed command-line settings. If they give a source, only the
            packages with that source are returned.
        start: Where the search for pyproject.toml starts if `flags` give no source. The
            default is the working folder.

    Raises:
        UsageError: The settings are invalid or incomplete.
    """
    source = flags.get("source")
    source = source and resolved(source)
    pyproject = _nearest_pyproject(source or start or Path.cwd())
    top, trees = _read(pyproject) if pyproject else (_Table({}, {}, {}), [])
    shared = Settings().overlaid(top.layer)
    own_tree = [top._replace(layer={})]
    if source:
        chosen = [t for t in trees if resolved(t.layer["source"]) == source]
        if len(chosen) > 1 and "output" in flags:
            output = flags["output"].resolve()
            chosen = [t for t in chosen if t.layer["output"].resolve() == output]
        trees = chosen or own_tree
    elif shared.source or not trees:
        trees = own_tree + trees
    if len(trees) > 1 and "output" in flags:
        raise UsageError("the settings list several packages; give SOURCE with -o")

    packages = [
        _package(shared.overlaid(tree.layer).overlaid(flags), flags, tree, pyproject)
        for tree in trees
    ]
    outputs = [package.output for package in packages]
    for output in outputs:
        if outputs.count(output) > 1:
            raise UsageError(
                f"two packages have the output {shown(output)}; change one"
            )
    return packages


def shared_settings(flags: Layer) -> Settings:
    """Return the settings of `[tool.cudagen]` and the flags, with no package."""
    pyproject = _nearest_pyproject(flags.get("source") or Path.cwd())
    keys = _read(pyproject)[0].layer if pyproject else {}
    return Settings().overlaid(keys).overlaid(flags)


def resolved(source: Path) -> Path:
    """Resolve a source's path. A file that is a symlink keeps its own name."""
    if source.is_file():
        folder = source.parent.resolve()
        return folder / as_stored(folder, source.name)
    return Path(os.path.realpath(source))


def _package(
    settings: Settings, flags: Layer, tree: _Table, pyproject: Path | None
) -> Package:
    if not (settings.source and settings.output):
        raise UsageError(
            f"no {'OUTPUT' if settings.source else 'SOURCE'} was given. Run `cudagen "
            "kernels/ -o generated/`, or set `source` and `output` under "
            "[tool.cudagen] in pyproject.toml"
        )
    source, output = resolved(settings.source), Path(os.path.realpath(settings.output))
    if not source.exists():
        raise UsageError(f"the source {shown(source)} does not exist")
    if source.drive.lower() != output.drive.lower():
        raise UsageError(
            f"the output {output} is on another drive than the source {source}, so its "
            f"manifest could not name that by a relative path. Put it on {source.drive}"
        )
    return Package(source, output, settings, flags, tree.files, tree.modules, pyproject)


def _nearest_pyproject(start: Path) -> Path | None:
    candidates = (folder / "pyproject.toml" for folder in (start, *start.parents))
    return next(filter(Path.is_file, candidates), None)


def _read(path: Path) -> tuple[_Table, list[_Table]]:
    """Return the table `[tool.cudagen]`, and each `[[tool.cudagen.packages]]`."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeError as error:
        raise UsageError(
            f"{shown(path)} is not UTF-8 ({error}); save it as UTF-8"
        ) from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{shown(path)} is not valid TOML: {error}") from None
    reader, where = _Reader(path), "tool.cudagen"
    tools = reader.table(document.get("tool", {}), "tool")
    table = reader.table(tools.get("cudagen", {}), where)
    listed = table.pop("packages", [])
    if not isinstance(listed, list):
        raise reader.error(where, "write each package as [[tool.cudagen.packages]]")
    top = reader.tree(table, where, also=("packages",))
    trees = [reader.tree(tree, f"{where}.packages") for tree in listed]
    if any("source" not in t.layer or "output" not in t.layer for t in trees):
        raise reader.error(f"{where}.packages", "each needs a `source` and an `output`")
    if trees and "source" not in top.layer and (top.files or top.modules):
        raise reader.error(
            where, "`files` and `modules` belong under one of [[tool.cudagen.packages]]"
        )
    return top, trees


class _Reader:
    """Validates the tables of one pyproject.toml. `where` names a table in errors."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def error(self, where: str, problem: str) -> UsageError:
        return UsageError(f"{shown(self._path)}: [{where}]: {problem}")

    def table(self, value: object, where: str) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise self.error(where, f"expected a table but got {value!r}")
        return dict(value)

    def tree(self, value: object, where: str, also: tuple[str, ...] = ()) -> _Table:
        table = self.table(value, where)
        files = {
            glob: self._layer(layer, f'{where}.files."{glob}"', barred=PACKAGE)
            for glob, layer in self.table(table.pop("files", {}), where).items()
        }
        modules = {
            name: self._module(layer, f"{where}.modules.{name}")
            for name, layer in self.table(table.pop("modules", {}), where).items()
        }
        layer = self._layer(table, where, barred=FILE, also=("files", "modules", *also))
        return _Table(layer, files, modules)

    def _module(self, value: object, where: str) -> ModuleTable:
        table = self.table(value, where)
        sources = table.pop("sources", [])
        layer = self._layer(table, where, barred=PACKAGE, also=("sources",))
        globs = sources if isinstance(sources, list) else [sources]
        if not globs or not all(isinstance(glob, str) and glob for glob in globs):
            raise self.error(where, 'it needs `sources`, as in ["render/*.cu"]')
        return ModuleTable(tuple(globs), layer)

    def _layer(
        self, value: object, where: str, barred: str, also: tuple[str, ...] = ()
    ) -> Layer:
        """Parse a table's settings, refusing those whose scope is `barred`.

        `also` lists the table's other valid keys, as suggestions for a misspelt one.
        """
        layer = {}
        for key, raw in self.table(value, where).items():
            if key not in NAME_OF:
                known = [k for k in NAME_OF if DECLARED[NAME_OF[k]].scope != barred]
                raise self.error(
                    where, f"unknown key {key}{suggest(key, (*known, *also))}"
                )
            if DECLARED[NAME_OF[key]].scope == barred:
                home = 'tool.cudagen.files."GLOB"' if barred == FILE else "tool.cudagen"
                raise self.error(where, f"{key} belongs under [{home}]")
            try:
                layer[NAME_OF[key]] = parse_value(NAME_OF[key], raw, self._path.parent)
            except ValueError as error:
                raise self.error(where, f"{key}: {error}") from None
        return layer
