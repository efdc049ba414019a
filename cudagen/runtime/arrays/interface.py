"""Anything with `__cuda_array_interface__`, such as Numba's arrays."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from ..common.errors import Refusal
from .array import READ_ONLY, Array, in_elements, is_contiguous, records

_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex"}


@lru_cache(maxsize=256)
def _width(typestr: str) -> int:
    return int(typestr[2:].partition("[")[0] or 8)


@lru_cache(maxsize=256)
def _spelled(typestr: str) -> str | None:
    """None if only the array's own dtype can tell."""
    order, kind, width = typestr[0], typestr[1], _width(typestr)
    if kind == "V" or (kind == "f" and width == 1):
        return None
    if kind in _KINDS and (order != ">" or width == 1):
        return f"{_KINDS[kind]}{8 * width}"
    return "bool" if kind == "b" else typestr


def dtype_name(typestr: str, dtype: object) -> str:
    """`dtype` is the array's own, for types that the interface cannot spell."""
    if name := _spelled(typestr):
        return name
    own: str = getattr(dtype, "name", "")
    if typestr[1] == "f":  # As ml_dtypes spells e5m2, and only that.
        return own or "float8_e5m2"
    if own and not own.startswith(("void", "record")):
        return own
    return records(_width(typestr)) if typestr[0] == "|" else typestr


def read_interface(interface: dict[str, Any], dtype: object) -> Array:
    if interface.get("mask") is not None:
        raise Refusal(TypeError, "a masked array", "pass its data and mask apart")
    typestr = interface["typestr"]
    width = _width(typestr)
    address, read_only = interface["data"]
    strides = interface.get("strides")
    array = Array(
        address or 0,
        dtype_name(typestr, dtype),
        interface["shape"],
        None,
        strides is None or is_contiguous(interface["shape"], strides, width),
        READ_ONLY if read_only else None,
        None,
    )
    if strides and not array.contiguous:
        array.strides = in_elements(strides, width)
    array.stream = interface.get("stream")
    array.record = dtype if array.record_size else None
    return array
