"""The annotations of generated stubs. Only type checkers read them."""

import ctypes
from collections.abc import Sequence
from typing import Any, NewType, Protocol, SupportsFloat, SupportsIndex, TypeVar

from .api.variable import Variable as Variable
from .arrays.views import View

_Dtype = TypeVar("_Dtype", covariant=True)
_Item = TypeVar("_Item")


class _Truth(Protocol):
    """NumPy's bool, which has no `__index__`, unlike NumPy's integers."""

    def __invert__(self) -> object: ...
    def __int__(self) -> int: ...


class _DLPackArray(Protocol[_Dtype]):
    def __dlpack_device__(self) -> object: ...


class _InterfaceArray(Protocol[_Dtype]):
    @property
    def __cuda_array_interface__(self) -> object: ...


class _DriverObject(Protocol):
    """A CUdeviceptr or CUtensorMap of cuda-bindings."""

    def getPtr(self) -> object: ...


class _HostArray(Protocol):
    def tobytes(self) -> bytes: ...


class _NumPyArray(_HostArray, _DLPackArray[Any], Protocol):
    @property
    def __array_interface__(self) -> object: ...


class _Texture(Protocol):
    """CuPy's texture and surface objects."""

    @property
    def ResDesc(self) -> object: ...


class _WgpuObject(Protocol):
    @property
    def uid(self) -> int: ...


class _WgpuArray(Protocol):
    @property
    def buffer(self) -> object: ...
    def numpy(self) -> object: ...


Int = SupportsIndex
Handle = Int | _Texture | _DriverObject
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

# No array library's annotations show a dtype, so `_Dtype` is only documentation.
Pointer = (
    _DLPackArray[_Dtype]
    | _InterfaceArray[_Dtype]
    | View
    | ctypes.c_void_p
    | _DriverObject
    | None
)
ConstPointer = Pointer[_Dtype]
# For shaders. A `Resource` is a texture, a sampler, or a buffer that holds a value.
Resource = _WgpuObject | _WgpuArray
Buffer = _DLPackArray[_Dtype] | _HostArray | Resource | View | None
ConstBuffer = Buffer[_Dtype]
# A function returns arrays of the same type as its first input.
AnyArray = TypeVar(
    "AnyArray", bound=_DLPackArray[Any] | _InterfaceArray[Any] | _WgpuArray
)
# A shader's function returns device arrays if it is given one, and else NumPy arrays.
HostBuffer = _DLPackArray[Any] | _HostArray | None
NumPyArray = TypeVar("NumPyArray", bound=_NumPyArray)
WgpuArray = TypeVar("WgpuArray", bound=_WgpuArray)

void = NewType("void", object)
bool_ = NewType("bool_", object)
int8 = NewType("int8", object)
int16 = NewType("int16", object)
int32 = NewType("int32", object)
int64 = NewType("int64", object)
uint8 = NewType("uint8", object)
uint16 = NewType("uint16", object)
uint32 = NewType("uint32", object)
uint64 = NewType("uint64", object)
float8_e4m3fn = NewType("float8_e4m3fn", object)
float8_e5m2 = NewType("float8_e5m2", object)
float16 = NewType("float16", object)
bfloat16 = NewType("bfloat16", object)
float32 = NewType("float32", object)
float64 = NewType("float64", object)
complex64 = NewType("complex64", object)
complex128 = NewType("complex128", object)
