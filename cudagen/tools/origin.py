"""Where a loaded module came from: its sources, and how to build it again."""

import importlib
import sys
from abc import ABC, abstractmethod
from pathlib import Path

from ..generator.builder import instances, records
from ..generator.output.staleness import why_stale
from ..generator.pipeline import Options, languages_of, refresh
from ..generator.project.discovery import find_recipes
from ..generator.project.inputs import Files
from ..generator.project.labels import Labels
from ..generator.project.recipes import Compiler, Job, tuned_label
from ..generator.report import ERROR, SILENT, BuildError, Report, UsageError, shown
from ..generator.system import files
from ..runtime.api.declarations import has_changed
from ..runtime.modules.module import Module
from ..runtime.schema.targets import Target
from .compile.artifact import CompileError
from .compile.module import CompiledSource
from .compile.variables import variables_kept
from .watch import last_build, packages_of


class Origin(ABC):
    """The sources of a module: a generated package, or a call of `compile`."""

    job: Job[Compiler]  # builds the module as it is
    tuned_file: Path

    @abstractmethod
    def is_stale(self) -> bool:
        """Return whether a source or setting has changed since the module was built."""

    @abstractmethod
    def catch_up(self) -> None:
        """Make the module match its sources, or raise CompileError if it cannot."""

    @abstractmethod
    def rebuild(self) -> None:
        """Build the module with its present tuned file, and swap the new code in."""

    def files(self) -> Files:
        """Return a fresh view of the file system."""
        return Files()

    def expanded(self, diagnostics: str, labels: Labels) -> str:
        """Replace the labels in diagnostics with names that the user knows."""
        return labels.expanded(diagnostics)

    def record(self, record: records.Record) -> None:
        """Add a record to the tuned file, and rebuild the module.

        If the build fails or is interrupted, the file is put back as it was.
        """
        path = self.tuned_file.resolve()
        record = record._replace(module=instances.module_of(self.job.recipe))
        with files.locked(path.parent):  # A process for each GPU may be tuning at once.
            before = path.read_bytes() if path.exists() else None
            try:
                earlier = [] if before is None else records.read(before, shown(path))
            except BuildError as error:
                raise CompileError(str(error)) from None
            try:
                _write_atomically(path, records.write([*earlier, record]).encode())
                self.rebuild()
            except BaseException:
                if before is None:
                    files.remove(path)
                else:
                    _write_atomically(path, before)
                raise


def origin_of(module: Module) -> Origin:
    """Find a module's sources and its compiler, or raise UsageError."""
    return (
        _CompiledOrigin(module.compiled) if module.compiled else _PackageOrigin(module)
    )


class _CompiledOrigin(Origin):
    def __init__(self, compiled: CompiledSource) -> None:
        self._compiled, self._request = compiled, compiled.request
        self.job = self._request.job(Report(SILENT))
        self.tuned_file = self.job.labels.path(self._request.tuned_label())

    def is_stale(self) -> bool:
        return bool(
            self.files().changed(self._compiled.artifact.inputs, self.job.labels)
        )

    def catch_up(self) -> None:
        if self.is_stale():
            raise CompileError(
                f"a file of {self._compiled.module.display_name} has changed since it"
                " was compiled. Call cudagen.compile again"
            )
        self.rebuild()  # This raises if the tuned file is damaged.

    def rebuild(self) -> None:
        self._compiled.follow_tuned_file()

    def files(self) -> Files:
        return self._request.files()

    def expanded(self, diagnostics: str, labels: Labels) -> str:
        return self._request.expanded(diagnostics, labels)


class _PackageOrigin(Origin):
    def __init__(self, module: Module) -> None:
        self._module, self._module_name = module, module.name
        imported = sys.modules[module.name.removesuffix(f".{module.display_name}")]
        output = Path(imported.__file__ or "").resolve().parent
        self._manifest = last_build(output)
        (self._package,) = packages_of(output, self._manifest)
        languages = languages_of(self._package.settings)
        recipes = find_recipes(self._package, languages, Report(SILENT))
        recipe = next((r for r in recipes if r.name == module.display_name), None)
        if not recipe:
            raise UsageError(
                f"its source is no longer in {shown(self._package.source)}"
            )
        self.job = Job.of(recipe, (), recipe.language.find_compiler(recipe.settings))
        self.tuned_file = recipe.labels.path(tuned_label(recipe.sources[0]))

    def is_stale(self) -> bool:
        recipe = self.job.recipe
        receipt = self._manifest.modules.get(recipe.name)
        targets = tuple(map(Target.parse, receipt.targets if receipt else ()))
        is_replaced = has_changed(sys.modules[self._module_name])
        return is_replaced or bool(
            why_stale(self._package, recipe, targets, receipt, Files())
        )

    def catch_up(self) -> None:
        if self._regenerate():
            self._reload()

    def rebuild(self) -> None:
        self._regenerate()
        with variables_kept(self._module):
            self._reload()

    def _regenerate(self) -> bool:
        """Regenerate the stale modules, and return whether this was one of them."""
        errors = _CollectedErrors()
        try:
            changes = refresh(self._package, Options(), errors)
        except BuildError as error:
            raise CompileError("\n".join([*errors.messages, str(error)])) from None
        return self.job.recipe.output in changes.written

    def _reload(self) -> None:
        importlib.invalidate_caches()
        importlib.reload(sys.modules[self._module_name])


class _CollectedErrors(Report):
    def __init__(self) -> None:
        super().__init__(ERROR)
        self.messages: list[str] = []

    def show(self, text: str) -> None:
        self.messages.append(text)


def _write_atomically(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(data)
        files.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
