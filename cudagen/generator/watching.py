"""Builds again whenever a source, a header or the settings are saved."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import watchfiles

from . import manifest
from .cache import folder as cache_folder
from .errors import BuildError, UsageError
from .generate import Options
from .output import Changes
from .places import CUDA
from .plan import plan_modules
from .project import Package
from .report import ERROR, NOTE, Report

Build = Callable[[Package, Options, Report], Changes]

_IDLE_MS = 100
_SOURCE_SUFFIXES = {".cu", ".cuh", ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl"}


class Watcher:
    def __init__(
        self,
        load: Callable[[], list[Package]],
        build: Build,
        options: Options,
        report: Report,
        after_build: Callable[[], None] = lambda: None,
    ) -> None:
        self._load, self._build, self._after_build = load, build, after_build
        self._options, self._report = options, report
        self._packages = load()  # At the start, wrong settings are fatal.
        self._headers: set[Path] = set()
        self.stop = threading.Event()

    def run(self, ignored: Sequence[Path] = ()) -> None:
        """Until `stop` is set."""
        self._ignored = [
            cache_folder().resolve(),
            *(path.resolve() for path in ignored),
        ]
        while not self.stop.is_set():
            folders, pending = self._folders(), True
            # The first build waits for the first timeout. By then we are watching, and
            # so miss no save, not even one during a build.
            for changes in watchfiles.watch(
                *folders,
                watch_filter=lambda _, path: self._matters(Path(path)),
                recursive=False,
                debounce=400,
                rust_timeout=_IDLE_MS,
                yield_on_timeout=True,
                stop_event=self.stop,
                ignore_permission_denied=True,
            ):
                if (changes or pending) and self._folders() == folders:
                    pending = False
                    self._build_once()
                elif not changes:
                    continue
                if self._folders() != folders:
                    break

    def _build_once(self) -> None:
        failures: list[Exception] = []
        try:
            self._packages = self._load()
        except (UsageError, OSError) as error:
            failures.append(error)
        for package in [] if failures else self._packages:
            try:
                self._build(package, self._options, self._report)
            except (BuildError, UsageError, OSError) as error:
                failures.append(error)
        for failure in failures:
            self._report.error(str(failure))
        if not failures:
            self._options = self._options._replace(force=False)
            self._after_build()
        self._report.say(NOTE, "cudagen: watching for changes")

    def _matters(self, path: Path) -> bool:
        if any(path.is_relative_to(other) for other in self._ignored):
            return False
        if path in self._headers or path.name == "pyproject.toml":
            return True
        if path.name.startswith((".", "__pycache__")):
            return False
        is_output = any(path.is_relative_to(p.output) for p in self._packages)
        # With no suffix, it may be a folder that was moved.
        return path.suffix in _SOURCE_SUFFIXES or not (path.suffix or is_output)

    def _folders(self) -> set[Path]:
        """Each by itself: the project's own folder may hold a whole environment."""
        trees, files = set(), set()
        for package in self._packages:
            trees.add(package.root)
            files.add(package.pyproject or package.project_folder / "pyproject.toml")
            try:
                recorded = manifest.read(package.output)
                plans = plan_modules(package, Report(ERROR))
            except (UsageError, OSError):
                continue
            for plan in plans:
                own = (
                    label
                    for label in plan.places.includes
                    if not label.startswith(CUDA)
                )
                trees.update(plan.places.path(label).resolve() for label in own)
                record = recorded and recorded.modules.get(plan.name)
                labels = [*plan.sources, *(record.inputs if record else ())]
                files.update(plan.places.path(label).resolve() for label in labels)
        self._headers = files
        outputs = [
            p.output for p in self._packages if not p.root.is_relative_to(p.output)
        ]
        folders = {file.parent for file in files}
        for tree in trees:
            folders.update(_subfolders(tree, outputs))
        return set(filter(Path.is_dir, folders))


def _subfolders(folder: Path, skipped: Sequence[Path]) -> list[Path]:
    inside = (
        child
        for child in folder.glob("[!.]*/")
        if not child.is_symlink()
        and child not in skipped
        and child.name != "__pycache__"
    )
    return [folder, *(each for child in inside for each in _subfolders(child, skipped))]
