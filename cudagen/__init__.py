"""Typed, checked Python packages from plain CUDA C++.

Every generated package imports this one, so each name here is loaded at its first use.
Type checkers read `__init__.pyi`.
"""

import sys as _sys
from importlib import import_module as _import_module

from .cli.version import __version__ as __version__

__all__ = [
    "CompileError",
    "CudaError",
    "KernelFault",
    "compile",
    "emulate",
    "profile",
    "raw",
    "stdlib",
    "strided",
    "tensor_map",
    "torch_op",
    "tune",
    "verify",
    "watch",
]

# PyInstaller bundles whatever an import statement names, even one that never runs. The
# import below makes it bundle the submodules. It omits the tools, which need the
# generator.
_FOR_FREEZERS = False
if _FOR_FREEZERS:
    from . import stdlib, wgpu  # noqa: F401

_SUBMODULES = "stdlib", "wgpu"  # `wgpu` needs its extra, so `import *` leaves it out.
_TOOLS = {
    "CompileError": ".tools.compile.artifact",
    "compile": ".tools.compile.api",
    "load_ipython_extension": ".tools.ipython",
    "tune": ".tools.tune.api",
    "verify": ".tools.verify.api",
    "watch": ".tools.watch",
}


def __getattr__(name: str) -> object:
    if name in _SUBMODULES:
        return _import_module(f".{name}", __name__)
    if name not in _TOOLS and name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _TOOLS and getattr(_sys, "frozen", False):
        raise ImportError(
            f"cudagen.{name} needs the generator, which a frozen program does not "
            "carry. Generate a package beforehand, and import that"
        )
    module = _import_module(_TOOLS.get(name, ".runtime"), __name__)
    value = globals()[name] = getattr(module, name)
    return value


def __dir__() -> list[str]:
    return __all__
