"""Tuning never makes a right function wrong. A launch takes 1 ms for each block."""

import json

import numpy as np
import pytest

import cudagen
from cudagen.runtime.arrays.views import strided

LOOP = "for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)"
SOURCE = f"""
/// @call x[rows, cols] -> y[rows]
/// @tune step in (1, 16)
/// @grid cdiv(rows, step)
/// @block 16
template <class T> __global__ void skips(int rows, int cols, int step, const T* x, T* y) {{
  for (int row = blockIdx.x * 16 + threadIdx.x; row < rows; row += gridDim.x * 16) {{
    T sum = 0;
    for (int col = 0; col < cols; col += step) sum += x[row * cols + col];
    y[row] = sum;
  }}
}}
template __global__ void skips(int, int, int, const float*, float*);
template __global__ void skips(int, int, int, const int*, int*);

/// @call x[n] -> y[n]
/// @tune items in (1, 2, 4)
/// @grid cdiv(n, 32 * items)
/// @block 32
__global__ void ragged(int n, int items, const float* x, float* y) {{
  if (items == 4) n -= n % 4;
  {LOOP} y[i] = 2 * x[i];
}}

/// @call x[n] -> y[n]
/// @tune items in (1, 4)
/// @require n % items == 0
/// @grid cdiv(n, 32 * items)
/// @block 32
__global__ void honest(int n, int items, const float* x, float* y) {{
  n -= n % items;
  {LOOP} y[i] = 2 * x[i];
}}

/// @call x[n] -> y[n]
/// @tune blocks in (8, 4)
/// @grid blocks
/// @block 32
__global__ void capped(int n, int blocks, const float* x, float* y) {{
  if (blocks == 4) n = min(n, 1024);
  {LOOP} y[i] = 2 * x[i];
}}

/// @call x[n] -> y[n]
/// @tune wide in (0, 1)
/// @require n % 4 == 0
/// @grid 2 - wide
/// @block 32
__global__ void vectors(int n, int wide, const float* x, float* y) {{
  {LOOP} y[i] = wide ? ((const volatile float*)x)[i] + 0 * __ldg((const float4*)x).w : x[i];
}}

/// @call table[size], ids[n] -> y[n]
/// @tune BLOCK in (4, 64)
/// @grid cdiv(n, BLOCK)
/// @block BLOCK
__global__ void gather(int n, const float* table, const int* ids, float* y) {{
  {LOOP} y[i] = table[ids[i]];
}}

__device__ int launches;
__device__ float total[2];

/// @call x[n]
/// @tune way in (0, 1, 2)
/// @grid 3 - way
/// @block 32
__global__ void tally(int n, int way, const float* x) {{
  {LOOP} atomicAdd(&total[way == 2], x[i]);
}}

/// @call x[n] -> y[n]
/// @tune BLOCK in (4, 64)
/// @grid cdiv(n, BLOCK)
/// @block BLOCK
__global__ void half(int n, const float* x, float* y) {{ {LOOP} if (i % 2) y[i] = x[i]; }}

/// @call x[n] -> y[n]
/// @tune BLOCK in (4, 64)
/// @grid cdiv(n, BLOCK)
/// @block BLOCK
__global__ void overruns(int n, const float* x, float* y) {{ {LOOP} y[i] = y[i + 1] = 1; }}

/// @call x[n]
/// @let step = x.stride(0)
/// @tune BLOCK in (4, 64)
/// @grid cdiv(n, BLOCK)
/// @block BLOCK
__global__ void negate(int n, int step, float* x) {{ {LOOP} x[i * step] *= -1; }}

/// @call x[n], gain -> y[n]
/// @scratch slope[n]
/// @threads n
/// @backward cube_back
__global__ void cube(int n, const float* x, float gain, float* y, float* slope) {{
  {LOOP} y[i] = gain * x[i] * (slope[i] = x[i] * x[i]);
}}

/// @call dy[n], slope[n], gain -> dx[n]
/// @tune way in (0, 1, 2)
/// @grid 3 - way
/// @block 32
__global__ void cube_back(int n, int way, const float* dy, const float* slope, float gain, float* dx) {{
  {LOOP} dx[i] = 3 * gain * slope[i] * (way == 2 ? 1 : dy[i]);
}}
"""


@pytest.fixture
def ops(host):
    return cudagen.compile(SOURCE)


def problems(report):
    return {
        next(iter(each.values.values())): each.problem for each in report.candidates
    }


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_zeros_do_not_hide_a_candidate_that_skips_terms(ops, resident, dtype):
    report = cudagen.tune(ops.skips, resident(np.zeros((32, 64)), dtype))
    assert report.best == {"step": 1}
    assert problems(report)[16].startswith("is wrong: y differs in")
    assert problems(report)[16].endswith("on generated inputs of the same sizes")


