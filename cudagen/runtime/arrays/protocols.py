"""Reads an array that has no adapter, through DLPack or its array interface.

`__cuda_array_interface__` is preferred where it names a stream, since the launch can
then be ordered with the producer. DLPack cannot make the producer wait for the kernel,
so the launch holds the capsule until the kernel is done.
"""

import ctypes
import sys
from functools import lru_cache
from typing import Any

from ..errors import Refusal
from .array import (
    COPIED,
    DEFAULT_STREAM,
    DEVICE,
    HOST,
    MANAGED,
    READ_ONLY,
    Array,
    in_elements,
    is_contiguous,
    not_on_gpu,
    records,
)

# DLPack's own codes, from dlpack.h
_CUDA = 2
_MEMORY = {1: HOST, _CUDA: DEVICE, 3: HOST, 13: MANAGED}  # by DLPack's device type
_FLAG_READ_ONLY, _FLAG_COPIED = 1, 2
_KINDS_OF_ANY_WIDTH = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_KINDS_OF_ONE_WIDTH = {
    6: "bool",
    10: "float8_e4m3fn",
    12: "float8_e5m2",
    14: "float8_e8m0fnu",
    17: "float4_e2m1fn_x2",
}

# The letters of the array interface's `typestr`
_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex"}


class Tensor(ctypes.Structure):
    """DLPack's `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class VersionedTensor(ctypes.Structure):
    """DLPack's `DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


# Setting `restype` on `ctypes.pythonapi` would change it for the whole process.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(
    ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
)(("PyCapsule_GetPointer", ctypes.pythonapi))


def read_any(value: object) -> Array | None:
    """Describe a value by whichever protocol it has, or return None if it has none."""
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


def read_jax(value: object) -> Array:
    """Describe a JAX array, which is read-only although its DLPack does not say so.

    Its `__cuda_array_interface__` is not used, as that has no stream and no bfloat16.
    """
    return read_dlpack(value, read_only=True)


def _read_numpy(value: Any) -> Array:
    # NumPy's DLPack is not used, as that has no records and no bfloat16.
    array = read_interface(value.__array_interface__, value.dtype)
    array.memory, array.lease = HOST, value
    return array


def read_dlpack(value: Any, read_only: bool) -> Array:
    """Describe an array through DLPack. `read_only` overrides the array's own flag."""
    place = value.__dlpack_device__()[0]
    if place not in _MEMORY:
        raise not_on_gpu("another device's")
    on_host = _MEMORY[place] is HOST
    try:
        capsule = _export(value, on_host)
    except Exception as error:
        if on_host:
            raise not_on_gpu("host") from error
        raise
    name, locked = _capsule_name(capsule), READ_ONLY if read_only else None
    if name == b"dltensor_versioned":
        versioned = VersionedTensor.from_address(_capsule_pointer(capsule, name))
        tensor = versioned.tensor
        if versioned.flags & (_FLAG_READ_ONLY | _FLAG_COPIED):
            locked = COPIED if versioned.flags & _FLAG_COPIED else READ_ONLY
    else:
        tensor = Tensor.from_address(_capsule_pointer(capsule, name))
    shape, strides = tensor.shape[: tensor.ndim], tensor.strides
    array = Array(
        (tensor.data or 0) + tensor.byte_offset,
        _dtype_name(tensor),
        shape,
        # Pinned and managed memory always report device 0.
        tensor.device_id if place == _CUDA else None,
        not strides or is_contiguous(shape, strides[: len(shape)], 1),
        locked,
        None,
    )
    if not array.contiguous:
        array.strides = strides[: len(shape)]
    array.memory, array.stream = _MEMORY[place], DEFAULT_STREAM
    array.lease = capsule  # It is never consumed, so its destructor frees the tensor.
    return array


def _export(value: Any, on_host: bool) -> object:
    """Return a DLPack capsule, ordering the default stream after the producer's work.

    Producers differ, so this asks in several ways. Some refuse any stream but None,
    which also means the default stream. Producers older than DLPack 1.0 have no
    `max_version`. Each library refuses with an exception of its own.
    """
    for stream in [None] if on_host else [DEFAULT_STREAM, None]:
        for options in {"max_version": (1, 1)}, {}:
            try:
                return value.__dlpack__(stream=stream, **options)
            except TypeError:
                continue
            except Exception:
                # Do not retry without `max_version`, which would lose the read-only
                # flag.
                break
    try:
        return value.__dlpack__(max_version=(1, 1))
    except TypeError:
        return value.__dlpack__()


def _dtype_name(tensor: Tensor) -> str:
    name = _KINDS_OF_ONE_WIDTH.get(tensor.code, f"DLPack type {tensor.code}")
    if tensor.code in _KINDS_OF_ANY_WIDTH:
        name = f"{_KINDS_OF_ANY_WIDTH[tensor.code]}{tensor.bits}"
    # Lanes are the numbers in one element. Only fp4 has a dtype with two of them.
    if tensor.lanes != (2 if name.endswith("_x2") else 1):
        return f"DLPack type {tensor.code} (lanes = {tensor.lanes})"
    return name


def read_interface(interface: dict[str, Any], dtype: object) -> Array:
    """Describe an array from its `__cuda_array_interface__` or NumPy's equivalent."""
    if interface.get("mask") is not None:
        raise Refusal(TypeError, "a masked array", "pass its data and mask separately")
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


def dtype_name(typestr: str, dtype: object) -> str:
    """Name an array's dtype, from its `typestr` or else from its own `dtype`."""
    if name := _spelled(typestr):
        return name
    own: str = getattr(dtype, "name", "")
    if typestr[1] == "f":  # ml_dtypes gives e5m2, and no other fp8, the letter f.
        return own or "float8_e5m2"
    if own and not own.startswith(("void", "record")):
        return own
    return records(_width(typestr)) if typestr[0] == "|" else typestr


@lru_cache(maxsize=256)
def _width(typestr: str) -> int:
    return int(typestr[2:].partition("[")[0] or 8)


@lru_cache(maxsize=256)
def _spelled(typestr: str) -> str | None:
    """Name the dtype of a `typestr`, or return None if the `typestr` is ambiguous."""
    order, kind, width = typestr[0], typestr[1], _width(typestr)
    if kind == "V" or (kind == "f" and width == 1):
        return None
    if kind in _KINDS and (order != ">" or width == 1):
        return f"{_KINDS[kind]}{8 * width}"
    return "bool" if kind == "b" else typestr
