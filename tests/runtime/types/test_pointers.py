import ctypes
import struct

import numpy as np
import pytest
from cuda.bindings.driver import CUdeviceptr
from support.fake_arrays import (
    CupyArray,
    DLPack,
    Interface,
    OldDLPack,
    Tensor,
    address_on,
)

import cudagen

SQUARE = np.zeros((8, 8), "float32")
ANY = ["bool", "int8", "float64", "complex64"]
FITS = {
    "to_f32": ["float32"],
    "to_bf16": ["bfloat16"],
    "to_i32": ["int32"],
    "to_u32": ["int32", "uint32"],
    "to_point": ["float32"],
    "to_pair": ["float32", "complex64"],
    "to_sign": ["int32"],
    "to_bool": ["bool", "int8", "uint8"],
    "to_vec": ["float32"],
    "to_cplx": ["complex64"],
}
DTYPES = {*ANY, "float16", "int64", *(d for fits in FITS.values() for d in fits)}


@pytest.fixture(params=[Interface, DLPack, OldDLPack, Tensor, CupyArray])
def array(request, libraries):
    return request.param


def packed(address):
    return struct.pack("<Q", address)


def test_dtypes_that_fit(kinds, array):
    for name, fitting in FITS.items():
        kernel = getattr(kinds, name)
        for dtype in fitting:
            assert kernel.pack(array(dtype)) == packed(address_on(0))
        for dtype in DTYPES.difference(fitting):
            with pytest.raises(TypeError, match=f"but got an? {dtype} array; convert"):
                kernel.pack(array(dtype))


@pytest.mark.parametrize("name", ["to_void", "to_char", "to_node", "to_ptr"])
def test_pointers_that_take_any_dtype(kinds, array, name):
    for dtype in ANY:
        assert getattr(kinds, name).pack(array(dtype)) == packed(address_on(0))


def test_fp8_through_dlpack(kinds):
    assert kinds.to_e4m3.pack(DLPack("float8_e4m3fn")) == packed(address_on(0))


def test_the_message_of_the_readme(typed):
    with pytest.raises(TypeError) as refusal:
        typed.saxpy.pack(3, 2.0, Interface("float64"), Interface())
    expected = "typed.saxpy: x is `const float*` but got a float64 array"
    assert str(refusal.value).startswith(expected)


@pytest.mark.parametrize(
    "view",
    [SQUARE.T, SQUARE[:, :4], SQUARE[0, ::-1], np.broadcast_to(SQUARE[0], (2, 8))],
)
def test_gaps_and_broken_order(kinds, array, view):
    with pytest.raises(ValueError, match=r"not contiguous.*cudagen\.strided\(\)"):
        kinds.to_f32.pack(array(view))
    assert kinds.to_f32.pack(cudagen.strided(array(view))) == packed(address_on(0))


@pytest.mark.parametrize(
    "view", [SQUARE[3:], SQUARE[:1].T, SQUARE[:0].T, SQUARE[2:3, :4]]
)
def test_views_without_gaps_work_from_their_offset(kinds, array, view):
    assert kinds.to_f32.pack(array(view, offset=96)) == packed(address_on(0, 96))


@pytest.mark.parametrize(
    ("name", "offset", "align"),
    [("to_f32", 2, 4), ("to_vec", 8, 16), ("to_node", 4, 8)],
)
def test_a_misaligned_address(kinds, array, name, offset, align):
    for value in array(offset=offset), ctypes.c_void_p(offset):
        with pytest.raises(ValueError, match=f"misaligned.*multiple of {align} bytes"):
            getattr(kinds, name).pack(value)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Interface, "a read-only array; pass a writable"),
        (DLPack, "a read-only array; pass a writable"),
        (Tensor, r"autograd is tracking; launch under torch\.no_grad"),
    ],
)
def test_memory_that_must_not_be_written(kinds, libraries, make, message):
    locked = make(read_only=True)
    for value in locked, cudagen.strided(locked):
        with pytest.raises(ValueError, match=message):
            kinds.to_f32.pack(value)
    assert kinds.to_const.pack(locked) == kinds.to_f32.pack(cudagen.raw(locked))


def test_only_raw_waives_the_dtype(kinds, array):
    assert kinds.to_f32.pack(cudagen.raw(array("int32"))) == packed(address_on(0))
    with pytest.raises(TypeError, match="an int32 array"):
        kinds.to_f32.pack(cudagen.strided(array("int32")))


@pytest.mark.parametrize(
    ("value", "address"),
    [
        (None, 0),
        (ctypes.c_void_p(), 0),
        (ctypes.c_void_p(64), 64),
        (CUdeviceptr(32), 32),
    ],
)
def test_addresses(kinds, value, address):
    assert kinds.to_f32.pack(value) == packed(address)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (4096, "a bare int; wrap a device address in ctypes.c_void_p"),
        (SQUARE, "an array in host memory; copy it to the GPU"),
        (cudagen.raw(SQUARE), "an array in host memory"),
        ([1.0], "a list; pass a device array or None"),
        (Interface(SQUARE.astype(">f4")), "a >f4 array"),
    ],
)
def test_what_is_no_device_array(kinds, value, message):
    with pytest.raises(TypeError, match=f"v is `float\\*` but got {message}"):
        kinds.to_f32.pack(value)


def test_two_devices(typed, array, cuda):
    message = r"x \(`const float\*`\) is on device 1 but y .* is on device 0; copy"
    with pytest.raises(ValueError, match=message):
        typed.saxpy[1, 1](1, 1.0, array(device=1), array(device=0))
