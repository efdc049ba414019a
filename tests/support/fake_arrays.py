"""Arrays with no memory behind them, which speak each protocol that cudagen reads."""

import copy
import ctypes
import sys
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16 and fp8)
import numpy as np
from numpy.lib.stride_tricks import as_strided

from cudagen.runtime.arrays import protocols as dlpack
from cudagen.runtime.arrays import readers
from cudagen.runtime.arrays.array import contiguous_strides

_DL_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_make_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))

FRESH = 0x10000  # the offset of every array that a library allocates
current_streams = {"torch": 0, "cupy": 0}
_capsule_names = {}


def _new_capsule(pointer, name, destructor):
    # A capsule does not own its name.
    return _make_capsule(pointer, _capsule_names.setdefault(name, name), destructor)


def address_on(device, offset=0):
    return (device + 1 << 32) + offset


def shaped(shape, dtype="float32"):
    """A contiguous NumPy array of any size, with no memory behind it."""
    dtype = np.dtype(str(dtype).removeprefix("torch."))
    strides = [step * dtype.itemsize for step in contiguous_strides(shape)]
    return as_strided(np.zeros(1, dtype), shape, strides, writeable=True)


class Base:
    """Takes its dtype and layout from a NumPy array, or makes one of 8 elements."""

    filled = None

    def __init__(self, like="float32", device=0, offset=0, read_only=False):
        self.like = np.zeros(8, like) if isinstance(like, str) else like
        self.ordinal, self.address = device, address_on(device, offset)
        self.read_only = read_only

    def __getitem__(self, index):
        part, index = copy.copy(self), index[0] if type(index) is tuple else index
        part.like = self.like[index, ...]
        part.address += index * self.like.strides[0]
        return part

    def made(self, shape, dtype):
        return type(self)(shaped(shape, dtype), self.ordinal, FRESH)

    def describe(self, tensor):
        like, name = self.like, self.like.dtype.name
        extents = ctypes.c_int64 * like.ndim
        steps = [stride // like.itemsize for stride in like.strides]
        self.kept = extents(*like.shape), extents(*steps)
        tensor.shape, tensor.strides = self.kept
        tensor.data, tensor.byte_offset = self.address - 16, 16
        tensor.device_type, tensor.device_id, tensor.ndim = 2, self.ordinal, like.ndim
        tensor.code = _DL_CODES.get(name.rstrip("0123456789"), 10)
        tensor.bits, tensor.lanes = 8 * like.itemsize, 1
        return 0


class Interface(Base):
    stream = None

    @property
    def dtype(self):
        return self.like.dtype

    @property
    def __cuda_array_interface__(self):
        host = self.like.__array_interface__
        return host | {"data": (self.address, self.read_only), "stream": self.stream}


class DLPack(Base):
    place, flags = 2, 0

    def __dlpack_device__(self):
        return self.place, self.ordinal

    def __dlpack__(self, *, stream, max_version):
        self.exported = dlpack.VersionedTensor(flags=self.read_only | self.flags)
        self.describe(self.exported.tensor)
        return _new_capsule(
            ctypes.addressof(self.exported), b"dltensor_versioned", None
        )


class OldDLPack(DLPack):
    def __dlpack__(self, *, stream):
        self.exported = dlpack.Tensor()
        self.describe(self.exported)
        return _new_capsule(ctypes.addressof(self.exported), b"dltensor", None)


class TorchDtype(str):
    pass


def _write_stream(kind, device, out):
    out[0] = current_streams["torch"]
    return 0


_VIEW = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(dlpack.Tensor))
_STREAM = ctypes.PYFUNCTYPE(
    ctypes.c_int, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p)
)


class _Exchange(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("unused", ctypes.c_void_p * 4),
        ("view", _VIEW),
        ("current_stream", _STREAM),
    )


_exchange = _Exchange(
    version=(1, 3),
    view=_VIEW(lambda tensor, out: tensor.describe(out[0])),
    current_stream=_STREAM(_write_stream),
)
_cupy_stream = ctypes.PYFUNCTYPE(ctypes.c_ssize_t, ctypes.c_int)(
    lambda device: current_streams["cupy"]
)


