"""The optional C extension, which replays plans for a fraction of Python's cost.

`_native.c` gives an overview of the C. In Python, `slots` works out what a plan must
check of each argument, `encoding` hands a plan to the extension, and `target` says what
a back end must provide. They import `types` and the layers below it.
"""

from __future__ import annotations

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

_Class = TypeVar("_Class", bound=type)


def _import_extension() -> Any:
    if os.environ.get("CUDAGEN_PURE_PYTHON"):
        return None
    try:
        return import_module("._native", __package__)
    except ImportError:
        return None


extension = _import_extension()  # None if it was not built, or is turned off

if TYPE_CHECKING or not extension:

    class NativeBase:
        """The base class of kernels and functions.

        This version stands in for the extension's, which implements `k[...]`,
        `k.forall(n)` and `k(...)` in C.
        """

        def __call__(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            return self._call(*args, **kwargs)

else:
    NativeBase = extension.NativeBase


def call_natively(cls: _Class) -> _Class:
    """Make calls of a class's instances go straight to the extension.

    The class keeps its `__call__`, which Dynamo reads when it traces a call.
    """
    if extension:
        extension.call_natively(cls)
    return cls
