"""Anything with DLPack, such as JAX's arrays."""

import ctypes
from typing import Any

from .array import DEFAULT_STREAM, READ_ONLY, Borrowed, is_contiguous, not_on_gpu

_ON_GPU = (2, 13)  # kDLCUDA, kDLCUDAManaged
_ON_HOST = (1, 3)  # kDLCPU, kDLCUDAHost
_FLAG_READ_ONLY = 1
_WIDE_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_FIXED_KINDS = {6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2", 14: "float8_e8m0fnu"}


class Tensor(ctypes.Structure):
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
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


# Prototypes of our own: the attributes of `ctypes.pythonapi` are everyone's.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(
    ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
)(("PyCapsule_GetPointer", ctypes.pythonapi))


def read_dlpack(value: Any, read_only: bool) -> Borrowed:
    place = value.__dlpack_device__()[0]
    if place not in _ON_GPU:
        raise not_on_gpu("host" if place in _ON_HOST else "another device's")
    # The producer orders its work before the stream that we name.
    try:
        capsule = value.__dlpack__(stream=DEFAULT_STREAM, max_version=(1, 1))
    except TypeError:  # A producer from before DLPack 1.0.
        capsule = value.__dlpack__(stream=DEFAULT_STREAM)
    name = _capsule_name(capsule)
    if name == b"dltensor_versioned":
        versioned = VersionedTensor.from_address(_capsule_pointer(capsule, name))
        tensor = versioned.tensor
        read_only = read_only or bool(versioned.flags & _FLAG_READ_ONLY)
    else:
        tensor = Tensor.from_address(_capsule_pointer(capsule, name))
    rank = tensor.ndim
    array = Borrowed(
        (tensor.data or 0) + tensor.byte_offset,
        _dtype_name(tensor),
        tensor.device_id,
        not tensor.strides
        or is_contiguous(tensor.shape[:rank], tensor.strides[:rank], 1),
        READ_ONLY if read_only else None,
        DEFAULT_STREAM,
    )
    array.lease = capsule  # Never consumed, so its own destructor frees the tensor.
    return array


def _dtype_name(tensor: Tensor) -> str:
    if tensor.code in _WIDE_KINDS:
        return f"{_WIDE_KINDS[tensor.code]}{tensor.bits}"
    return _FIXED_KINDS.get(tensor.code, f"DLPack type {tensor.code}")
