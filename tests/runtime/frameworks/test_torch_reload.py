"""Compiled and traced graphs, after their module has been reloaded."""

import importlib

import pytest

import cudagen

SOURCE = """
/// @call x[n], by = 2.0 -> y[n]
/// @threads n
/// @backward scale_dx
__global__ void scale(int n, double by, const double* x, double* y) {
  if (threadIdx.x < n) y[threadIdx.x] = by * x[threadIdx.x];
}

/// @call dy[n], by -> dx[n]
/// @threads n
__global__ void scale_dx(int n, double by, const double* dy, double* dx) {
  if (threadIdx.x < n) dx[threadIdx.x] = by * dy[threadIdx.x];
}

__global__ void put(const double* x, double* y) { *y = 10; }
"""
COUNTING = SOURCE.replace("*y = 10;", "*y = ++calls;").replace(
    "/// @call x", "__device__ int calls;\n/// @call x"
)


@pytest.fixture
def live(tree, device):
    """The module, and a function that reloads it from another source."""

    def generate(source):
        tree.write({"a.cu": source}).generate("--no-cubin")

    def reload(source):
        generate(source)
        importlib.reload(module)

    generate(SOURCE)
    module = tree.load().a
    return module, reload


def single(*args):
    return 1, 1


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_new_default_reaches_the_gradient(live, torch, random, compiled, backend):
    (module, reload), x = live, random(3, grad=True)
    scale = module.scale
    fast = compiled(lambda x: scale(x), backend)
    for by in 2, 3:
        reload(SOURCE.replace("by = 2", f"by = {by}"))
        y = fast(x)
        assert y.equal(by * x)
        assert torch.autograd.grad(y, x, torch.ones_like(x))[0].tolist() == [by] * 3


def test_reloads_do_not_use_up_torchs_compiles(live, torch, random, compiled):
    (module, _), x = live, random(3)
    scale = module.scale
    fast, reloads = compiled(lambda x: scale(x), "eager"), 12
    limit = {"recompile_limit": 8}
    with torch._dynamo.config.patch(limit):
        for _ in range(reloads):
            importlib.reload(module)
            assert fast(x).equal(2 * x) and fast(x).equal(2 * x)
    assert fast.counter.frame_count == reloads


def test_a_traced_backward_refuses_a_new_default(live, torch, random):
    from torch.fx.experimental.proxy_tensor import make_fx

    (module, reload), x = live, random(3, grad=True)
    graph = make_fx(lambda x: torch.autograd.grad(module.scale(x).sum(), x))(x)
    reload(SOURCE + "// The same contract")
    assert graph(x)[0].tolist() == [2] * 3
    reload(SOURCE.replace("by = 2", "by = 3"))
    with pytest.raises(RuntimeError, match="export the graph again"):
        graph(x)


def test_an_operator_follows_its_parameters(live, torch, random, compiled):
    from torch.fx.experimental.proxy_tensor import make_fx

    (module, reload), start = live, random(1)
    put = cudagen.torch_op(module.put, single)

    def model(start):
        x, y = start * 0, start * 0
        put(x, y)
        return x + y

    fast, graph = compiled(model), make_fx(model)(start)
    assert fast(start).item() == graph(start).item() == 10
    old, new = "const double* x, double* y) { *y", "double* x, double* y) { *x = 1; *y"
    reload(SOURCE.replace(old, new))
    assert fast(start).item() == model(start).item() == 11
    with pytest.raises(RuntimeError, match=r"its parameters.*export the graph again"):
        graph(start)


def test_an_operator_gains_an_effect(live, torch, random, compiled):
    (module, reload), x = live, random(1)
    put = cudagen.torch_op(module.put, single)
    fast = compiled(lambda x: put(x, torch.empty_like(x)) or x + 1)
    fast(x)
    reload(COUNTING)
    fast(x)
    assert module.calls.get() == 1


@pytest.mark.gpu
def test_torchs_own_cuda_graphs_run_new_code(live, torch, random):
    (module, reload), x = live, random(1)
    scale, put = module.scale, cudagen.torch_op(module.put, single)

    @torch.compile(fullgraph=True, mode="reduce-overhead")
    def model(x):
        put(x, y := torch.empty_like(x))
        return scale(x) + y

    for added in 0, 1:
        reload(
            SOURCE.replace("by * x[", f"{added} + by * x[").replace("10", f"1{added}")
        )
        for _ in range(4):
            torch.testing.assert_close(model(x), 2 * x + 10 + 2 * added)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
