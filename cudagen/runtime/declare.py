"""What generated code calls. It is not for hand-written code."""

from .api.declarations import declare_folder, declare_module, declare_package
from .schema.images import cubin, ptx

__all__ = ["cubin", "declare_folder", "declare_module", "declare_package", "ptx"]
