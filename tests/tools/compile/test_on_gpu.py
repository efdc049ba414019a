import gc
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

import cudagen
from cudagen.runtime.backends.cuda import device
from cudagen.tools.compile import module as modules

pytestmark = pytest.mark.gpu

ADD = """
/// @call x[*n] -> y[*n]
/// @threads n
template <int N> __global__ void add(int n, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] + N;
}
"""


@pytest.fixture(autouse=True)
def for_this_gpu(here, monkeypatch):
    monkeypatch.delenv("CUDA_ARCH")


def test_functions_and_their_missing_instances(torch):
    ops = cudagen.compile(ADD, instantiate="add<1>")
    x = torch.randn(3, 1000, device="cuda")
    assert ops.add(x).equal(x + 1) and ops.add.of(5)(x).equal(x + 5)


def test_a_new_instance_finds_the_variables_as_they_were(torch):
    ops = cudagen.compile("""
        __device__ int total;
        __constant__ int step;
        template <int N> __global__ void add() { total += N * step; }""")
    ops.step.set(10)
    for n in 1, 2, 3, 1:
        ops.add.of(n)[1, 1]()
    assert ops.total.get() == 70


def test_a_worker_runs_a_pickled_kernel():
    ops = cudagen.compile("__global__ void __launch_bounds__(64) k() {}")
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as worker:
        assert worker.submit(ops.k[1, 64]).result() is None
        with pytest.raises(ValueError, match="64"):
            worker.submit(ops.k[1, 128]).result()


def test_unloading_gives_memory_back_and_spares_what_is_held(torch, monkeypatch):
    monkeypatch.setattr(modules, "FEWEST_TO_UNLOAD", 1)
    x = torch.zeros(8, device="cuda")
    held = cudagen.compile(ADD).add.of(1)
    held(x)
    found = torch.zeros(1, dtype=torch.int64, device="cuda")
    cudagen.compile("""
        __device__ char big[1 << 28];
        __global__ void k(long long* found) { *found = (long long)big; }
        """).k[1, 1](found)
    # The GPU's free memory would also follow what other processes do.
    middle = found.item() + (1 << 27)
    assert device.ordinal_of_address(middle) == 0
    modules.keep_alive.cache_clear()
    cudagen.compile("__global__ void one() {}")
    gc.collect()
    cudagen.compile("__global__ void other() {}")
    assert device.ordinal_of_address(middle) is None
    assert held(x).equal(x + 1)


def test_a_captured_graph_outlives_the_unloading_of_others(torch, monkeypatch):
    monkeypatch.setattr(modules, "FEWEST_TO_UNLOAD", 1)
    x, graph = torch.zeros(8, device="cuda"), torch.cuda.CUDAGraph()
    add = cudagen.compile(ADD, instantiate="add<41>").add
    for _ in range(3):
        add(x)
    with torch.cuda.graph(graph):
        y = add(x)
    del add
    for name in "abc":
        modules.keep_alive.cache_clear()
        gc.collect()
        cudagen.compile(f"__global__ void k(int {name}) {{}}").k[1, 1](0)
    x += 1
    graph.replay()
    assert y.tolist() == [42] * 8


SQUARE = """
/// @call x[*n] -> y[*n]
/// @threads n
/// @backward square_back
__global__ void square(int n, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] * x[i];
}
/// @call dy[*n], x[*n] -> dx[*n]
/// @threads n
__global__ void square_back(int n, const float* dy, const float* x, float* dx) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) dx[i] = 2 * x[i] * dy[i];
}
"""


def test_under_autograd_and_torch_compile(torch):
    square, add = cudagen.compile(SQUARE).square, cudagen.compile(ADD).add.of(3)
    x = torch.randn(1000, device="cuda", requires_grad=True)
    for function in square, torch.compile(lambda x: square(x), fullgraph=True):
        assert torch.autograd.grad(function(x).sum(), x)[0].equal(2 * x)
    assert torch.compile(lambda x: add(x), fullgraph=True)(x.detach()).equal(x + 3)


def test_under_jax():
    jax = pytest.importorskip("jax")
    square, x = cudagen.compile(SQUARE).square, jax.numpy.arange(12.0).reshape(3, 4)
    assert (jax.jit(jax.grad(lambda x: square(x).sum()))(x) == 2 * x).all()
    assert (jax.vmap(square)(x) == x * x).all()