class Tensor(DLPack):
    __dlpack_c_exchange_api__ = _new_capsule(
        ctypes.addressof(_exchange), b"dlpack_exchange_api", None
    )
    is_cuda, is_meta, negated, version = True, False, False, 0
    has_memory, is_nested = True, False
    dtype = property(lambda self: getattr(torch, self.like.dtype.name))
    device = property(lambda self: self.ordinal)
    requires_grad = property(lambda self: self.read_only)

    @property
    def shape(self):
        if self.is_nested:
            raise RuntimeError("a nested tensor has no sizes")
        return self.like.shape

    def data_ptr(self):
        return self.address

    def storage_offset(self):
        return 0 if self.has_memory else self.address // self.like.itemsize

    def element_size(self):
        return self.like.itemsize

    def get_device(self):
        return self.ordinal

    def is_contiguous(self):
        return self.like.flags.c_contiguous

    def is_complex(self):
        return self.like.dtype.kind == "c"

    def is_conj(self):
        return False

    def is_neg(self):
        return self.negated

    def numel(self):
        return self.like.size

    def stride(self):
        return tuple(stride // self.like.itemsize for stride in self.like.strides)

    def new_empty(self, shape, dtype):
        return self.made(shape, dtype)

    def detach(self):
        return self

    def clone(self, memory_format):
        return self.made(self.shape, self.dtype)

    def fill_(self, value):
        self.filled = value

    copy_ = fill_


class CupyArray(Interface):
    def __init__(self, like="float32", *more, **named):
        """It also takes a shape and a dtype, as CuPy's does."""
        if isinstance(like, tuple):
            like, more, named = shaped(like, *more), (), {"offset": FRESH}
        super().__init__(like, *more, **named)

    def copy(self, order):
        return self.made(self.shape, self.dtype)

    def fill(self, value):
        self.filled = value

    def __setitem__(self, everything, source):
        self.filled = source

    device = nullcontext()
    size = property(lambda self: self.like.size)
    itemsize = property(lambda self: self.like.itemsize)
    strides = property(lambda self: self.like.strides)
    flags = property(lambda self: self.like.flags)
    shape = property(lambda self: self.like.shape)
    _c_contiguous = property(lambda self: self.like.flags.c_contiguous)
    data = property(
        lambda self: SimpleNamespace(ptr=self.address, device_id=self.ordinal)
    )


def _increment_versions(tensors):
    for tensor in tensors:
        tensor.version += 1


def _strided(shape, strides, dtype):
    made = Tensor(shaped(shape, dtype), 0, FRESH)
    assert made.stride() == strides
    return made


torch = ModuleType("torch")
vars(torch).update(
    {
        name: TorchDtype(f"torch.{name}")
        for name in (
            "bool",
            "int8",
            "uint8",
            "int16",
            "int32",
            "uint32",
            "int64",
            "float16",
            "bfloat16",
            "float32",
            "float64",
            "complex64",
        )
    },
    dtype=TorchDtype,
    Stream=type("Stream", (), {}),
    Tensor=Tensor,
    nn=SimpleNamespace(Parameter=None),
    is_grad_enabled=lambda: True,
    is_deterministic=False,
    is_deterministic_algorithms_warn_only_enabled=lambda: False,
    contiguous_format=None,
    empty=lambda shape, dtype, device: Tensor(shaped(shape, dtype), device, FRESH),
    autograd=SimpleNamespace(forward_ad=SimpleNamespace(_current_level=-1)),
    _C=SimpleNamespace(
        _cuda_getCurrentRawStream=lambda _: current_streams["torch"],
        _cuda_getDevice=lambda: 0,
        _dynamo=SimpleNamespace(guards=SimpleNamespace(_empty_strided_cuda=_strided)),
        _increment_version=_increment_versions,
        _len_torch_dispatch_stack=lambda: 0,
        _dispatch_tls_is_dispatch_key_included=lambda key: False,
        DispatchKey=SimpleNamespace(PreDispatch=None),
        _get_deterministic_algorithms=lambda: torch.is_deterministic,
        _is_any_autocast_enabled=lambda: False,
        _is_tracing=lambda: False,
        _are_functorch_transforms_active=lambda: False,
        _any_requires_grad=lambda *values: False,  # The real torch's tests cover that.
    ),
)
cupy = SimpleNamespace(
    ndarray=CupyArray,
    empty=CupyArray,
    cuda=SimpleNamespace(
        get_current_stream=lambda _: SimpleNamespace(ptr=current_streams["cupy"]),
        runtime=SimpleNamespace(getDevice=lambda: 0),
    ),
)
cupy_exports = {
    "get_stream_ptr": _new_capsule(
        ctypes.cast(_cupy_stream, ctypes.c_void_p), b"intptr_t (int)", None
    )
}


def install(monkeypatch):
    """Stand in for torch and CuPy."""
    stream_module = SimpleNamespace(__pyx_capi__=cupy_exports)
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "cupy_backends.cuda.stream", stream_module)
    for name in current_streams:
        monkeypatch.setitem(current_streams, name, 0)
    forget()


forget = readers.forget_types
