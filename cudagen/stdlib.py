"""The registry of every kernel module in this process."""

from .runtime.stdlib import kernel, modules, register

__all__ = ["kernel", "modules", "register"]
