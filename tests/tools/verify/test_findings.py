"""Each fault is found with no help, its message ends the search, and mending cures it."""

import json
import textwrap

import ml_dtypes
import numpy as np
import pytest
from support.trees import CASES

import cudagen

# For each function: its kind, its smallest sizes, and a part of the line to blame.
FAULTS = {
    "past_the_end": ("bounds", {"n": 1}, "i <= n"),
    "absent_bias": ("bounds", {"n": 1}, "bias[i]"),
    "last_id": ("bounds", {"n": 1, "vocab": 1}, "table[ids[i]]"),
    "narrow_index": ("bounds", {"rows": 2**25 + 1, "cols": 64}, "-x[start + c]"),
    "wide_load": ("alignment", {"n": 4}, "(const float4*)"),
    "spoils_its_input": ("const", {"n": 1}, "x[i] = 0"),
    "ragged_tail": ("unwritten", {"n": 1}, "ragged_tail"),
    "adds_to_nothing": ("uninitialised", {"rows": 1, "cols": 1}, ": sums[r]"),
    "stale_tile": ("uninitialised", {"rows": 1, "cols": 1}, "fmaxf"),
    "no_barrier": ("race", {"rows": 1}, "tile["),
    "tile_reused": ("race", {"rows": 1}, "tile["),
    "lost_update": ("race", {"n": 2}, "*total +="),
    "waits_for_ever": ("hang", {"n": 1}, "while"),
    "half_a_gradient": ("gradient", {"n": 1}, "dx[i] ="),
    "twins_differ": ("mismatch", {"n": 2}, "y[i + k] ="),
}
# For each function: its kind, and how its message starts.
HIDDEN = {
    "by_fields": ("bounds", " reads x[1], but x has shape (1,)\n"),
    "whole_struct": ("unwritten", " leaves y[40] unwritten, when x has shape (41,)\n"),
    "records": ("race", " writes particles[0], which another thread writes"),
    "spans": ("bounds", " reads x[1], but x has shape (1,)\n"),
    "strided_view": ("bounds", " reads between the elements of m"),
    "pitched": ("bounds", " writes y[4, 0], but y has shape (2, 1), when x has shape"),
    "written_input": ("race", " writes x[1], which another thread reads"),
    "stale_scratch": ("uninitialised", " reads copy[0], which nothing wrote, and y[0]"),
    "stale_local": ("uninitialised", " reads byte 28 of its local memory"),
    "convert": ("unwritten", "<double> leaves y[0] unwritten"),
    "untyped": ("bounds", " reads x[1], but x has shape (1,), when x is float16\n"),
    "by_mode": ("bounds", " reads x[-1], but x has shape (1,), when mode is 2\n"),
    "whole_tiles": ("unwritten", " leaves y[8191] unwritten"),
    "packed": ("bounds", " reads qkv[1, 0], but qkv has shape (1, 3)"),
    "square": ("bounds", " reads x[-"),
    "narrow_row": ("bounds", " reads x[-2147483648, 0]"),
    "wrapping_read": ("bounds", " reads x[0, 0] from its first and last blocks"),
    "wrapping_in_place": ("bounds", " writes x[0] from its first and last blocks"),
    "stale_cell": ("uninitialised", " reads byte 0 of the shared cell, which nothing"),
    "narrow_product": ("bounds", " writes c[-"),
    "no_input": ("unwritten", " leaves y[32] unwritten, when n is 33"),
    "both_round": ("bounds", " reads x["),
    "rare_size": ("bounds", " reads x[777], but x has shape (777,)\n"),
    "wrapping_index": ("bounds", " writes y[0] from its first and last blocks"),
    "asserts": ("trap", " fails assert(n != 33)"),
    "lookup": ("bounds", " reads table["),
    "less_one": ("bounds", " reads x[1], but x has shape (1,), when k is 1\n"),
    "not_in_place": ("mismatch", " is @inplace, but if y is x, it gives y[0] = 2.0"),
    "scaled": ("gradient", "<__nv_bfloat16> has a wrong gradient: scaled_back<"),
}
SOUND = "any_negative last_block_sums locked_sum next_or_zero flip_rows flip_doubled"


