"""Swaps newly saved code into a running program."""

import atexit
import importlib
import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Self

from ..generator.output import history, manifest
from ..generator.pipeline import Options, refresh
from ..generator.project import packages as project
from ..generator.project.packages import Package
from ..generator.report import WARNING, Report, UsageError
from ..runtime.api.declarations import has_changed
from .watching import Watcher


def watch(
    package: ModuleType, on_reload: Callable[[], object] | None = None
) -> "Watch":
    """Rebuild a generated package on every save, and swap in its new code.

    The kernels and configured launches that the program holds then run the new code.
    After each swap, `on_reload()` is called on the watcher's thread. A compile error
    is shown on stderr, and the old code keeps running.
    """
    try:
        return Watch(package, on_reload)
    except UsageError as error:
        raise ValueError(f"cannot watch {package!r}: {error}") from None


def last_build(output: Path) -> manifest.Manifest:
    past = history.read(output)
    recorded = past.merged()
    if not (recorded or past.lost):
        raise UsageError(f"it is no generated package, as it has no {manifest.NAME}")
    if not recorded or any(
        (side.targets, side.flags) != (recorded.targets, recorded.flags)
        for side in past.sides
    ):
        raise UsageError(
            f"its {manifest.NAME} no longer says what it was built with; run cudagen "
            "with the targets and flags that you want"
        )
    return recorded


def package_of(output: Path, recorded: manifest.Manifest) -> list[Package]:
    """Its settings, and the flags that it was last built with."""
    source = recorded.source_of(output)
    root = source if source.is_dir() else source.parent
    flags = history.as_layer(recorded.flags, root)
    flags |= {"source": source, "output": output}
    # Its targets suit this GPU already, even if --arch overrode the settings.
    if recorded.targets:
        flags["arch"] = tuple(recorded.targets)
    return project.load(flags)


class Watch:
    """Watches until `stop()`, or the end of a `with` block."""

    def __init__(
        self, package: ModuleType, on_reload: Callable[[], object] | None
    ) -> None:
        self._package, self._on_reload = package, on_reload
        self._output = Path(getattr(package, "__file__", None) or "").resolve().parent
        self._recorded = last_build(self._output)
        self._running = self._recorded.files()
        self._outdated = self._changed_since_import()
        self._watcher = Watcher(
            partial(package_of, self._output, self._recorded),
            refresh,
            Options(remembered=self._recorded),
            Report(WARNING),
            self._swap,
        )
        self._thread = threading.Thread(
            target=self._watcher.run, name="cudagen.watch", daemon=True
        )
        self._thread.start()
        atexit.register(self.stop)

    def stop(self) -> None:
        """Waits for a rebuild that has begun."""
        atexit.unregister(self.stop)
        self._watcher.stop.set()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _changed_since_import(self) -> set[str]:
        """Return the names of the modules that are older than their files."""
        package = self._package.__name__
        names = package, *(f"{package}.{name}" for name in self._recorded.modules)
        return {n for n in names if n in sys.modules and has_changed(sys.modules[n])}

    def _swap(self) -> None:
        recorded = manifest.read(self._output)
        if not recorded or (recorded.files() == self._running and not self._outdated):
            return
        before, self._running = self._running, recorded.files()
        outdated, self._outdated = self._outdated, set()
        try:
            importlib.invalidate_caches()
            importlib.reload(self._package)
            for name, receipt in recorded.modules.items():
                module = sys.modules.get(f"{self._package.__name__}.{name}")
                is_new = not receipt.output.items() <= before.items()
                if module and (is_new or module.__name__ in outdated):
                    importlib.reload(module)
            if self._on_reload:
                self._on_reload()
        except Exception:  # The next save may cure it, so keep watching.
            traceback.print_exc()
