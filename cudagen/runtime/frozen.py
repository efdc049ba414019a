"""The import paths that generated code and pickles name. None may move or go."""

from collections.abc import Callable
from typing import Any, TypeVar

PATHS = {
    # Generated code imports these, and any name in `hints`.
    "declare": ("cubin", "declare_folder", "declare_module", "declare_package", "ptx"),
    "hints": (),
    "structs": ("Struct", "_restore"),
    "wgpu.declarations": ("declare_shader",),
    # Pickles name these.
    "config": ("Config",),
    "errors": ("CudaError",),
    "launch": ("_restore", "_restore_function", "_restore_operator"),
    "profiling": ("Timing", "Timings"),
    "signature": ("Param",),
    "stdlib": ("restore",),
    # One copy of the runtime recognises another copy's views by this name.
    "arrays.views": ("View",),
}

_Named = TypeVar("_Named", bound=Callable[..., Any])


def frozen(path: str) -> Callable[[_Named], _Named]:
    """Return a decorator that makes pickles name its target by one of `PATHS`.

    The class or function can then move, and old pickles still open.
    """

    def rename(named: _Named) -> _Named:
        module, _, named.__qualname__ = path.rpartition(".")
        named.__module__ = __name__.removesuffix("frozen") + module
        return named

    return rename
