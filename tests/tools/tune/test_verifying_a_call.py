"""`cudagen.verify` of one call whose arrays are on a GPU, which tuning's fake can be."""

import numpy as np
import pytest

import cudagen

SOURCE = """
__device__ float gain = 1;
enum class Mode { plain, doubled };

/// @call mode -> y[1]
/// @threads 1
__global__ void moded(Mode mode, float* y) { *y = mode == Mode::doubled ? 2 : 1; }

/// @call x[n], way -> y[n]
/// @scratch spare[n]
/// @threads n
__global__ void k(int n, int way, const float* x, float* y, float* spare) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  if (way != 1) spare[i] = x[i + (way == 2)];
  if (way != 3 || i != 5) y[i] = gain * spare[i] + (way == 4 && i == 7);
  if (way == 5) y[n] = 0;
  if (way == 6) ((float*)x)[0] = 9;
  if (way == 7) __trap();
  if (way == 8) spare[-1] = 0;
  if (way == 9) y[n] = x[n];
}
"""


@pytest.fixture
def ops(host):
    ops = cudagen.compile(SOURCE)
    ops.gain.set(2)
    return ops


def test_a_right_call_passes_and_says_what_was_not_checked(ops, host, resident):
    x = resident(range(40))
    report = cudagen.verify(ops.k, x, 0, reference=lambda x, way: 2 * x)
    assert (report.calls, report.coverage) == (1, None)
    assert "not checked: races, gradients" in report.summary
    assert not host.launches and np.array_equal(x.like, range(40))


def test_a_call_may_have_an_enumerator(ops, resident):
    mode, y = ops.Mode.doubled, resident([0])
    assert cudagen.verify(ops.moded, mode, y=y, reference=lambda mode: [2.0]).calls == 1


@pytest.mark.parametrize(
    ("way", "kind", "words"),
    [
        (1, "uninitialised", "computes y[0] from memory that nothing wrote"),
        (2, "bounds", "reads outside an array"),
        (3, "unwritten", "leaves y[5] unwritten, when n=40"),
        (4, "mismatch", "y[7] is 15, but should be 14"),
        (5, "bounds", "writes outside y"),
        (6, "const", "writes x, which is const"),
        (7, "trap", "faults with CUDA_ERROR_LAUNCH_FAILED"),
        (8, "bounds", "writes outside spare"),
        (9, "bounds", "writes outside y"),
    ],
)
def test_a_fault_is_found(ops, resident, way, kind, words):
    with pytest.raises(cudagen.KernelFault) as caught:
        cudagen.verify(ops.k, resident(range(40)), way, reference=lambda x, way: 2 * x)
    assert (caught.value.kind, caught.value.sizes) == (kind, {"n": 40})
    assert words in str(caught.value)
