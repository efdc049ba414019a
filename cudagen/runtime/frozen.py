"""The import paths that must never change, as generated code and pickles use them."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

# These are relative to the runtime, since a standalone package has its own copy of it.
PATHS = {
    # Generated code imports these, and any name in `hints`.
    "declare": ("cubin", "declare_folder", "declare_module", "declare_package", "ptx"),
    "hints": (),
    "structs": ("Struct", "_restore"),
    "wgpu.declarations": ("declare_shader",),
    # Pickles name these.
    "config": ("Config",),
    "dispatch.explanation": ("Explanation", "StepsExplanation"),
    "errors": ("CudaError",),
    "launch": ("_restore", "_restore_function", "_restore_operator"),
    "profiling": ("Timing", "Timings"),
    "signature": ("Param",),
    "stdlib": ("restore",),
    # One copy of the runtime recognises another copy's views by this name.
    "arrays.views": ("View",),
    # Only pickles of format 2 name this.
    "calls": (),
}

# The paths in pickles of the results of `compile`, `tune` and `verify`
TOOL_PATHS = {
    "cudagen.tools.compiling": (
        "restore_kernel",
        "restore_module",
        "restore_template",
        "restore_value",
    ),
    "cudagen.tools.tune.report": ("Outcome", "TuningReport"),
    "cudagen.tools.verify.report": ("VerificationReport",),
    # Only pickles of format 2 name the paths below.
    "cudagen.generator.project.settings": ("Folder", "Settings"),
    "cudagen.tools.tuning": (),
}

_Named = TypeVar("_Named", bound=Callable[..., Any])


def frozen(path: str) -> Callable[[_Named], _Named]:
    """Return a decorator that makes pickle record a class or function under `path`.

    Its definition can then move, and old pickles still open.
    """

    def rename(named: _Named) -> _Named:
        module, _, named.__qualname__ = path.rpartition(".")
        prefix = "" if module in TOOL_PATHS else __name__.removesuffix("frozen")
        named.__module__ = prefix + module
        return named

    return rename


def add_former_module(path: str, **names: object) -> None:
    """Let old pickles find `names` in a module that no longer has a file."""
    module = sys.modules[path] = ModuleType(path)
    vars(module).update(names)
