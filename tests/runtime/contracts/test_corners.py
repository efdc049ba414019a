"""Calls where a plan, a copy or a conversion could give a wrong number in silence."""

import ctypes
import gc
import inspect
import random
import struct
import weakref

import numpy as np
import pytest
from support.fake_arrays import FRESH, Interface, Tensor, address_on, shaped
from support.paths import paths

import cudagen

SOURCE = """
#include <cuComplex.h>
#include <cuda_fp8.h>
#include <cstdint>

/// @call x[rows, cols] -> y[rows]
/// @let ld = x.stride(0)
/// @threads rows
__global__ void rows_of(int rows, int cols, int ld, const float* x, float* y) {}

/// @call x[batch, rows, cols]
/// @let ld = x.stride(1)
/// @threads rows
__global__ void clear(int ld, float* x) {}

/// @call x[n], low, high = low -> y[n]
/// @threads n
__global__ void box(int2 low, int2 high, const float* x, float* y) {}

/// @call x[n]: dtype("T") -> y[n]: dtype("T")
/// @threads n
template <class T> __global__ void untyped(int n, const void* x, void* y) {}
template __global__ void untyped<float>(int, const void*, void*);
template __global__ void untyped<int>(int, const void*, void*);

/// @call x[n], alpha -> y[n]
/// @require alpha != 0
/// @let beta = alpha
/// @threads n
__global__ void turn(cuComplex beta, const float* x, float* y) {}

/// @call x[n], seed -> y[n]
/// @threads n
__global__ void noise(uint64_t seed, const float* x, float* y) {}

/// @call x[n], scale -> y[n]
/// @let inverse = 1 / scale
/// @threads n
__global__ void divide(float scale, float inverse, const float* x, float* y) {}

/// @call x[rows, cols] -> y[rows]
/// @grid rows
/// @block cols / 4
__global__ void quarters(const float* x, float* y) {}

/// @call x[n] -> y[n]
/// @scratch work[n]
/// @threads n
__global__ void staged(const float* x, float* y, float* work) {}

/// @call x[n] -> y[n]
/// @grid 2 * n
/// @block 32
/// @cluster 2
__global__ void paired(const float* x, float* y) {}

/// @call x[n]
/// @threads n
__global__ void bytes(int n, __nv_fp8x4_e4m3* x) {}

/// @call x[rows, cols], gain -> y[rows, cols]
/// @require cols <= W and gain * W >= 2.5 or aligned(x, 64 / W)
/// @let ld = x.stride(0)
/// @let scaled = gain / sqrt(cols)
/// @threads rows
template <int W>
__global__ void mixed(int ld, int cols, double scaled, const float* x, float* y) {}
template __global__ void mixed<4>(int, int, double, const float*, float*);
template __global__ void mixed<16>(int, int, double, const float*, float*);
"""
MADE = address_on(0, FRESH)


@pytest.fixture
def ops(build):
    return build({"ops.cu": SOURCE}, "--no-cubin", arch="90").load().ops


@pytest.fixture
def cuda(install_driver):
    return install_driver([90])


def last(cuda, form):
    return struct.unpack_from(form, cuda.launches[-1].data)


def test_a_stride_that_the_kernel_is_not_told_is_never_assumed(ops, cuda, tensor):
    rows, turned = Tensor(shaped((4, 8))[:, :3]), Tensor(shaped((8, 4)).T)
    for _ in range(2):
        ops.rows_of(rows)
        assert last(cuda, "3iQ") == (4, 3, 8, rows.address)
        ops.rows_of(turned)
        assert last(cuda, "3iQ") == (4, 8, 8, MADE)
    assert ops.rows_of.explain(turned).copied == ("x",)
    with pytest.raises(
        ValueError, match=r"x is not contiguous.*pass a contiguous copy"
    ):
        ops.rows_of(Interface(shaped((8, 4)).T), y=Interface(shaped([4])))


def test_a_written_array_has_gaps_only_if_the_caller_says_so(ops, cuda, tensor):
    narrow, sparse = shaped((2, 4, 8))[..., :3], shaped((4, 4, 8))[::2]
    with pytest.raises(ValueError, match=r"or cudagen.strided\(\) of this one"):
        ops.clear(Tensor(narrow))
    ops.clear(cudagen.strided(Tensor(narrow)))
    assert last(cuda, "i") == (8,)
    with pytest.raises(ValueError, match="x is written, so it must be contiguous"):
        ops.clear(cudagen.strided(Tensor(sparse)))


