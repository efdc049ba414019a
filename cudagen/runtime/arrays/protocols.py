"""Chooses between the two protocols, for arrays that have no reader of their own."""

import sys
from typing import Any

from .array import HOST, Array
from .dlpack import read_dlpack
from .interface import read_interface


def read_jax(value: Any) -> Array:
    # Its array interface has no stream and no bfloat16; its DLPack omits "read-only".
    return read_dlpack(value, read_only=True)


def _read_numpy(value: Any) -> Array:
    # Its DLPack has no records and no bfloat16.
    array = read_interface(value.__array_interface__, value.dtype)
    array.memory, array.lease = HOST, value
    return array


def read_any(value: Any) -> Array | None:
    interface = getattr(value, "__cuda_array_interface__", None)
    has_dlpack = hasattr(value, "__dlpack__")
    if interface is not None and ("stream" in interface or not has_dlpack):
        return read_interface(interface, getattr(value, "dtype", None))
    numpy = sys.modules.get("numpy")
    if interface is None and numpy and isinstance(value, numpy.ndarray):
        return _read_numpy(value)
    if has_dlpack:
        return read_dlpack(value, interface is not None and interface["data"][1])
    return None
