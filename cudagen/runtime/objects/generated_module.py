"""The class that a generated package or module takes on as it is imported."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_STAMP = "__cudagen_stamp__"


class GeneratedModule(ModuleType):
    """A module that a model may hold, since it pickles by name and is its own copy."""

    def __reduce__(self) -> tuple[Any, ...]:
        return import_module, (self.__name__,)


def adopt(namespace: dict[str, Any]) -> None:
    """Give the module of this namespace its class, and note which file it runs."""
    module = sys.modules.get(namespace["__name__"])
    if type(module) is ModuleType and vars(module) is namespace:
        module.__class__ = GeneratedModule
    namespace[_STAMP] = _stamp_of(namespace)


def has_changed(module: ModuleType) -> bool:
    """Return whether a generated module's file was replaced since it was last run."""
    return vars(module).get(_STAMP) != _stamp_of(vars(module))


def _stamp_of(namespace: dict[str, Any]) -> tuple[int, ...] | None:
    try:
        # Importing pathlib would slow a first launch.
        status = os.stat(namespace.get("__file__") or "")  # noqa: PTH116
    except OSError:  # It is in an archive.
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
