"""Arrays with no memory behind them, which speak each protocol that cudagen reads."""

import ctypes
import sys
from types import ModuleType, SimpleNamespace

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16 and fp8)
import numpy as np

from cudagen.runtime.arrays import dlpack, readers

_DL_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_make_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))

current_streams = {"torch": 0, "cupy": 0}
_capsule_names = {}


def _new_capsule(pointer, name, destructor):
    # A capsule does not own its name.
    return _make_capsule(pointer, _capsule_names.setdefault(name, name), destructor)


def address_on(device, offset=0):
    return (device + 1 << 32) + offset


class Base:
    """Takes its dtype and layout from a NumPy array, or makes one of 8 elements."""

    def __init__(self, like="float32", device=0, offset=0, read_only=False):
        self.like = np.zeros(8, like) if isinstance(like, str) else like
        self.ordinal, self.address = device, address_on(device, offset)
        self.read_only = read_only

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
    def __dlpack_device__(self):
        return 2, self.ordinal

    def __dlpack__(self, *, stream, max_version):
        self.exported = dlpack.VersionedTensor(flags=self.read_only)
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
    is_cuda = True
    dtype = property(lambda self: getattr(torch, self.like.dtype.name))
    device = property(lambda self: self.ordinal)
    requires_grad = property(lambda self: self.read_only)

    def data_ptr(self):
        return self.address

    def get_device(self):
        return self.ordinal

    def is_contiguous(self):
        return self.like.flags.c_contiguous

    def is_complex(self):
        return self.like.dtype.kind == "c"

    def is_conj(self):
        return False

    is_neg = is_conj


class CupyArray(Interface):
    flags = property(lambda self: self.like.flags)
    _c_contiguous = property(lambda self: self.like.flags.c_contiguous)
    data = property(
        lambda self: SimpleNamespace(ptr=self.address, device_id=self.ordinal)
    )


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
    Tensor=Tensor,
    nn=SimpleNamespace(Parameter=None),
    is_grad_enabled=lambda: True,
    _C=SimpleNamespace(_cuda_getCurrentRawStream=lambda _: current_streams["torch"]),
)
cupy = SimpleNamespace(
    ndarray=CupyArray,
    cuda=SimpleNamespace(
        get_current_stream=lambda _: SimpleNamespace(ptr=current_streams["cupy"])
    ),
)
_cupy_exports = {
    "get_stream_ptr": _new_capsule(
        ctypes.cast(_cupy_stream, ctypes.c_void_p), b"intptr_t (int)", None
    )
}


def install(monkeypatch):
    """Stand in for torch and CuPy."""
    stream_module = SimpleNamespace(__pyx_capi__=_cupy_exports)
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "cupy_backends.cuda.stream", stream_module)
    for name in current_streams:
        monkeypatch.setitem(current_streams, name, 0)
    forget()


def forget():
    readers._library.cache_clear()
    readers.readers.clear()
