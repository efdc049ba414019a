"""Picks the reader for a value by its type."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from .array import Array
from .cupy import CupyReader
from .dlpack import read_dlpack
from .interface import read_interface
from .torch import TorchReader
from .views import is_view

Reader = Callable[[Any], Array | None]


@cache
def _library(name: str) -> TorchReader | CupyReader:
    return (TorchReader if name == "torch" else CupyReader)(sys.modules[name])


def library_of(kind: type) -> TorchReader | CupyReader | None:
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


def _read_jax(value: Any) -> Array:
    # Its array interface has no stream and no bfloat16; its DLPack omits "read-only".
    return read_dlpack(value, read_only=True)


def _read_any(value: Any) -> Array | None:
    interface = getattr(value, "__cuda_array_interface__", None)
    has_dlpack = hasattr(value, "__dlpack__")
    if interface is not None and ("stream" in interface or not has_dlpack):
        return read_interface(interface, getattr(value, "dtype", None))
    if has_dlpack:
        return read_dlpack(value, interface is not None and interface["data"][1])
    return None


class _Readers(dict[type, Reader]):
    """A reader returns None for what is no array at all."""

    def __missing__(self, kind: type) -> Reader:
        reader: Reader = _read_any
        if library := library_of(kind):
            reader = library.read
        elif is_view(kind):
            reader = _read_view
        elif kind.__module__.partition(".")[0] == "jaxlib":
            reader = _read_jax
        self[kind] = reader
        return reader


readers = _Readers()
