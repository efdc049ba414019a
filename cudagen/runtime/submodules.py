"""Lets `generated.nn.softmax` be reached by attribute, and imported only then."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any


def submodule(namespace: dict[str, Any], name: str) -> ModuleType:
    parent = namespace["__name__"]
    if (
        "__path__" in namespace
        and name.isidentifier()
        and find_spec(f"{parent}.{name}")
    ):
        return import_module(f"{parent}.{name}")
    raise AttributeError(f"module {parent!r} has no attribute {name!r}")
