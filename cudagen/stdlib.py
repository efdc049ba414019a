"""The registry of every kernel module in this process.

A generated package registers its modules when it is imported. Use `modules` to list
them, `kernel` to find a kernel by name, and `register` to add code of your own.
"""

from .runtime.stdlib import kernel, modules, register

__all__ = ["kernel", "modules", "register"]