def repeated(fault, **names):
    """Run the lines of Python at the end of a message, and return their fault."""
    code = textwrap.dedent(str(fault).partition("To repeat it:\n")[2])
    with pytest.raises(cudagen.KernelFault) as caught:
        exec(code, {"np": np, "ml_dtypes": ml_dtypes, "cudagen": cudagen, **names})
    return caught.value


def first_line(fault):
    return str(fault).partition("\n")[0]


@pytest.mark.parametrize("name", FAULTS)
def test_a_typical_fault_is_found_at_its_smallest(built, fault_of, name):
    tree, (kind, sizes, blamed) = built("faults"), FAULTS[name]
    faults = tree.load().faults
    fault = fault_of(getattr(faults, name))
    assert (fault.kind, fault.sizes) == (kind, sizes)
    line = (tree.kernels / "faults.cu").read_text().splitlines()[fault.line - 1]
    assert fault.file.endswith("faults.cu")
    assert blamed in line and line.strip() in str(fault)
    assert first_line(repeated(fault, faults=faults)) == first_line(fault)


@pytest.mark.parametrize("name", [*FAULTS, "half_a_gradient_back"])
def test_a_mended_kernel_passes(built, name):
    report = cudagen.verify(getattr(built("faults", True).load().faults, name))
    assert report.calls > 8 and report.coverage > 0.9 and not report.unverified


@pytest.mark.parametrize("name", [*SOUND.split(), "clipped_log", "clipped_log_back"])
def test_a_sound_kernel_is_not_blamed(built, name):
    report = cudagen.verify(getattr(built("sound").load().sound, name))
    assert report.calls > 5 and report.coverage > 0.7 and not report.unverified


@pytest.mark.parametrize("name", HIDDEN)
def test_a_hidden_fault_is_found_and_repeats(hidden, fault_of, name):
    fault, (kind, start) = fault_of(getattr(hidden, name)), HIDDEN[name]
    assert fault.kind == kind and str(fault).startswith(f"hidden.{name}{start}")
    assert first_line(repeated(fault, hidden=hidden)) == first_line(fault)


@pytest.mark.parametrize("name", HIDDEN)
def test_it_is_gone_when_mended(built, name):
    report = cudagen.verify(getattr(built("verified", True).load().hidden, name))
    assert report.calls > 2 and not (report.unverified or report.unchecked)


def test_a_race_shows_both_lines(built, fault_of):
    message = str(fault_of(built("faults").load().faults.no_barrier))
    assert "tile[threadIdx.x] = x" in message and "= tile[63 - threadIdx.x]" in message


@pytest.mark.parametrize(
    ("name", "cure"),
    [
        (
            "lookup",
            "The fault vanishes when ids is 0, so an @assume on it may be missing",
        ),
        (
            "less_one",
            "The fault vanishes when k is 0, so an @assume on it may be missing",
        ),
        (
            "wrapping_index",
            "Use a 64-bit index, or rule out such sizes with a @require",
        ),
        ("strided_view", "Check how it uses the strides of m"),
        ("whole_tiles", "fill the output, as in `-> y[n] = 0`"),
    ],
)
def test_a_message_names_the_cure(hidden, fault_of, name, cure):
    assert cure in str(fault_of(getattr(hidden, name)))


