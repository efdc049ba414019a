"""Anything with `__cuda_array_interface__`, such as Numba's arrays."""

from typing import Any

from ..errors import Refusal
from .array import READ_ONLY, Array, is_contiguous

_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex"}


def read_interface(interface: dict[str, Any], dtype: object) -> Array:
    """`dtype` is the array's own, for types that the interface cannot spell."""
    if interface.get("mask") is not None:
        raise Refusal(TypeError, "a masked array", "pass its data and mask apart")
    typestr = interface["typestr"]
    order, kind = typestr[:2]
    width = int(typestr[2:].partition("[")[0])
    if kind == "b":
        name = "bool"
    elif kind in _KINDS and (order != ">" or width == 1):
        name = f"{_KINDS[kind]}{8 * width}"
    else:
        name = getattr(dtype, "name", typestr) if kind == "V" else typestr
    address, read_only = interface["data"]
    strides = interface.get("strides")
    return Array(
        address or 0,
        name,
        None,
        strides is None or is_contiguous(interface["shape"], strides, width),
        READ_ONLY if read_only else None,
        interface.get("stream"),
    )
