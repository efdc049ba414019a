"""The half of cudagen that runs kernels. It never imports the generator.

The files here only give the names that generated code, pickles and users know; nothing
below imports them. Imports are relative, because a standalone package carries a copy.
What a plain first launch does not need is imported where it is used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["CudaError", "profile", "raw", "stdlib", "strided", "tensor_map", "torch_op"]

if TYPE_CHECKING:
    from . import bundling as bundling
    from . import stdlib
    from .arrays.views import raw, strided
    from .common.errors import CudaError
    from .cuda.tensor_maps.argument import tensor_map
    from .objects.profile import profile
    from .objects.torch_operator import torch_op
else:
    _HOMES = {
        "CudaError": ".common.errors",
        "profile": ".objects.profile",
        "raw": ".arrays.views",
        "strided": ".arrays.views",
        "tensor_map": ".cuda.tensor_maps.argument",
        "torch_op": ".objects.torch_operator",
    }

    def __getattr__(name: str) -> object:
        if name == "stdlib":
            return import_module(".stdlib", __name__)
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)

    def __dir__() -> list[str]:
        return __all__
