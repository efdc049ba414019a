"""What generated code calls to declare itself. Hand-written code should not use it."""

from .api.declarations import declare_folder, declare_module, declare_package
from .schema.images import cubin, ptx

__all__ = ["cubin", "declare_folder", "declare_module", "declare_package", "ptx"]
