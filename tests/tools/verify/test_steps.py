"""`verify` on functions of steps, and on the claims of `@batch`."""

import numpy as np
import pytest

import cudagen

SOURCE = """
#define I (blockIdx.x * size_t(blockDim.x) + threadIdx.x)
/// @call x[n] -> y[n]
/// @threads n
template <class T> __global__ void twice(size_t n, const T* x, T* y) { if (I < n) y[I] = 2 * x[I]; }
template __global__ void twice(size_t, const float*, float*);
template __global__ void twice(size_t, const double*, double*);

/// @call x[n] -> y[n]
/// @threads n
__global__ void overruns(size_t n, const float* x, float* y) { if (I < n) y[I] = x[I + (n > 9)]; }

/// @call x[n] -> y[n]
/// @threads n
__global__ void skips(size_t n, const float* x, float* y) { if (I + 1 < n) y[I] = x[I]; }

/// @call y[n], x[n]
/// @threads n
__global__ void add_to(size_t n, const float* x, float* y) { if (I < n) y[I] += x[I]; }

/// @call x[n] -> y[n]
/// @threads n
/// @batch n
__global__ void shifted(size_t n, const float* x, float* y) { if (I < n) y[I] = x[I] - x[0]; }

/// @call x[*n] -> mean[] = 0
/// @threads n
/// @batch n
__global__ void mean(size_t n, const float* x, float* mean) { if (I < n) atomicAdd(mean, x[I] / n); }

/// @call x[n] -> y[n], other[n] = None
/// @threads n
__global__ void careless(size_t n, const float* x, float* y, float* other) {
  if (I < n) y[I] = other[I] = x[I];
}

/// @function fourfold
/// @call x[n] -> y[n]
/// @run t = twice(x)
/// @run y = twice(t)

/// @function overrunning
/// @call x[n] -> y[n]
/// @run t = twice(x)
/// @run y = overruns(t)

/// @function skipping
/// @call x[n] -> y[n]
/// @run t = skips(x)
/// @run y = twice(t)

/// @function wrong_slope
/// @call x[n] -> y[n]
/// @run y = fourfold(x)
/// @backward wrong_slope_back

/// @function wrong_slope_back
/// @call dy[n] -> dx[n]
/// @run dx = twice(dy)

/// @function not_in_place
/// @call x[n] -> y[n]
/// @inplace x -> y
/// @run y = twice(x)
/// @run add_to(y, x)
"""


@pytest.fixture
def ops(build):
    return build({"a.cu": SOURCE}, "--no-cubin", "--debug").load().a


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("overrunning", "bounds", "has a step, `y = overruns(t)` at a.cu:"),
        ("skipping", "unwritten", "has a step, `t = skips(x)` at a.cu:"),
        ("wrong_slope", "gradient", "wrong_slope_back gives dx"),
        ("not_in_place", "mismatch", "is @inplace, but"),
        ("shifted", "mismatch", "is @batch along axis 0 of x, but"),
        ("mean", "mismatch", "the sum of its halves is"),
        ("careless", "bounds", "which is null when other is None"),
    ],
)
def test_a_fault_is_found_with_its_line(ops, fault_of, name, kind, words):
    fault = fault_of(getattr(ops, name))
    assert fault.kind == kind and words in str(fault) and fault.line


def test_steps_are_tried_with_each_dtype(ops, fault_of):
    seen = set()

    def reference(x):
        seen.add(x.dtype.name)
        return 4 * x

    report = cudagen.verify(ops.fourfold, reference=reference)
    assert report.coverage == 1
    assert str(report).endswith("arrays past 2^31 elements (verify each step)")
    assert seen == {"float32", "float64"}
    x = np.ones(3, "float32")
    assert cudagen.verify(ops.fourfold, x, reference=reference).calls == 1
    assert fault_of(ops.fourfold, x, reference=lambda x: x).kind == "mismatch"


@pytest.mark.parametrize(
    "name", ["cube", "mixed", "twice_cubed", "axpy_back", "spread_k", "sum"]
)
def test_right_functions_pass(build, name):
    extras = build("steps", "--no-cubin").load().extras
    assert cudagen.verify(getattr(extras, name)).calls > 5


def test_sizes_past_a_tile_come_before_the_budget_ends(ops, monkeypatch):
    monkeypatch.setattr("cudagen.tools.verify.search._BUDGET", 1)
    lengths = set()
    cudagen.verify(ops.fourfold, inputs=lambda rng, n: lengths.add(n) or {})
    assert max(lengths) > 128
