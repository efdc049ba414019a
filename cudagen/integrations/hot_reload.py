"""Swaps newly saved code into a running program."""

import atexit
import importlib
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from ..generator import manifest, project
from ..generator.errors import UsageError
from ..generator.generate import Options, refresh
from ..generator.project import Package
from ..generator.report import WARNING, Report
from ..generator.settings import parse_value
from ..generator.watching import Watcher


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


class Watch:
    """Watches until `stop()`, or the end of a `with` block."""

    def __init__(
        self, package: ModuleType, on_reload: Callable[[], object] | None
    ) -> None:
        self._package, self._on_reload = package, on_reload
        self._output = Path(getattr(package, "__file__", None) or "").resolve().parent
        recorded = manifest.read(self._output)
        if recorded is None:
            raise UsageError(
                f"it is no generated package, as it has no {manifest.NAME}"
            )
        self._recorded, self._running = recorded, recorded.files()
        self._watcher = Watcher(
            self._load, refresh, Options(), Report(WARNING), self._swap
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

    def _load(self) -> list[Package]:
        """The package's settings, and the flags that it was last built with."""
        source = (self._output / self._recorded.source).resolve()
        root = source if source.is_dir() else source.parent
        flags: dict[str, Any] = {"source": source, "output": self._output}
        for key, value in self._recorded.flags.items():
            if key == "include" and any(v.startswith("{include") for v in value):
                raise UsageError(
                    "it was built with -I for a folder outside the project; move "
                    "that to `include` in pyproject.toml"
                )
            name = key.replace("-", "_")
            flags[name] = parse_value(name, value, root)
        # Its targets suit this GPU already, even if --arch overrode the settings.
        if self._recorded.targets:
            flags["arch"] = tuple(self._recorded.targets)
        return project.load(flags)

    def _swap(self) -> None:
        recorded = manifest.read(self._output)
        if recorded is None or recorded.files() == self._running:
            return
        before, self._running = self._running, recorded.files()
        try:
            importlib.invalidate_caches()
            importlib.reload(self._package)
            for name, record in recorded.modules.items():
                module = sys.modules.get(f"{self._package.__name__}.{name}")
                if module and not record.output.items() <= before.items():
                    importlib.reload(module)
            if self._on_reload:
                self._on_reload()
        except Exception:  # The next save may cure it, so keep watching.
            traceback.print_exc()
