"""Arrays that stay on a wgpu device between calls of shaders.

This module needs the extra `wgpu`.
"""

from importlib import import_module as _import_module

__all__ = ["Array", "array", "default_device", "dtype"]

# An import statement would make PyInstaller bundle wgpu and NumPy with every program.
_runtime = _import_module(".runtime.wgpu", __package__)

Array = _runtime.Array
array = _runtime.array
default_device = _runtime.default_device
dtype = _runtime.dtype
