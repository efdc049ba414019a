"""Turns CuPy's memory pool off in a Python program that `cudagen sanitize` runs.

CuPy has no environment variable for that. So `sanitize` copies this file to the front
of PYTHONPATH, from where Python imports it at start-up.
"""

import sys
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType


class _CupyFinder:
    """An import hook that removes CuPy's allocator as soon as CuPy is imported."""

    def find_spec(self, name: str, *where: object) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == "cupy" else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_without_pool(cupy: ModuleType) -> None:
                execute(cupy)
                cupy.cuda.set_allocator(None)

            vars(spec.loader)["exec_module"] = execute_without_pool
        return spec


def _run_shadowed_sitecustomize() -> None:
    """Import the environment's own `sitecustomize`, which this file has hidden."""
    sys.path.remove(str(Path(__file__).parent))
    this = sys.modules.pop(__name__)
    with suppress(ModuleNotFoundError):
        import_module(__name__)
    sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _CupyFinder())
    _run_shadowed_sitecustomize()
