import queue

import pytest
from support.trees import Tree

import cudagen

pytestmark = pytest.mark.gpu


def test_profile_counts_on_side_streams_and_beside_capture(on_gpu, torch):
    x, y = torch.ones(2, 1 << 24, device="cuda")
    on_gpu.saxpy[1, 8](8, 0.0, x, y)
    graph = torch.cuda.CUDAGraph()
    with cudagen.profile() as timings:
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(2000):
                on_gpu.saxpy[1, 8](8, 0.0, x, y)
        with torch.cuda.graph(graph):
            on_gpu.saxpy[1, 8](8, 1.0, x, y)
        on_gpu.tail[1, 1](torch.zeros(1, dtype=torch.int32).cuda(), 1)
    on_gpu.saxpy[1, 8](8, 0.0, x, y)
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
