import pytest
from support.trees import kernel

from cudagen.generator.cuda.instances import batches

KERNELS = """
__constant__ float table[4] = {1, 2, 3, 4};
__shared__ float common[8];
static __global__ void shared(float* y) { common[threadIdx.x] = *y; __syncthreads(); *y = common[1]; }
__global__ void divides(double* y) { y[0] = y[1] / y[2]; }
__global__ void prints(float* y) { printf("%f", table[int(*y)]); }
__global__ void __launch_bounds__(1024, 2) spills(volatile float* y) {
  float a[64];
  _Pragma("unroll") for (int i = 0; i < 64; i++) a[i] = y[i];
  _Pragma("unroll") for (int i = 0; i < 64; i++) y[i] = a[63 - i];
}
""" + kernel("plain")


def both_ways(tree, monkeypatch, source, *flags):
    """The log of a build in batches, which must end as one without them does."""
    whole = tree.write({"a.cu": source}).run("-q", *flags), tree.snapshot()
    monkeypatch.setattr(batches, "MOST_IN_ONE_REPORT", 2)
    monkeypatch.setattr(batches, "_BATCH", 2)
    result = tree.run("-q", "--force", "--log", "log", *flags)
    assert (result, tree.snapshot()) == whole
    return (tree.root / "log").read_text()


def test_batches_give_the_same_module(tree, monkeypatch, toolkit):
    targets = f"80,{min(max(toolkit.capabilities), 100)}"
    log = both_ways(tree, monkeypatch, KERNELS, "--arch", targets)
    assert (log.count("-v 2.ptx"), log.count("-v unit.ptx")) == (2, 0)
    assert '"spills": ' in (tree.output / "a.py").read_text()


@pytest.mark.parametrize(
    "more",
    [
        "__noinline__ __device__ float f(float* y) { return *y; }\n"
        + kernel("calls", "*y = f(y);"),
        kernel("wrong", 'asm("nonsense;");'),
        "__global__ void __launch_bounds__(1024, 9) warns() {}",
    ],
    ids=["a function", "an error", "a warning"],
)
def test_all_else_is_left_to_one_report(tree, monkeypatch, more):
    assert "-v unit.ptx" in both_ways(tree, monkeypatch, KERNELS + more)
