"""Tuning takes every kind of call, and a right candidate wins for all sizes."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import cudagen
from cudagen.runtime.arrays.views import strided

LOOP = "for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)"
TUNE = """/// @tune blocks in (16, 8)
/// @grid blocks
/// @block 256"""
SOURCE = f"""
#include <cuda_bf16.h>

enum class Mode {{ plain, doubled }};
struct Shift {{ const float* by; float more; }};
struct Pair {{ float a; int b; }};

/// @call x[n], mode -> y[n]
{TUNE}
__global__ void moded(int n, Mode mode, const float* x, float* y) {{
  {LOOP} y[i] = x[i] * (mode == Mode::doubled ? 2 : 1);
}}

/// @call x[n], bias[n] = None, gain = 1.0 -> y[n]
{TUNE}
__global__ void optional(int n, const float* x, const float* bias, float gain, float* y) {{
  {LOOP} y[i] = gain * x[i] + (bias ? bias[i] : 0);
}}

/// @call n -> y[n]
{TUNE}
__global__ void count(int n, float* y) {{ {LOOP} y[i] = i; }}

/// @call x[*n] -> y[*n]
{TUNE}
/// @backward cast_back
template <class T, class U> __global__ void cast(int n, const T* x, U* y) {{ {LOOP} y[i] = float(x[i]); }}
template __global__ void cast(int, const __nv_bfloat16*, float*);
template __global__ void cast(int, const __nv_bfloat16*, __nv_bfloat16*);

/// @call dy[*n] -> dx[*n]
{TUNE}
template <class T, class U> __global__ void cast_back(int n, const T* dy, U* dx) {{ {LOOP} dx[i] = float(dy[i]); }}
template __global__ void cast_back(int, const float*, __nv_bfloat16*);
template __global__ void cast_back(int, const __nv_bfloat16*, __nv_bfloat16*);

/// @call pairs[count] -> y[count]
/// @let n = count
{TUNE}
__global__ void records(int n, const Pair* pairs, float* y) {{ {LOOP} y[i] = pairs[i].a + pairs[i].b; }}

/// @call x[n], shift -> total[] = 0
/// @let step = x.stride(0)
/// @threads n
/// @backward total_back
__global__ void total(int n, int step, const float* x, Shift shift, float* total) {{
  {LOOP} atomicAdd(total, x[i * step] * x[i * step] * (shift.by[0] + shift.more));
}}

/// @call dtotal[], x[n], shift -> dx[n]
/// @let step = x.stride(0)
{TUNE}
__global__ void total_back(int n, int step, const float* dtotal, const float* x, Shift shift, float* dx) {{
  {LOOP} dx[i] = 2 * *dtotal * x[i * step] * (shift.by[0] + shift.more);
}}

/// @call x[n, 4] -> y[n, 2]
{TUNE}
__global__ void vectors(int n, const float4* x, float2* y) {{ {LOOP} y[i] = {{x[i].x, x[i].w}}; }}

/// @call x[n], keep[n], seed -> y[n]
{TUNE}
__global__ void masked(int n, const double* x, const bool* keep, unsigned long long seed, double* y) {{
  {LOOP} y[i] = keep[i] ? x[i] : seed % 7;
}}
"""
PAIR = np.dtype([("a", "f4"), ("b", "i4")])
X = range(64)


def every_other(array):
    array.like = array.like[::2]
    return strided(array)


CALLS = {
    "an enumerator": lambda ops, on: (ops.moded, [on(X), ops.Mode.doubled], {}),
    "an absent array": lambda ops, on: (ops.optional, [on(X)], {}),
    "None": lambda ops, on: (ops.optional, [on(X), None, np.float32(2)], {}),
    "an optional array": lambda ops, on: (ops.optional, [on(X), on(X)], {}),
    "a size argument": lambda ops, on: (ops.count, [64], {"y": on(X)}),
    "dtype=": lambda ops, on: (ops.cast, [on([X, X], bfloat16)], {"dtype": "float32"}),
    "no axis": lambda ops, on: (ops.cast, [on(3, bfloat16)], {"dtype": bfloat16}),
    "a backward with dtype=": lambda ops, on: (
        ops.cast,
        [on([X, X], bfloat16)],
        {"dtype": "float32", "backward": True},
    ),
    "records": lambda ops, on: (ops.records, [on([(1, 2)] * 64, PAIR)], {}),
    "a backward with a view and a struct": lambda ops, on: (
        ops.total,
        [every_other(on(X)), ops.Shift(by=on([1, 2]), more=0.5)],
        {"backward": True},
    ),
    "vectors": lambda ops, on: (ops.vectors, [on(np.ones((64, 4)))], {}),
    "a mask and a seed": lambda ops, on: (
        ops.masked,
        [on(X, "f8"), on(np.arange(64) % 2, bool), 2**64 - 1],
        {},
    ),
}


@pytest.mark.parametrize("kind", CALLS)
def test_a_right_candidate_wins(host, resident, kind):
    function, args, kwargs = CALLS[kind](cudagen.compile(SOURCE), resident)
    report = cudagen.tune(function, *args, **kwargs)
    assert report.best == {"blocks": 8} and "alone" not in report.verdict, report


@pytest.mark.parametrize(
    "kind", ["an enumerator", "a backward with a view and a struct"]
)
def test_in_a_standalone_package(host, tree, resident, kind):
    tree.write({"ops.cu": SOURCE}).generate("--standalone")
    function, args, kwargs = CALLS[kind](tree.load().ops, resident)
    report = cudagen.tune(function, *args, **kwargs)
    assert report.best == {"blocks": 8} and "alone" not in report.verdict, report