def test_a_leader_that_drops_a_ragged_tail_gives_way_to_the_next(ops, resident):
    report = cudagen.tune(ops.ragged, resident(range(1024)))
    assert report.best == {"items": 2} and "alone" not in report.verdict
    assert problems(report)[4] == (
        "is wrong: it leaves y[1020] unwritten, when n=1023."
        " It needs `@require n % items == 0`"
    )


def test_a_winner_that_states_its_need_wins_and_runs_only_where_that_holds(
    ops, resident
):
    assert cudagen.tune(ops.honest, resident(range(1024))).best == {"items": 4}
    used = [
        ops.honest.explain(resident(range(n))).values["items"] for n in (1003, 2000)
    ]
    assert used == [1, 4]


def test_a_leader_that_fails_only_when_larger_is_dropped(ops, resident):
    report = cudagen.tune(ops.capped, resident(range(512)))
    assert problems(report)[4].endswith("It needs `@require n <= 1024 or blocks != 4`")


def test_a_leader_that_needs_alignment_is_dropped(ops, resident):
    report = cudagen.tune(ops.vectors, resident(range(64)))
    assert report.best == {"wide": 0}
    assert problems(report)[1].endswith("`@require aligned(x, 16) or wide != 1`")


def test_with_no_other_inputs_a_record_holds_for_its_own_sizes(ops, resident):
    def call(n):
        return resident(range(8)), resident(np.arange(n) % 8, "int32")

    report = cudagen.tune(ops.gather, *call(128))
    assert report.best == {"BLOCK": 64} and "at these sizes alone" in report.verdict
    record, end = json.loads(report.path.read_text())
    assert record["exact"] is True and end == {"format": 2}
    for n, block in [(128, 64), (129, 4), (128, 64), (127, 4)] * 2:
        assert ops.gather.explain(*call(n)).block[0] == block


def test_a_repeated_call_keeps_to_an_exact_record(ops, host, resident):
    table, ids = resident(range(8)), resident(np.arange(128) % 8, "int32")
    cudagen.tune(ops.gather, table, ids)
    for n in [128] * 4 + [129, 128]:
        ops.gather(table, resident([1] * n, "int32"), y=resident([0] * n))
    assert [each.block[0] for each in host.launches[-6:]] == [64] * 4 + [4, 64]


def test_variables_are_compared(ops, resident):
    report = cudagen.tune(ops.tally, resident(range(64)))
    assert report.best == {"way": 1}
    assert problems(report)[2] == (
        "is wrong: the variable total[0] is 0, but should be 2016"
    )


def test_a_packages_variables_outlive_tuning(host, tree, resident):
    tree.write({"ops.cu": SOURCE}).generate()
    ops, x = tree.load().ops, resident(range(64))
    ops.launches.set(7)
    ops.tally(x)
    cudagen.tune(ops.honest, x)
    assert (ops.launches.get(), ops.total.get()) == (7, [2016, 0])


@pytest.mark.parametrize(
    ("name", "problem"),
    [("half", "leaves part of y unwritten"), ("overruns", "writes outside y")],
)
def test_a_faulty_default_is_refused_with_no_word_of_tolerances(
    ops, resident, name, problem
):
    with pytest.raises(ValueError, match=problem) as caught:
        cudagen.tune(getattr(ops, name), resident(range(64)))
    assert "rtol" not in str(caught.value)


def test_a_strided_result_takes_a_reference(ops, resident):
    x = resident(range(128))
    x.like = x.like[::2]
    assert cudagen.tune(ops.negate, strided(x), reference=-x.like).best == {"BLOCK": 64}
    with pytest.raises(ValueError, match="number 1 is -2, but should be 4"):
        cudagen.tune(ops.negate, strided(x), reference=2 * x.like)


def test_a_backward_kernel_is_tuned_from_its_forwards_arguments(ops, resident):
    x = resident(range(96))
    report = cudagen.tune(ops.cube, x, 0.5, backward=True)
    assert "cube_back" in report.title and report.best == {"way": 1}
    assert problems(report)[2].startswith("is wrong: dx differs")
    assert ops.cube_back.explain(x, x, 0.5).values["way"] == 1
    with pytest.raises(TypeError, match="no backward kernel to tune"):
        cudagen.tune(ops.honest, x, backward=True)
    with pytest.raises(TypeError, match="takes no reference="):
        cudagen.tune(ops.cube, x, 0.5, backward=True, reference=x)
    with pytest.raises(TypeError, match="takes no inputs="):
        cudagen.tune(ops.cube, x, 0.5, backward=True, inputs=lambda rng: {})
