"""The names of `cudagen.wgpu`. Each imports wgpu and NumPy when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Array", "array", "default_device", "dtype"]

if TYPE_CHECKING:
    from ..backends.wgpu.arrays import Array, array
    from ..backends.wgpu.devices import default_device
    from ..backends.wgpu.layouts import dtype
else:
    _MODULES = {"default_device": "devices", "dtype": "layouts"}

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = f"..backends.wgpu.{_MODULES.get(name, 'arrays')}"
        return getattr(import_module(module, __name__), name)