@pytest.mark.parametrize(
    ("name", "unchecked"),
    [
        ("compact", "as atomics decide the order of results"),
        ("rounded", "small changes have no effect"),
        ("coarse", "as no member computes in float32"),
        ("stateful", "arrays past 2^31 elements"),
        ("one_block", "calls that cannot be launched (block has 1032 threads"),
        ("argmax", ""),
        ("from_both_ends", ""),
        ("wraps_harmlessly", ""),
        ("wavy", ""),
        ("rippled", ""),
    ],
)
def test_a_check_that_cannot_tell_raises_no_alarm(plain, name, unchecked):
    assert unchecked in cudagen.verify(getattr(plain, name)).summary


def test_each_target_is_searched(build, fault_of):
    source = """
    /// @call x[n] -> y[n]
    /// @require n <= 32
    /// @grid 1
    /// @block 32
    __global__ void copy(int n, const float* x, float* y) {
    #if __CUDA_ARCH__ >= 900
      n++;
    #endif
      if (threadIdx.x < n) y[threadIdx.x] = x[threadIdx.x];
    }"""
    ops = build({"ops.cu": source}, "--no-cubin", arch="80,90").load().ops
    fault = fault_of(ops.copy)  # With no --debug, it compiles again for the line.
    assert str(fault).startswith("ops.copy for target 90 reads x[1]")
    assert fault.line == 10


def test_a_contract_may_rule_out_a_target(build):
    source = """
    #define IS_NEW (__CUDA_ARCH__ >= 900)
    /// @call -> y[1]
    /// @require IS_NEW
    /// @grid 1
    /// @block 1
    __global__ void one(float* y) { *y = 1; }"""
    ops = build({"ops.cu": source}, "--no-cubin", arch="80,90").load().ops
    report = cudagen.verify(ops.one)
    assert report.calls and not report.unverified
    assert "no call was found in target 80" in report.summary


@pytest.mark.parametrize(
    ("step", "kind", "problem"),
    [(2, "unwritten", "leaves y[0] unwritten"), (4, "mismatch", "the untuned kernel")],
)
def test_each_tuned_winner_is_searched(build, fault_of, step, kind, problem):
    source = """
    /// @call x[n] -> y[n]
    /// @tune STEP in (1, 2, 4)
    /// @let step = STEP
    /// @threads n if STEP != 2 else n / 2 * 2
    __global__ void copy(size_t n, int step, const float* x, float* y) {
      size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
      if (i < n) y[i] = x[i] + (step == 4);
    }"""
    record = {"kernel": "copy", "gpu": "NVIDIA H200", "dtypes": {"x": "float32"}}
    record |= {"sizes": {"n": 1024}, "best": {"STEP": step}}
    files = {"ops.cu": source, "ops.tuned.json": json.dumps([record])}
    fault = fault_of(build(files, "--no-cubin", "--debug").load().ops.copy)
    assert str(fault).startswith(f"ops.copy, as tuned with STEP = {step},")
    assert fault.kind == kind and problem in str(fault)


def test_a_tensor_accessor_gets_odd_strides(tree, fault_of, monkeypatch):
    source = """
    #include <ATen/core/TensorAccessor.h>
    /// @call m[rows, cols] -> last[rows]
    /// @require cols > 0
    /// @threads rows
    template <bool IS_RIGHT>
    __global__ void last_of(at::PackedTensorAccessor32<const float, 2> m, float* last) {
      size_t row = blockIdx.x * blockDim.x + threadIdx.x;
      int end = m.size(1) - 1;
      if (row < m.size(0)) last[row] = IS_RIGHT ? m[row][end] : (&m[row][0])[end];
    }
    template __global__ void last_of<true>(at::PackedTensorAccessor32<const float, 2>, float*);
    template __global__ void last_of<false>(at::PackedTensorAccessor32<const float, 2>, float*);
    """
    monkeypatch.syspath_prepend(CASES / "torch")
    tree.write({"ops.cu": source}).generate("--no-cubin", "--debug", "-I", "{torch}")
    family = tree.load().ops.last_of
    assert cudagen.verify(family.of(True), lambda m: m[:, -1]).coverage == 1
    assert "between the elements of m" in str(fault_of(family.of(False)))
