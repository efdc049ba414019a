"""Each faster candidate is wrong on some call that the user did not make."""

import json

import numpy as np
import pytest

import cudagen

LOOP = "for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)"
TUNE = """/// @tune fast in (0, 1)
/// @grid 2 - fast
/// @block 256"""
SOURCE = f"""
/// @call x[n], bias[n] = None -> y[n]
{TUNE}
__global__ void tiles(int n, int fast, const float* x, const float* bias, float* y) {{
  {LOOP} y[i] = x[i] + (bias && !(fast && n >= 2048) ? bias[i] : 0);
}}

/// @call x[n] -> y[n]
{TUNE}
__global__ void wide_tiles(int n, int fast, const float* x, float* y) {{
  {LOOP} y[i] = fast && n >= 2048 ? x[i] + 0 * __ldg((const float4*)x).w : x[i];
}}

/// @call x[n] -> y[n]
/// @inplace x -> y
{TUNE}
__global__ void twice(int n, int fast, const volatile float* x, volatile float* y) {{
  {LOOP} {{
    if (fast) y[i] = 0;
    y[i] = 2 * x[i];
  }}
}}

/// @call x[n] -> y[n]
{TUNE}
__global__ void narrows(int n, int fast, const int* x, int* y) {{ {LOOP} y[i] = fast ? x[i] & 1 : x[i]; }}

__constant__ float taps[2];

/// @call x[n] -> y[n]
{TUNE}
__global__ void filter(int n, int fast, const float* x, float* y) {{
  {LOOP} y[i] = x[i] * (taps[0] + (fast ? 0 : taps[1]));
}}

/// @call x[n] -> y[n]
/// @tune fast in (0, 1)
/// @grid 2 - fast
/// @block 8, 1, min(n, 64 + 64 * fast)
__global__ void deep(int n, const float* x, float* y) {{ if (!threadIdx.z) {LOOP} y[i] = x[i]; }}

/// @call table[size], ids[n], negates -> y[n]
{TUNE}
__global__ void gather(int n, int fast, bool negates, const float* table, const int* ids, float* y) {{
  {LOOP} y[i] = negates && !fast ? -table[ids[i]] : table[ids[i]];
}}

/// @call x, y, n
{TUNE}
__global__ void shapeless(int n, int fast, const float* x, float* y) {{
  if (fast) n -= n % 4;
  {LOOP} y[i] = x[i];
}}

/// @call x[n] -> y[n]
{TUNE}
__global__ void copies(int n, int fast, const float* x, float* y) {{ n += fast; {LOOP} y[i] = x[i]; }}

struct Shift {{ const float* by; }};

/// @call x[n], shift -> y[n]
{TUNE}
__global__ void shifts(int n, int fast, const float* x, Shift shift, float* y) {{
  {LOOP} y[i] = x[i] + (fast && n % 4 ? 0 : shift.by[i]);
}}

struct Job {{ int n; const float* x; float* y; }};

/// @call job
{TUNE}
__global__ void whole(Job job, int fast) {{
  int n = fast ? job.n - job.n % 4 : job.n;
  {LOOP} job.y[i] = job.x[i];
}}

/// @call x[n] -> y[n]
/// @require n > 0
{TUNE}
__global__ void above_least(int n, int fast, const float* x, float* y) {{
  {LOOP} y[i] = x[i] - (fast ? x[0] : min(x[0], x[n - 1]));  // x is sorted.
}}
"""


@pytest.fixture
def ops(host):
    return cudagen.compile(SOURCE)


def problem_of(report):
    assert report.best == {"fast": 0}
    return report.candidates[-1].problem


def test_an_optional_array_that_only_large_calls_forget(ops, resident):
    problem = problem_of(cudagen.tune(ops.tiles, resident(range(2048))))
    assert problem.endswith("`@require bias is None or fast != 1`")


def test_an_alignment_that_only_large_calls_need(ops, resident):
    problem = problem_of(cudagen.tune(ops.wide_tiles, resident(range(2048))))
    assert problem.endswith("`@require aligned(x, 16) or fast != 1`")


def test_a_candidate_that_breaks_the_promise_of_inplace(ops, resident):
    assert problem_of(cudagen.tune(ops.twice, resident(range(64)))).endswith("y is x")


def test_integers_that_hide_a_fault_and_are_not_all_equal(ops, resident):
    problem = problem_of(cudagen.tune(ops.narrows, resident([0] * 63 + [1], "int32")))
    assert problem.endswith("give it an @assume, or pass inputs=")


def test_an_overrun_that_copies_one_fence_to_another(ops, resident):
    problem = problem_of(cudagen.tune(ops.copies, resident(range(64))))
    assert problem == "is wrong: it writes outside y"


def test_other_sizes_of_a_kernel_whose_struct_holds_an_array(ops, resident):
    x = resident(range(64))
    problem = problem_of(cudagen.tune(ops.shifts, x, ops.Shift(by=x)))
    assert problem.endswith("`@require n % 4 == 0 or fast != 1`")


def test_a_variable_that_is_still_zero(ops, resident):
    assert "generated inputs" in problem_of(
        cudagen.tune(ops.filter, resident(range(64)))
    )
    assert ops.taps.get() == [0, 0]


def test_a_launch_that_a_real_call_would_be_refused(ops, resident):
    problem = problem_of(cudagen.tune(ops.deep, resident(range(32))))
    assert problem.startswith("does not launch: block is (8, 1, ")


def test_flags_are_varied_even_where_indices_cannot_be_made_up(ops, resident):
    table, ids = resident(range(8)), resident(np.arange(64) % 8, "int32")
    assert "negates=True" in problem_of(cudagen.tune(ops.gather, table, ids, False))


def test_an_exact_record_keeps_to_the_lengths_of_arrays_with_no_shape(ops, resident):
    x, y = resident(range(8192)), resident([0] * 8192)
    report = cudagen.tune(ops.shapeless, x, y, 8192)
    assert report.verdict.endswith("alone, as the contract gives x no shape.")
    assert json.loads(report.path.read_text())[0]["sizes"] == {"n": 8192}
    used = [ops.shapeless.explain(x, y, n).values["fast"] for n in (8192, 8191)]
    assert used == [1, 0]


def test_a_winner_that_no_size_can_limit_is_not_recorded(ops, resident):
    job = ops.Job(n=64, x=resident(range(64)), y=resident([0] * 64))
    with pytest.raises(ValueError, match=r"no value of job\.n could be generated"):
        cudagen.tune(ops.whole, job)
    assert ops.whole.explain(job).values["fast"] == 0


def test_inputs_saves_a_candidate_that_needs_sorted_values(ops, resident):
    x = resident(range(64))
    assert problem_of(cudagen.tune(ops.above_least, x)).startswith("is wrong")
    report = cudagen.tune(
        ops.above_least, x, inputs=lambda rng, n: {"x": np.sort(rng.random(n))}
    )
    assert report.best == {"fast": 1} and "alone" not in report.verdict
    with pytest.raises(TypeError, match="inputs= must return a dict"):
        cudagen.tune(ops.above_least, x, inputs=lambda rng, n: [])
    with pytest.raises(TypeError, match="inputs takes a function"):
        cudagen.tune(ops.above_least, x, inputs={"x": x})
