"""What to compile: a source and its settings, and the job that these make."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ...generator.model.naming import identifier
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

KEYWORDS = [n for n, each in DECLARED.items() if each.scope != PACKAGE and n != "naga"]

(_LANGUAGE,) = languages_of(Settings())
_NOWHERE = Path(os.devnull, "text")  # the root of a text; no file can be below it
_FILE_NAME = re.compile(r"[^\n;{}#]{1,4096}\.cuh?", re.IGNORECASE)
_QUOTED_INCLUDE = re.compile(rb'#\s*include\s*[^\s<]|__has_include\s*\(\s*"')


class Request(NamedTuple):
    """It means the same in any working folder."""

    display_name: str
    path: Path
    text: bytes | None  # what stands for the file, if there is none
    settings: Settings
    is_tuned: bool = True  # whether its build follows its tuned file

    @property
    def has_folders(self) -> bool:
        """Whether it names any folder in which a file is sought."""
        return self.text is None or bool(self.settings.include)

    @property
    def may_be_tuned(self) -> bool:
        """As far as it can tell without its headers."""
        if self.text is None or b"tune" in self.text:
            return True
        return "tune" in "".join(self.settings.contracts.values())

    def files(self) -> Files:
        """The file system as it is now, and the text."""
        files = Files()
        if self.text is not None:
            files.assume(self.path, self.text)
        return files

    def labels(self) -> Labels:
        return Labels.of(self._package(), self.settings.include)

    def tuned_label(self) -> str:
        """A text's is in the cache, and the same whichever instances are listed."""
        if self.text is None:
            return tuned_label(self.path.name)
        others = self.settings._replace(
            instantiate=(), contracts={}, arch=(), include=()
        )
        folders = [folder.text for folder in self.settings.include]
        known = repr((self.text, others, folders, *self.settings.contracts.values()))
        name = f"{digest(known.encode())}.tuned.json"
        return f"{cache.folder().absolute()}/tuned/{name}"

    def job(self, report: Report) -> Job[Compiler]:
        settings, sources, labels = self.settings, (self.path.name,), self.labels()
        # Only nvcc puts include folders through a shell.
        is_nvcc = settings.compiler == "nvcc"
        _LANGUAGE.check_paths(
            sources, labels if is_nvcc else labels._replace(includes=())
        )
        tuned = read_tuned(self.tuned_label(), labels) if self.is_tuned else None
        recipe = Recipe(
            self.display_name, sources, settings, (settings,), labels, _LANGUAGE, None
        )._replace(text=self.text, is_open=True, tuned=tuned)
        choice = {name: getattr(settings, name) for name in _LANGUAGE.COMPILER_SETTINGS}
        compiler = _compiler(tuple(choice.items()), frozenset(os.environ.items()))
        chooser = Chooser(self._package(), {}, True, report)
        return Job.of(recipe, chooser.for_module(recipe, lambda: compiler), compiler)

    def expanded(self, diagnostics: str, labels: Labels) -> str:
        """With a text called as Python would call it, and paths for labels."""
        if self.text is not None:
            name = (
                "<string>"
                if self.display_name == "compiled"
                else f"<{self.display_name}>"
            )
            diagnostics = diagnostics.replace(SOURCE_ROOT + self.path.name, name)
            diagnostics = diagnostics.replace(SOURCE_ROOT, "")
        return labels.expanded(diagnostics)

    def _package(self) -> Package:
        return Package(self.path, _NOWHERE, self.settings, {}, {}, {}, None)


@lru_cache(maxsize=16)
def _compiler(choice: tuple[tuple[str, Any], ...], variables: object) -> Compiler:
    """Find a compiler once for each environment, as that outlasts a small compile."""
    return _LANGUAGE.find_compiler(Settings(**dict(choice)))


def request_for(
    source: object, keywords: Mapping[str, Any], display_name: str = "compiled"
) -> Request:
    settings = _settings(keywords)
    if not isinstance(source, str):
        return _request_for_file(source, settings)
    if _FILE_NAME.fullmatch(source):
        raise ValueError(
            f"cudagen.compile takes a str as CUDA text; pass Path({source!r})"
        )
    text = normalised(source.encode(errors="surrogateescape"))
    # Its quoted headers are sought as if it were a file of the working folder.
    is_quoted = b"include" in text and _QUOTED_INCLUDE.search(text)
    beside = [Folder(".", Path.cwd())] if is_quoted else []
    if folders := [*beside, *settings.include]:
        settings = settings._replace(include=tuple(map(_absolute, folders)))
    path = _NOWHERE / f"{display_name}{_LANGUAGE.SUFFIX}"
    return Request(identifier(display_name), path, text, settings)


def _request_for_file(source: object, settings: Settings) -> Request:
    if not isinstance(source, os.PathLike):
        raise TypeError(
            f"cudagen.compile takes CUDA text or a Path but got {describe(source)}"
        )
    path = resolved(Path.cwd() / source)
    if has_suffix(path.name, ".wgsl"):
        raise ValueError(
            f"cudagen.compile takes only CUDA; generate {path.name} with --wgsl"
        )
    with path.open("rb"):  # Its error names the file and the cause.
        return Request(identifier(path.stem), path, None, settings)


def _settings(keywords: Mapping[str, Any]) -> Settings:
    here = Path.cwd()
    layer = {
        name: _parsed(name, value, here)
        for name, value in keywords.items()
        if value is not None or name not in KEYWORDS
    }
    return Settings(compiler="nvrtc").overlaid(layer)


def _absolute(folder: Folder) -> Folder:
    if folder.text.startswith(INSTALLED):
        return folder
    return folder._replace(text=str(folder.base / Path(folder.text).expanduser()))


def _parsed(name: str, value: Any, here: Path) -> Any:
    if name not in KEYWORDS:
        nearest = suggest(name, KEYWORDS) or f"; it takes {', '.join(KEYWORDS)}"
        raise TypeError(f"cudagen.compile has no keyword {name}{nearest}")
    if name == "define" and isinstance(value, Mapping):
        value = [
            f"{macro}={int(v) if isinstance(v, bool) else v}"
            for macro, v in value.items()
        ]
    try:
        return parse_value(name, _as_in_toml(value), here)
    except ValueError as error:
        raise ValueError(f"cudagen.compile: {name}: {error}") from None


def _as_in_toml(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return list(map(_as_in_toml, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value
