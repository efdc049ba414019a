"""Picks the reader for a value by its type, and imports only the readers in use."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from .array import Array
from .views import is_view

Reader = Callable[[Any], Array | None]


@cache
def _library(name: str) -> Any:
    return import_module(f".{name}", __package__).Library(sys.modules[name])


def library_of(kind: type) -> Any:
    """The `Library` of torch.py or cupy.py, if `kind` is that library's array."""
    for name, array_class in ("torch", "Tensor"), ("cupy", "ndarray"):
        if issubclass(kind, getattr(sys.modules.get(name), array_class, ())):
            return _library(name)
    return None


def is_array(value: object) -> bool:
    """Whether it is an array of any library, on the GPU or not."""
    return (
        hasattr(value, "__dlpack__")
        or hasattr(value, "__cuda_array_interface__")
        or is_view(type(value))
    )


def _read_view(view: Any) -> Array | None:
    array = readers[type(view.array)](view.array)
    if array is not None:
        array.contiguous = True
        if view.raw:
            array.dtype = array.locked = None
    return array


class _Readers(dict[type, Reader]):
    """A reader returns None for what is no array at all."""

    def __missing__(self, kind: type) -> Reader:
        reader: Reader
        if library := library_of(kind):
            reader = library.read
        elif is_view(kind):
            reader = _read_view
        else:
            from .protocols import read_any, read_jax

            reader = read_jax if kind.__module__.startswith("jaxlib") else read_any
        self[kind] = reader
        return reader


readers = _Readers()
