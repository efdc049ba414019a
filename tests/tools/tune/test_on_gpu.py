import pytest

import cudagen

pytestmark = pytest.mark.gpu

SOURCE = """
#include <cuda_bf16.h>
/// @call x[n] -> y[n]
/// @tune WAY in (0, 1, 2, 3, 4, 5)
/// @grid 1 if WAY == 0 else cdiv(n, 256)
/// @block 256
/// @backward twice_back
template <class T, int WAY> __global__ void twice(int n, const T* x, T* y) {
  if (WAY == 1) *(volatile int*)8 = 1;
  if (WAY == 2 && !blockIdx.x) for (long long start = clock64(); clock64() - start < 2e10;) {}
  for (int i = blockIdx.x * 256 + threadIdx.x; i < n + (WAY == 3); i += gridDim.x * 256)
    if (WAY != 4 || i != 9) y[i] = x[i % n] + x[i % n];
}
/// @call dy[n] -> dx[n]
/// @threads n
template <class T> __global__ void twice_back(int n, const T* dy, T* dx) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) dx[i] = dy[i] + dy[i];
}
"""
QUICK = SOURCE.replace("(0, 1, 2, 3, 4, 5)", "(0, 5)")
N = 1 << 20


@pytest.fixture(autouse=True)
def for_this_gpu(here, monkeypatch):
    monkeypatch.delenv("CUDA_ARCH")


def compiled(source, dtype="float"):
    instances = [f"twice<{dtype}, 0>", f"twice_back<{dtype}>"]
    return cudagen.compile(source, instantiate=instances)


def test_faults_and_hangs_cost_the_caller_nothing(torch):
    ops, x = compiled(SOURCE, "__nv_bfloat16"), torch.randn(N).cuda().bfloat16()
    before = x.clone()
    report = cudagen.tune(ops.twice, x, timeout=1, reference=lambda x: 2 * x.float())
    said = {each.values["WAY"]: each.problem for each in report.candidates}
    assert report.best == {"WAY": 5}, report
    assert said[1] == "faults: CUDA_ERROR_ILLEGAL_ADDRESS" and said[2].startswith(
        "hangs"
    )
    assert said[3].endswith("writes outside y") and "number 9 is nan" in said[4]
    assert x.equal(before) and ops.twice(x).equal(2 * x)


def test_a_compiled_graph_goes_on_with_the_winner(torch):
    ops, x = compiled(QUICK), torch.randn(2 * N, device="cuda")[::2].requires_grad_()
    model = torch.compile(lambda x: ops.twice(x).sum(), fullgraph=True)
    model(x).backward()
    assert cudagen.tune(ops.twice, x).best == {"WAY": 5}
    with cudagen.profile() as timings:
        model(x).backward()
    assert "compiled.twice<float, 5>" in timings and x.grad.eq(4).all()


@pytest.mark.parametrize("library", ["cupy", "jax.numpy"])
def test_other_libraries_arrays(library):
    arrays = pytest.importorskip(library)
    ops, x = compiled(QUICK), arrays.arange(N, dtype="float32")
    assert cudagen.tune(ops.twice, x, reference=2 * x).best == {"WAY": 5}
    assert (ops.twice(x) == 2 * x).all() and ops.twice.explain(x).grid[0] > 1
    if library == "jax.numpy":
        jax = pytest.importorskip("jax")
        assert (jax.jit(jax.grad(lambda x: ops.twice(x).sum()))(x) == 2).all()


def test_a_standalone_package(build_here, torch):
    instances = '["twice<float, 0>", "twice_back<float>"]'
    settings = f'[tool.cudagen.files."ops.cu"]\ninstantiate = {instances}'
    tree = build_here({"ops.cu": QUICK, "pyproject.toml": settings}, "--standalone")
    ops, x = tree.load().ops, torch.randn(N, device="cuda")
    assert cudagen.tune(ops.twice, x).best == {"WAY": 5}
    assert ops.twice.explain(x).grid[0] > 1 and ops.twice(x).equal(2 * x)
    assert tree.run("--check", "--standalone").status == 0


TEMPTING = """
/// @call x[n] -> y[n]
/// @tune ITEMS in (1, 4)
/// @grid cdiv(n, 64 * ITEMS * ITEMS)
/// @block 64 * ITEMS
template <int ITEMS> __global__ void ragged(int n, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (ITEMS == 1 && i < n) y[i] = x[i];
  if (ITEMS == 4 && i < n / 4) ((float4*)y)[i] = ((const float4*)x)[i];
}
/// @call x[rows, cols] -> y[rows]
/// @tune step in (1, 16)
/// @threads rows
__global__ void skips(int rows, int cols, int step, const float* x, float* y) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  float sum = 0;
  for (int col = 0; col < cols; col += step) sum += x[row * cols + col];
  y[row] = sum;
}
"""


def test_a_winner_must_be_right_on_other_values_and_sizes(torch):
    ops = cudagen.compile(TEMPTING, instantiate="ragged<1>")
    ragged = cudagen.tune(ops.ragged, torch.randn(1 << 26, device="cuda"))
    assert ragged.best == {"ITEMS": 1}, ragged
    assert ragged.candidates[1].problem.endswith("`@require n % ITEMS == 0`")
    skips = cudagen.tune(ops.skips, torch.zeros(4096, 4096, device="cuda"))
    assert (
        skips.best == {"step": 1} and "generated inputs" in skips.candidates[1].problem
    )


def test_a_backward_kernel_is_tuned_from_a_tracked_tensor(torch):
    slow = "/// @tune B in (1, 256)\n/// @grid cdiv(n, B)\n/// @block B"
    ops = compiled(QUICK.replace("/// @threads n", slow))
    x = torch.randn(N, device="cuda", requires_grad=True)
    assert cudagen.tune(ops.twice, x, backward=True).best == {"B": 256}
    ops.twice(x).sum().backward()
    assert x.grad.eq(2).all()


def test_verify_runs_one_call_on_the_gpu(torch):
    instances = "ragged<1>", "ragged<4>"
    ragged = cudagen.compile(TEMPTING, instantiate=instances).ragged
    x = torch.randn(1004, device="cuda")
    assert cudagen.verify(ragged.of(4), x, reference=lambda x: x).calls == 1
    for call, kind in (x[:-1], "unwritten"), (x[1:], "alignment"):
        with pytest.raises(cudagen.KernelFault) as caught:
            cudagen.verify(ragged.of(4), call)
        assert caught.value.kind == kind
    assert ragged.of(1)(x).equal(x)  # The fault has not ruined this process's context.
