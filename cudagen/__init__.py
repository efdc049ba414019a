"""Typed, checked Python packages from plain CUDA C++.

Checkers read `__init__.pyi`. A frozen program gets what import statements here name, so
none of them names a tool, which would bring the generator.
"""

import sys as _sys
from importlib import import_module as _import_module

__all__ = [
    "CompileError",
    "CudaError",
    "compile",
    "profile",
    "raw",
    "stdlib",
    "strided",
    "tensor_map",
    "torch_op",
    "tune",
    "watch",
]

_TOOLS = {
    "CompileError": ".tools.compiling.errors",
    "compile": ".tools.compiling.compile",
    "load_ipython_extension": ".tools.ipython",
    "tune": ".tools.tuning.tune",
    "watch": ".tools.hot_reload",
}

_FOR_FREEZERS = False
if _FOR_FREEZERS:
    from . import stdlib, wgpu  # noqa: F401
    from .cli import version  # noqa: F401


def __getattr__(name: str) -> object:
    # `wgpu` needs its extra, and so is not in `__all__`.
    if name in ("stdlib", "wgpu"):
        return _import_module(f".{name}", __name__)
    homes = {**dict.fromkeys(__all__, ".runtime"), "__version__": ".cli.version"}
    if name not in (*homes, *_TOOLS):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _TOOLS and getattr(_sys, "frozen", False):
        raise ImportError(
            f"cudagen.{name} needs the generator, which a frozen program does not "
            "carry. Generate a package beforehand, and import that"
        )
    globals()[name] = getattr(_import_module((homes | _TOOLS)[name], __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
