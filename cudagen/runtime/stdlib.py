"""The registry of every kernel module in this process."""

from .api.base import restore as restore
from .api.stdlib import kernel, modules, register

__all__ = ["kernel", "modules", "register"]
