import queue

import pytest
from support.trees import Tree

import cudagen

pytestmark = pytest.mark.gpu


def shape(n, *rest):
    return (n + 255) // 256, 256


@pytest.fixture(scope="module")
def saxpy_op(typed):
    return cudagen.torch_op(typed.saxpy, shape)


def test_opcheck(saxpy_op, torch):
    x, y = torch.randn(2, 100, device="cuda").unbind()
    results = torch.library.opcheck(saxpy_op, (100, 2.0, x.clone(), y.clone()))
    assert set(results.values()) == {"SUCCESS"}
    schema = str(saxpy_op._opoverload._schema).partition("(")[2]
    assert schema == "SymInt n, float a, Tensor? x, Tensor(a3!)? y) -> ()"


@pytest.mark.parametrize("options", [{"dynamic": True}, {"mode": "reduce-overhead"}])
def test_torch_compile(saxpy_op, torch, options):
    @torch.compile(fullgraph=True, **options)
    def model(x):
        y = x.sin()
        saxpy_op(x.numel(), 2.0, x, y)
        return y * 3

    for n in 1000, 1000, 1000, 777, 5000:
        x = torch.randn(n, device="cuda")
        wide = x.double()
        torch.testing.assert_close(model(x), ((wide.sin() + 2 * wide) * 3).float())


def test_an_operator_of_a_family_and_an_empty_grid(build_here, torch):
    family = build_here("names").load().linkage.scale
    scale = cudagen.torch_op(family, lambda y, by: (min(len(y), 1), 4))
    for dtype in torch.float32, torch.float64:
        y = torch.ones(4, dtype=dtype).cuda()
        scale(y, 3)
        scale(y[:0], 3)
        assert y.tolist() == [3] * 4


def test_profile_counts_on_side_streams_and_beside_capture(typed, torch):
    x, y = torch.ones(2, 1 << 24, device="cuda")
    typed.saxpy[1, 8](8, 0.0, x, y)
    graph = torch.cuda.CUDAGraph()
    with cudagen.profile() as timings:
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(2000):
                typed.saxpy[1, 8](8, 0.0, x, y)
        with torch.cuda.graph(graph):
            typed.saxpy[1, 8](8, 1.0, x, y)
        typed.tail[1, 1](torch.zeros(1, dtype=torch.int32).cuda(), 1)
    typed.saxpy[1, 8](8, 0.0, x, y)
    graph.replay()
    assert y[0].item() == 2
    assert {name: t.count for name, t in timings.items()} == {
        "typed.saxpy": 2000,
        "typed.tail": 1,
    }
    timing = timings["typed.saxpy"]
    assert 0 < timing.mean <= timing.worst < timing.total


def test_hot_reload_keeps_values_and_captured_graphs(tmp_path, torch, monkeypatch):
    source = """
    __constant__ float gain;
    extern "C" __global__ void step(float* y) { y[0] = gain + %d; }
    """
    tree = Tree(tmp_path, arch=None).write({"live.cu": source % 1})
    tree.generate()
    monkeypatch.setenv("CUDAGEN_CACHE_DIR", str(tree.cache))
    monkeypatch.syspath_prepend(tree.root)
    (tree.root / "hot_on_gpu").symlink_to(tree.output)
    package, y = __import__("hot_on_gpu"), torch.zeros(1).cuda()
    package.live.gain.set(100)
    launch, graph = package.live.step[1, 1], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        launch(y)
    reloads = queue.Queue()
    with cudagen.watch(package, lambda: reloads.put(None)):
        tree.write({"live.cu": source % 2})
        reloads.get(timeout=60)
    launch(y)
    assert y.item() == 102
    graph.replay()
    assert y.item() == 101
