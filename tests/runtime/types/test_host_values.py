"""Host arrays and scalars, given for vectors, C arrays and structs."""

import array
import ctypes
import struct

import ml_dtypes
import numpy as np
import pytest

SOURCE = """
#include <cuComplex.h>
#include <cuda/std/complex>
#include <cuda_bf16.h>

typedef cuDoubleComplex Amplitude;
struct Point { float x, y; };
struct Mixed { int key; float weight; };
struct Filter { float taps[2][2]; short mask[2]; cuComplex poles[2]; __nv_bfloat16 low[2]; };
#define TAKE(name, ...) extern "C" __global__ void name(__VA_ARGS__ v) {}
TAKE(amplitude, Amplitude) TAKE(modern, cuda::std::complex<float>) TAKE(pair, float2)
TAKE(point, Point) TAKE(mixed, Mixed) TAKE(filter, Filter) TAKE(counts, int2)
__global__ void number(double v) {}
__global__ void number(cuComplex v) {}
__global__ void triple(float3 v) {}
__global__ void triple(int3 v) {}
__global__ void triple(double3 v) {}
"""
ONE_TWO_THREE = struct.pack("3f", 1, 2, 3)


@pytest.fixture
def module(build):
    return build({"a.cu": SOURCE}).load().a


@pytest.mark.parametrize(
    "given",
    [
        *(np.array([1, 2, 3], t) for t in ("int32", "uint8", "f4", "f8", ">f4", "f2")),
        np.array([1, 2, 3], ml_dtypes.bfloat16),
        np.array([3, 0, 2, 0, 1], "int32")[::-2],
        array.array("i", [1, 2, 3]),
        (ctypes.c_int * 3)(1, 2, 3),
        (ctypes.c_float.__ctype_be__ * 3)(1, 2, 3),
        ONE_TWO_THREE,
        bytearray(ONE_TWO_THREE),
        memoryview(ONE_TWO_THREE),
        np.frombuffer(ONE_TWO_THREE, "uint8"),
        np.frombuffer(ONE_TWO_THREE, "f4,f4,f4"),
    ],
    ids=lambda given: str(getattr(given, "dtype", type(given).__name__)),
)
def test_numbers_are_converted_and_bytes_stay_bytes(values, given):
    assert values.shift.pack(given, 0j, None)[:12] == ONE_TWO_THREE


@pytest.mark.parametrize(
    "one", [np.float64(1), np.float32(1), np.int64(1), np.complex128(1), 1.0, 1]
)
def test_a_real_number_is_a_complex_one(values, module, one):
    assert values.shift.pack([0] * 3, one, None)[16:24] == struct.pack("2f", 1, 0)
    assert module.amplitude.pack(one) == struct.pack("2d", 1, 0)
    assert module.modern.pack(one) == struct.pack("2f", 1, 0)


def test_one_number_is_no_pair(module):
    for kernel in module.pair, module.point:
        for one in 1.0, np.float64(1), ctypes.c_double(1):
            with pytest.raises(TypeError, match=r"but got a [a-z_0-9]+; pass "):
                kernel.pack(one)
        with pytest.raises(ValueError, match="1 items; pass 2"):
            kernel.pack(np.float64([1]))


def test_fields_and_variables(module, values, cuda):
    given = module.Filter(
        taps=np.arange(4, dtype="int32").reshape(2, 2),
        mask=np.int32([-1, 1]),
        poles=np.float64([5, 6]),
        low=np.float16([1, 2]),
    )
    expected = struct.pack("4f2h4x4f2H4x", 0, 1, 2, 3, -1, 1, 5, 0, 6, 0, 16256, 16384)
    assert bytes(given) == expected
    with pytest.raises(OverflowError, match=r"mask\[0\] is `short` but got 65535"):
        given.mask = np.uint16([65535, 1])
    values.taps.set(np.int32([1, 2, 3, 4]))
    assert values.taps.get() == [1, 2, 3, 4]


def test_what_a_list_would_be_refused_for(module):
    with pytest.raises(TypeError, match=r"v\[0\] is `int` but got a float"):
        module.counts.pack(np.float32([1, 2]))
    with pytest.raises(OverflowError, match=r"v\[1\] is `float` but got 1e\+300"):
        module.pair.pack(np.float64([1, 1e300]))


def test_a_struct_of_one_type_converts_and_a_mixed_one_takes_memory(module):
    given = np.int32([1, 2])
    assert module.point.pack(given) == struct.pack("2f", 1, 2)
    assert module.mixed.pack(given) == given.tobytes()


def test_a_family_prefers_the_member_that_needs_no_conversion(module):
    for dtype in "float32", "int32", "float64":
        assert module.triple.pack(np.ones(3, dtype)) == np.ones(3, dtype).tobytes()
    for real in 1, 1.0, np.float64(1), np.float32(1):
        assert module.number.pack(real) == struct.pack("d", 1)
    assert module.number.pack(1j) == struct.pack("2f", 0, 1)
