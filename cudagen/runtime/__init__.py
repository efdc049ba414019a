"""The half of cudagen that runs kernels.

It imports the standard library and, at the first launch, cuda.bindings. Its imports
are relative, because a standalone package carries a copy of it. What a plain first
launch does not need is imported where it is used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["CudaError", "profile", "raw", "stdlib", "strided", "torch_op"]

if TYPE_CHECKING:
    from . import stdlib
    from .arrays.views import raw, strided
    from .errors import CudaError
    from .profiling import profile
    from .torch_operator import torch_op
else:
    _HOMES = {
        "CudaError": ".errors",
        "profile": ".profiling",
        "raw": ".arrays.views",
        "strided": ".arrays.views",
        "torch_op": ".torch_operator",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)

    def __dir__() -> list[str]:
        return __all__
