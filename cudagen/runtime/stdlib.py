"""The registry of every kernel module in this process.

Importing a generated package adds its modules. `kernel` finds a kernel by name,
`modules` lists what there is, and `register` adds PTX or a cubin by hand.
"""

from .api.base import restore as restore
from .api.stdlib import kernel, modules, register

__all__ = ["kernel", "modules", "register"]
