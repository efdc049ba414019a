from .runtime.wgpu import Array, array, default_device, dtype

__all__ = ["Array", "array", "default_device", "dtype"]
