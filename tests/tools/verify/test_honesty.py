"""A pass says what it left out, and advice fits the fault."""

import os
import subprocess
import sys
import traceback

import numpy as np
import pytest

import cudagen
from cudagen.tools.verify import running

SOURCE = """
#define I (size_t(blockIdx.x) * blockDim.x + threadIdx.x)
/// @call x[n], bias[n] = None -> y[n], twice[n]
/// @threads n
__global__ void add(size_t n, const float* x, const float* bias, float* y, float* twice) {
  if (I < n) y[I] = x[I] + (bias ? bias[I] : 0), twice[I] = 2 * x[I];
}
/// @call x[n] -> y[n]
/// @threads n
__global__ void endless(size_t n, const float* x, float* y) {
  if (I >= n) return;
  float v = x[I];
  while (fabsf(v * v - x[I]) > 1e-4f) v = .5f * (v + x[I] / v);
  y[I] = v;
}
/// @call x[n] -> last[] = 0
/// @require n < 1000
/// @grid n
/// @block 1
__global__ void blocks(const float* x, float* last) { *last = x[blockIdx.x]; }  // 最后
/// @call x[n] -> y[n]
/// @threads n
__global__ void off(size_t n, const float* x, int* y) { if (I < n) y[I] = floorf(x[I]) + 100; }
/// @call x[n] -> y[n]
/// @threads n
__global__ void wide(size_t n, const float* x, float* y) {
  if (I < n) y[I] = n >= 2048 && I == 0 ? __ldg((const float4*)x).x + 0 * __ldg((const float4*)x).w : x[I];
}
/// @call x[n], masks[count, n] -> y[n]
/// @threads n
__global__ void masked(size_t n, const float* x, const bool* masks, float* y) {
  if (I < n) y[I] = n >= 64 && I == 0 ? __ldg((const float4*)x).x + 0 * __ldg((const float4*)x).w : x[I];
}
/// @call x[n] -> y[n]
/// @threads n
/// @backward picky
__global__ void same(size_t n, const float* x, float* y) { if (I < n) y[I] = x[I]; }
/// @call dy[n] -> dx[n]
/// @require n == 123456
/// @threads n
__global__ void picky(size_t n, const float* dy, float* dx) { if (I < n) dx[I] = dy[I]; }
"""


@pytest.fixture
def ops(here):
    return cudagen.compile(SOURCE, arch="80", debug=True)


def test_a_tiny_call_that_does_not_end_is_no_pass(ops, monkeypatch):
    monkeypatch.setattr(running, "_MOST_STEPS", 20_000)
    with pytest.raises(
        ValueError, match=r"still running .* when n=\d+\. Look for a loop"
    ):
        cudagen.verify(ops.endless)


def test_what_the_reference_lacks_is_listed(ops):
    assert sorted(cudagen.verify(ops.add, reference=lambda x, b=None: x).unchecked) == [
        "the results of calls with bias, which the reference does not take",
        "twice, which the reference does not return",
    ]


def test_an_error_in_inputs_is_not_swallowed(ops):
    few = cudagen.verify(
        ops.add, inputs=lambda rng, n: {"x": np.ones(n) * (1 / (n - 2))}
    )
    assert "ZeroDivisionError" in few.summary and "n=2" in few.summary
    with pytest.raises(ValueError, match=r"inputs raised .*reshape.* most other sizes"):
        cudagen.verify(ops.add, inputs=lambda rng, n: {"x": np.ones(n).reshape(1)})
    with pytest.raises(TypeError, match="`lambda rng, n: "):
        cudagen.verify(ops.add, inputs=lambda n: {})


def test_a_race_between_blocks_is_not_told_to_use_a_barrier(ops, fault_of):
    fault = fault_of(ops.blocks)
    assert "A barrier does not order two blocks" in str(fault)
    files = [each.filename for each in traceback.extract_tb(fault.__traceback__)]
    assert not any(name.endswith("verifying.py") for name in files)


def test_the_command_prints_any_source_and_notices_a_mistyped_name(tree):
    tree.write({"ops.cu": SOURCE}).generate("--debug")
    words = "verify", str(tree.output), "-k", "blocks", "--skip", "endles"
    result = subprocess.run(
        [sys.executable, "-m", "cudagen", *words],
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and "\\u6700" in result.stdout, result.stderr
    assert "endles matches no function" in result.stderr


def test_rounding_does_not_excuse_any_error_in_an_integer(ops, fault_of):
    assert fault_of(ops.off, reference=lambda x: x * 1000.0).kind == "mismatch"


def test_alignment_is_tried_on_a_path_for_long_arrays(ops, fault_of):
    assert fault_of(ops.wide).kind == "alignment"


def test_alignment_is_tried_on_long_rows_whichever_size_is_named_last(ops, fault_of):
    assert fault_of(ops.masked).kind == "alignment"


def test_a_backward_that_takes_no_call_is_no_pass(ops):
    (reason,) = cudagen.verify(ops.same).unverified
    assert "its @backward refuses every call" in reason