def test_a_plan_keeps_no_argument_of_an_earlier_call(ops, cuda, tensor):
    for low in (1, 2), (30, 40):
        ops.box(tensor(4), low)
        assert last(cuda, "4i") == low * 2
    for alpha in 1 + 2j, 5 + 6j:
        ops.turn(tensor(4), alpha)
        assert last(cuda, "2f") == (alpha.real, alpha.imag)
    with pytest.raises(ValueError, match="alpha != 0"):
        ops.turn(tensor(4), 0j)
    for seed in 2**63 + 5, 1, 2**64 - 1:
        ops.noise(tensor(4), seed)
        assert last(cuda, "Q") == (seed,)


@pytest.mark.parametrize("kind", [int, float, np.int32, np.float32, ctypes.c_float])
def test_a_floating_parameter_makes_its_argument_a_float(ops, cuda, tensor, kind):
    for scale in 2, 4:
        ops.divide(tensor(4), kind(scale))
        assert last(cuda, "2f") == (scale, 1 / scale)


def test_a_block_of_no_threads_leaves_no_output_unwritten(ops, cuda, tensor):
    with pytest.raises(ValueError, match=r"@block is \(0, 1, 1\).*cols is 3"):
        ops.quarters(tensor(5, 3))
    assert ops.quarters(tensor(0, 3)).shape == (0,)
    assert not cuda.launches


def test_a_cluster(ops, cuda, tensor):
    for _ in range(2):
        ops.paired(tensor(3))
        assert cuda.launches.pop().attributes == ("CLUSTER_DIMENSION",)
    assert ops.paired.explain(tensor(3)).cluster == (2, 1, 1)


def test_storage_of_another_dtype_is_counted_in_bytes(ops, tensor):
    ops.bytes.pack(16, tensor(4, dtype="int32"))
    with pytest.raises(ValueError, match=r"x has 3 elements, but x\[n\] needs 4"):
        ops.bytes.pack(16, tensor(3, dtype="int32"))


def test_a_written_array_is_noted_and_no_other(case, tensor):
    x, y, out = tensor(4), tensor(4), tensor(4)
    for count in 1, 2:
        case.ops.saxpy(2, x, y), case.ops.shift(x, out=out)
        assert (x.version, y.version, out.version) == (0, count, count)


def test_arrays_go_without_waiting_for_the_collector(ops, tensor):
    gc.disable()
    try:
        x = Tensor(shaped((8, 16))[:, :8].T, offset=4)  # The first member refuses it.
        alive = weakref.ref(x), weakref.ref(ops.mixed(x, 1))
        del x
        assert [each() for each in alive] == [None, None]
    finally:
        gc.enable()


@paths
def test_plans_come_back_after_every_profile(ops, cuda, tensor, extension):
    for _ in range(40):
        ops.staged(tensor(4)), ops.staged(tensor(4))
        assert cuda.launches[-1].native
        with cudagen.profile():
            pass


def test_random_calls_of_a_family_with_floats_and_strides(ops, cuda, libraries):
    rng, chosen = random.Random(0), set()
    for _ in range(600):
        cols, gap = rng.choice([1, 3, 4, 5, 16, 17]), rng.choice([0, 0, 3])
        gain, offset = rng.choice([0.1, 0.2, 0.625, 3.0]), rng.choice([0, 4, 8, 16])
        x = Tensor(shaped((2, cols + gap))[:, :cols], offset=offset)
        fit = [
            w
            for w in (4, 16)
            if (cols <= w and gain * w >= 2.5) or not offset % (64 // w)
        ]
        ops.mixed(x, gain)
        assert cuda.launches[-1].symbol == ops.mixed.of(fit[0]).symbol
        assert last(cuda, "iidQ") == (cols + gap, cols, gain / cols**0.5, x.address)
        chosen.add(fit[0])
    assert chosen == {4, 16}


@pytest.mark.parametrize(("dtype", "name"), [("float32", "float"), ("int32", "int")])
def test_a_stated_dtype_chooses_the_member(ops, cuda, tensor, dtype, name):
    x = tensor(4, dtype=dtype)
    assert ops.untyped(x).dtype == x.dtype
    assert cuda.launches[-1].symbol == ops.untyped.of(name).symbol
    assert "dtype" not in inspect.signature(ops.untyped).parameters
