"""The optional C extension, which follows plans for a fraction of Python's cost.

The files beside it make the data of a plan. They import `types` and all below that.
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


extension = _import_extension()

if TYPE_CHECKING or not extension:

    class NativeBase:
        """The extension's does `k[...]`, `k.forall(n)` and `k()` in C."""

        def __call__(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            return self._call(*args, **kwargs)

else:
    NativeBase = extension.NativeBase


def call_natively(cls: _Class) -> _Class:
    """Calls of its instances skip its `__call__`, which is left for Dynamo to read."""
    if extension:
        extension.call_natively(cls)
    return cls
