"""Chooses between the two protocols, for arrays that have no reader of their own."""

from typing import Any

from .array import Array
from .dlpack import read_dlpack
from .interface import read_interface


def read_jax(value: Any) -> Array:
    # Its array interface has no stream and no bfloat16; its DLPack omits "read-only".
    return read_dlpack(value, read_only=True)


def read_any(value: Any) -> Array | None:
    interface = getattr(value, "__cuda_array_interface__", None)
    has_dlpack = hasattr(value, "__dlpack__")
    if interface is not None and ("stream" in interface or not has_dlpack):
        return read_interface(interface, getattr(value, "dtype", None))
    if has_dlpack:
        return read_dlpack(value, interface is not None and interface["data"][1])
    return None
