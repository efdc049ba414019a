"""Where a function came from: how to build more of it, and how to swap that in."""

import importlib
import os
import sys
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from ...generator.builder import instances, records
from ...generator.pipeline import Options, languages_of, refresh
from ...generator.project.discovery import find_recipes
from ...generator.project.inputs import Files
from ...generator.project.labels import Labels
from ...generator.project.recipes import Compiler, Job, tuned_label
from ...generator.report import ERROR, SILENT, BuildError, Report, UsageError, shown
from ...generator.system import files
from ..compiling.errors import CompileError
from ..compiling.modules import Compiled
from ..hot_reload import last_build, package_of


class Home(ABC):
    job: Job[Compiler]
    tuned_file: Path

    @abstractmethod
    def rebuild(self) -> None:
        """Swap in a build that follows the tuned file."""

    def files(self) -> Files:
        return Files()

    def expanded(self, diagnostics: str, labels: Labels) -> str:
        return labels.expanded(diagnostics)

    def record(self, record: records.Record) -> None:
        """If the build fails or is interrupted, the file is as it was."""
        path = self.tuned_file.resolve()
        # Processes that tune at once, one for each GPU, must not lose a record.
        with files.locked(path.parent):
            before = path.read_bytes() if path.exists() else None
            try:
                known = records.read(before, shown(path)) if before is not None else []
            except BuildError as error:
                raise CompileError(str(error)) from None
            record = record._replace(module=instances.module_of(self.job.recipe))
            try:
                _replace(path, records.write([*known, record]).encode())
                self.rebuild()
            except BaseException:
                _replace(path, before)
                raise


def home_of(module: Any) -> Home:
    """`module` may belong to a standalone package's own copy of the runtime."""
    try:
        home = _OfCompiled(module.compiled) if module.compiled else _OfPackage(module)
        home.tuned_file.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(home.tuned_file.parent, os.W_OK):  # Before the time is spent.
            raise PermissionError(f"cannot write {shown(home.tuned_file)}")
        return home
    except UsageError as error:
        raise ValueError(
            f"cannot tune {module.display_name}, which takes its sources and a"
            f" compiler: {error}"
        ) from None


class _OfCompiled(Home):
    def __init__(self, compiled: Compiled) -> None:
        self._compiled, self._request = compiled, compiled.request
        self.job = self._request.job(Report(SILENT))
        self.tuned_file = self.job.labels.path(self._request.tuned_label())
        if self.files().changed(compiled.built.inputs, self.job.labels):
            raise CompileError(
                f"{compiled.module.display_name} cannot be tuned, as one of its files"
                " has changed since it was compiled. Call cudagen.compile again"
            )
        self.rebuild()  # A damaged file must not cost a whole run.

    def rebuild(self) -> None:
        self._compiled.follow_tuned_file()

    def files(self) -> Files:
        return self._request.files()

    def expanded(self, diagnostics: str, labels: Labels) -> str:
        return self._request.expanded(diagnostics, labels)


class _Errors(Report):
    def __init__(self) -> None:
        super().__init__(ERROR)
        self.said: list[str] = []

    def show(self, text: str) -> None:
        self.said.append(text)


class _OfPackage(Home):
    def __init__(self, module: Any) -> None:
        self._name = module.name
        top = sys.modules[module.name.removesuffix(f".{module.display_name}")]
        output = Path(top.__file__ or "").resolve().parent
        (self._package,) = package_of(output, last_build(output))
        languages = languages_of(self._package.settings)
        recipes = find_recipes(self._package, languages, Report(SILENT))
        recipe = next(
            (each for each in recipes if each.name == module.display_name), None
        )
        if not recipe:
            raise UsageError(f"{shown(self._package.source)} no longer has its source")
        self.job = Job.of(recipe, (), recipe.language.find_compiler(recipe.settings))
        self.tuned_file = recipe.labels.path(tuned_label(recipe.sources[0]))
        if self._refresh():  # The candidates are of the sources as they are now.
            self._reload()

    def _refresh(self) -> bool:
        errors = _Errors()
        try:
            changes = refresh(self._package, Options(), errors)
        except BuildError as error:
            raise CompileError("\n".join([*errors.said, str(error)])) from None
        return self.job.recipe.output in changes.written

    def _reload(self) -> None:
        importlib.invalidate_caches()
        importlib.reload(sys.modules[self._name])

    def rebuild(self) -> None:
        self._refresh()
        self._reload()


def _replace(path: Path, data: bytes | None) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        if data is None:
            return files.remove(path)
        partial.write_bytes(data)
        files.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
