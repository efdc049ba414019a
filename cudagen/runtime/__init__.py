"""The half of cudagen that runs kernels. It never imports the generator.

`errors.py`, `frozen.py`, `emulation.py` and `config.py` are the lowest layers.
`hints.py` is for type checkers, and `bundling.py` for PyInstaller. The other files here
only re-export names at the paths that generated code, pickles and users know.

Imports are relative, because a standalone package carries a copy of this folder. Each
public name below is imported at its first use, since every generated package imports
this file.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "CudaError",
    "KernelFault",
    "emulate",
    "profile",
    "raw",
    "stdlib",
    "strided",
    "tensor_map",
    "torch_op",
]

if TYPE_CHECKING:
    from . import bundling as bundling
    from . import stdlib
    from .api.emulate import emulate
    from .api.profile import profile
    from .api.tensor_map import tensor_map
    from .api.torch_operator import torch_op
    from .arrays.views import raw, strided
    from .errors import CudaError, KernelFault
else:
    _MODULES = {
        "CudaError": ".errors",
        "KernelFault": ".errors",
        "emulate": ".api.emulate",
        "profile": ".api.profile",
        "raw": ".arrays.views",
        "strided": ".arrays.views",
        "tensor_map": ".api.tensor_map",
        "torch_op": ".api.torch_operator",
    }

    def __getattr__(name: str) -> object:
        if name == "stdlib":
            return import_module(".stdlib", __name__)
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name], __name__), name)

    def __dir__() -> list[str]:
        return __all__
