"""Arrays that stay on a wgpu device between calls of shaders."""

from importlib import import_module as _import_module

__all__ = ["Array", "array", "default_device", "dtype"]

# By a string, so that only a frozen program with shaders carries wgpu and NumPy.
_home = _import_module(".runtime.wgpu", __package__)
Array, array, default_device, dtype = (getattr(_home, name) for name in __all__)
