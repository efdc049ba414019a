"""What to compile: a source and its settings, checked and made into a job."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ...generator.model.identifiers import identifier
from ...generator.output import cache
from ...generator.pipeline import languages_of
from ...generator.project.inputs import Files, digest, normalised
from ...generator.project.labels import INSTALLED, Labels
from ...generator.project.packages import Package, resolved
from ...generator.project.recipes import Compiler, Job, Recipe, read_tuned, tuned_label
from ...generator.project.settings import (
    DECLARED,
    PACKAGE,
    Folder,
    Settings,
    parse_value,
)
from ...generator.project.sources import has_suffix
from ...generator.project.targets import Chooser
from ...generator.report import SOURCE_ROOT, Report
from ...runtime.errors import describe, suggest

DEFAULT_NAME = "compiled"  # the display name of a module that is compiled from a text

# The settings that apply to one CUDA source.
KEYWORDS = [
    name
    for name, setting in DECLARED.items()
    if setting.scope != PACKAGE and name != "naga"
]

(_CUDA,) = languages_of(Settings())
# A source string is treated as a file in this folder, where no real file can exist.
_NOWHERE = Path(os.devnull, "text")
_FILE_NAME = re.compile(r"[^\n;{}#]{1,4096}\.cuh?", re.IGNORECASE)
_QUOTED_INCLUDE = re.compile(rb'#\s*include\s*[^\s<]|__has_include\s*\(\s*"')


class Request(NamedTuple):
    """A source and its settings. No part of it depends on the working folder."""

    display_name: str
    path: Path
    text: bytes | None  # the source, if it was given as text and `path` is made up
    settings: Settings
    uses_tuned_file: bool = True

    def files(self) -> Files:
        """Return a fresh view of the file system, in which the text is a file too."""
        files = Files()
        if self.text is not None:
            files.assume(self.path, self.text)
        return files

    def labels(self) -> Labels:
        """Return the portable names that the generator uses for this source's files."""
        return Labels.of(self._package(), self.settings.include)

    def tuned_label(self) -> str:
        """Return the label of the tuned file.

        For a source file, the tuned file is in the same folder. For a source string, it
        is in the cache, under a hash that ignores the instances and targets, so that
        builds which differ only in those share the file.
        """
        if self.text is None:
            return tuned_label(self.path.name)
        settings = self.settings
        others = settings._replace(instantiate=(), contracts={}, arch=(), include=())
        folders = [folder.text for folder in settings.include]
        hashed = repr((self.text, others, folders, *settings.contracts.values()))
        name = f"{digest(hashed.encode())}.tuned.json"
        return f"{cache.folder().absolute()}/tuned/{name}"

    def job(self, report: Report) -> Job[Compiler]:
        """Choose the compiler and the targets, and return the generator's job."""
        settings, sources, labels = self.settings, (self.path.name,), self.labels()
        # Only nvcc passes include folders through a shell, which limits their names.
        if settings.compiler == "nvcc":
            _CUDA.check_paths(sources, labels)
        else:
            _CUDA.check_paths(sources, labels._replace(includes=()))
        tuned = read_tuned(self.tuned_label(), labels) if self.uses_tuned_file else None
        recipe = Recipe(
            self.display_name, sources, settings, (settings,), labels, _CUDA, None
        )
        recipe = recipe._replace(text=self.text, is_open=True, tuned=tuned)
        compiler = _find_compiler(
            compiler_settings(settings), frozenset(os.environ.items())
        )
        chooser = Chooser(self._package(), {}, True, report)
        return Job.of(recipe, chooser.for_module(recipe, lambda: compiler), compiler)

    def expanded(self, diagnostics: str, labels: Labels) -> str:
        """Replace the labels in diagnostics with paths, or with `<string>`."""
        if self.text is not None:
            is_anonymous = self.display_name == DEFAULT_NAME
            name = "<string>" if is_anonymous else f"<{self.display_name}>"
            diagnostics = diagnostics.replace(SOURCE_ROOT + self.path.name, name)
            diagnostics = diagnostics.replace(SOURCE_ROOT, "")
        return labels.expanded(diagnostics)

    def _package(self) -> Package:
        """Return a package of this one source, which has no output."""
        return Package(self.path, _NOWHERE, self.settings, {}, {}, {}, None)


def compiler_settings(settings: Settings) -> tuple[tuple[str, object], ...]:
    """Return the name and value of each setting that decides which compiler is used."""
    return tuple((name, getattr(settings, name)) for name in _CUDA.COMPILER_SETTINGS)


@lru_cache(maxsize=16)
def _find_compiler(
    settings: tuple[tuple[str, object], ...], environment: object
) -> Compiler:
    """Find the compiler. The answer is cached, as a search is slower than a compile."""
    return _CUDA.find_compiler(Settings().overlaid(dict(settings)))


def request_for(
    source: object, keywords: Mapping[str, object], display_name: str = DEFAULT_NAME
) -> Request:
    """Check the arguments of `compile`. A file's module takes the file's name."""
    layer = {
        name: _parse_keyword(name, value)
        for name, value in keywords.items()
        if value is not None or name not in KEYWORDS
    }
    settings = Settings(compiler="nvrtc").overlaid(layer)
    if isinstance(source, str):
        return _request_for_text(source, settings, display_name)
    if isinstance(source, os.PathLike):
        return _request_for_file(resolved(Path.cwd() / source), settings)
    raise TypeError(
        f"cudagen.compile takes CUDA text or a Path but got {describe(source)}"
    )


def _request_for_text(source: str, settings: Settings, display_name: str) -> Request:
    if _FILE_NAME.fullmatch(source):
        raise ValueError(
            "cudagen.compile reads a str as CUDA text. To compile that file, pass "
            f"Path({source!r})"
        )
    text = normalised(source.encode(errors="surrogateescape"))
    folders = list(settings.include)
    if _QUOTED_INCLUDE.search(text):  # Search as if it were in the working folder.
        folders.insert(0, Folder(".", Path.cwd()))
    settings = settings._replace(include=tuple(map(_absolute, folders)))
    path = _NOWHERE / f"{display_name}{_CUDA.SUFFIX}"
    return Request(identifier(display_name), path, text, settings)


def _request_for_file(path: Path, settings: Settings) -> Request:
    if has_suffix(path.name, ".wgsl"):
        raise ValueError(
            f"cudagen.compile takes only CUDA; generate {path.name} with --wgsl"
        )
    path.open("rb").close()  # Python's own error names the file and the cause.
    return Request(identifier(path.stem), path, None, settings)


def _absolute(folder: Folder) -> Folder:
    if folder.text.startswith(INSTALLED):
        return folder
    return folder._replace(text=str(folder.base / Path(folder.text).expanduser()))


def _parse_keyword(name: str, value: object) -> object:
    if name not in KEYWORDS:
        hint = suggest(name, KEYWORDS) or f"; it takes {', '.join(KEYWORDS)}"
        raise TypeError(f"cudagen.compile has no keyword {name}{hint}")
    if name == "define" and isinstance(value, Mapping):
        value = [
            f"{macro}={int(body) if isinstance(body, bool) else body}"
            for macro, body in value.items()
        ]
    try:
        return parse_value(name, _as_toml_value(value), Path.cwd())
    except ValueError as error:
        raise ValueError(f"cudagen.compile: {name}: {error}") from None


def _as_toml_value(value: object) -> object:
    """Turn tuples into lists and paths into text, as settings are parsed from TOML."""
    if isinstance(value, (list, tuple)):
        return list(map(_as_toml_value, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value
