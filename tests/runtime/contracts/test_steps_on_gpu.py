"""Functions of steps on a real GPU: CuPy, graphs, other libraries, `tune` and `verify`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cudagen

pytestmark = pytest.mark.gpu


@pytest.fixture
def case(build_here):
    return build_here("steps").load()


def test_cupy_gets_what_the_emulator_does(case, cupy):
    def results(x, pair):
        steps, extras = case.steps, case.extras
        return [
            steps.row_sums(x),
            steps.softmax_back(x, x),
            steps.scores(pair),
            *steps.add_back(x.T),
            *extras.mixed(pair, slope=True),
            extras.cube_back(x.T, x.T),
            extras.powers(pair[0]),
            extras.spread_k(x.astype("float32")),
        ]

    for n in 70, 200, 9:
        arrays = [np.random.default_rng(n).standard_normal((k, n)) for k in (3, 2)]
        with cudagen.emulate():
            expected = results(*arrays)
        for ours, theirs in zip(
            results(*map(cupy.asarray, arrays)), expected, strict=True
        ):
            assert_allclose(ours.get(), theirs, rtol=1e-9, atol=1e-12)


def test_an_unknown_library_passes_its_outputs(case, cupy):
    class Foreign:
        def __init__(self, array):
            self.array, self.__cuda_array_interface__ = (
                array,
                array.__cuda_array_interface__,
            )

    x, y = cupy.arange(2 * 16.0).reshape(2, 16), cupy.empty(16)
    case.extras.mixed(Foreign(x), y=Foreign(y))
    assert_allclose(y.get(), ((x[0] / 4) ** 3 + x[1] / 4).get())


def test_a_graph_captures_every_step(case, torch):
    x = torch.zeros(4, 200, dtype=torch.float64, device="cuda")
    case.steps.softmax_back(x, x)
    with torch.cuda.graph(
        graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"
    ):
        dx = case.steps.softmax_back(x, x)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(dx, x * (x - (x * x).sum(1, keepdim=True)))


def test_a_tracked_write_takes_no_memory(case, torch):
    x = torch.zeros(1 << 22, dtype=torch.float64, device="cuda", requires_grad=True)
    logits = x * 1
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    loss = case.extras.classify(logits)
    assert torch.cuda.max_memory_allocated() - before < 4096
    assert (torch.autograd.grad(loss, x)[0] == 1).all()


def test_verify_checks_each_step_and_the_result(case, cupy):
    x, mixed = cupy.random.standard_normal((2, 16)), case.extras.mixed
    cudagen.verify(mixed, x, reference=lambda x: (x[0] / 4) ** 3 + x[1] / 4)
    with pytest.raises(cudagen.KernelFault, match="differs from the reference"):
        cudagen.verify(case.steps.row_sums, x, reference=lambda x: x.mean(1))


def test_tune_tunes_the_steps(build_here, cupy):
    extras, x = build_here("steps", "--no-cubin").load().extras, cupy.ones(1000)
    report = cudagen.tune(extras.sum_in_order, x)
    assert report.title.startswith("extras.partial") and not report.others
    (_, partial), _ = extras.sum_in_order.explain(x).steps
    assert partial.block[0] == report.best["BLOCK"] and extras.sum_in_order(x) == 1000
