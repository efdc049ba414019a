"""The annotations of generated stubs. Only type checkers read them."""

import ctypes
from collections.abc import Sequence
from typing import Any, Protocol, SupportsFloat, SupportsIndex, TypeVar

from .arrays.views import View
from .variable import Variable as Variable

_Dtype = TypeVar("_Dtype", covariant=True)
_Item = TypeVar("_Item")


class _Truth(Protocol):
    """NumPy's bool, which alone among its integers has no `__index__`."""

    def __invert__(self) -> Any: ...
    def __int__(self) -> int: ...


class _DLPackArray(Protocol[_Dtype]):
    def __dlpack_device__(self) -> Any: ...


class _InterfaceArray(Protocol[_Dtype]):
    @property
    def __cuda_array_interface__(self) -> Any: ...


class _DriverObject(Protocol):
    """A CUdeviceptr or CUtensorMap of cuda-bindings."""

    def getPtr(self) -> Any: ...


class _HostArray(Protocol):
    def tobytes(self) -> bytes: ...


Int = SupportsIndex
Bool = SupportsIndex | _Truth
Float = SupportsFloat | SupportsIndex
Bytes = (
    bytes
    | bytearray
    | _HostArray
    | _DriverObject
    | ctypes.Structure
    | ctypes.Union
    | ctypes.Array  # type: ignore[type-arg]
)
Items = Sequence[_Item] | Bytes

# No array library shows its dtype to a checker, so `_Dtype` is for the reader.
Pointer = (
    _DLPackArray[_Dtype]
    | _InterfaceArray[_Dtype]
    | View
    | ctypes.c_void_p
    | _DriverObject
    | None
)
ConstPointer = Pointer[_Dtype]


class void: ...


class bool_: ...


class int8: ...


class int16: ...


class int32: ...


class int64: ...


class uint8: ...


class uint16: ...


class uint32: ...


class uint64: ...


class float8_e4m3fn: ...


class float8_e5m2: ...


class float16: ...


class bfloat16: ...


class float32: ...


class float64: ...


class complex64: ...


class complex128: ...
