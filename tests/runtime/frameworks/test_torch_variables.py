"""Kernels that use their module's variables, under torch's compilers."""

import copy
import pickle

import pytest

import cudagen

SOURCE = """
__device__ int ticks;
__device__ double gain;

/// @call x[1] -> y[1]
/// @threads 1
/// @backward tick_dx
__global__ void tick(const double* x, double* y) { if (!threadIdx.x) *y = *x + ++ticks; }

/// @call dy[1] -> dx[1]
/// @threads 1
__global__ void tick_dx(const double* dy, double* dx) {
  if (!threadIdx.x) *dx = *dy * (ticks += 10);
}

/// @call x[1] -> y[1]
/// @threads 1
__global__ void peek(const double* x, double* y) { *y = *x * ticks; }

/// @call x[1] -> y[1]
/// @threads 1
/// @backward amplify_dx
__global__ void amplify(const double* x, double* y) { *y = *x * gain; }

/// @call dy[1] -> dx[1]
/// @threads 1
__global__ void amplify_dx(const double* dy, double* dx) { *dx = *dy * gain; }
"""


@pytest.fixture
def built(built_from):
    return built_from(SOURCE)


@pytest.fixture
def a(built):
    return built.load().a


@pytest.fixture
def one(torch, device):
    return torch.ones(1, dtype=torch.float64, device=device)


@pytest.fixture(params=["aot_eager", "inductor", "export", "strict export"])
def traced(request, torch, compiled):
    """Give a function that makes a graph of another, and lets a compiler work on it."""

    def traced(function, *args):
        if "export" not in request.param:
            return compiled(function, request.param)
        model = type("Model", (torch.nn.Module,), {"forward": lambda _, x: function(x)})
        program = torch.export.export(model(), args, strict="strict" in request.param)
        return compiled(program.run_decompositions().module(), "aot_eager")

    return traced


@pytest.fixture(params=["made", "passed", "torch_op"])
def calls(request, a, torch):
    """Give `tick` and `peek` as functions of one tensor, in each way to call them."""

    def calling(kernel):
        operator = cudagen.torch_op(kernel, lambda x, y: (1, 1))

        def launched(x):
            operator(x, y := torch.empty_like(x))
            return y

        return {
            "made": lambda x: kernel(x),
            "passed": lambda x: kernel(x, y=torch.empty_like(x)),
            "torch_op": launched,
        }[request.param]

    return calling(a.tick), calling(a.peek)


def test_calls_are_kept_and_in_order(a, calls, one, traced):
    tick, peek = calls

    def model(x):
        before = peek(x)
        tick(x)
        first, second = tick(x), tick(x)
        return peek(x), second, first, before

    fast = traced(model, one)
    for _ in range(2):
        a.ticks.set(5)
        assert [each.item() for each in fast(one)] == [8, 9, 8, 5]
        assert a.ticks.get() == 8


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("how", ["made", "passed", "torch_op"])
def test_training_has_the_effects_of_eager_calls(a, torch, one, compiled, backend, how):
    forward, backward = (
        cudagen.torch_op(kernel, lambda x, y: (1, 1)) for kernel in (a.tick, a.tick_dx)
    )

    class Tick(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, forward, backward):
            ctx.operator = backward
            forward(x, y := torch.empty_like(x))
            return y

        @staticmethod
        def backward(ctx, dy):
            ctx.operator(dy.contiguous(), dx := torch.empty_like(dy))
            return dx, None, None

    def tick(x):
        if how == "torch_op":
            return Tick.apply(x, forward, backward)
        return a.tick(x, y=torch.empty_like(x) if how == "passed" else None)

    def model(x):
        return tick(x), tick(x)

    for f in model, compiled(model, backend):
        a.ticks.set(0)
        outputs = f(x := one.clone().requires_grad_())
        assert [each.item() for each in outputs] == [2, 3] and a.ticks.get() == 2
        torch.autograd.backward(outputs, [one, one])
        assert (x.grad.item(), a.ticks.get()) == (12 + 22, 22)


def test_a_kernel_whose_variable_only_the_host_sets_is_pure(a, one, compiled, launched):
    fast = compiled(lambda x: (a.amplify(x), x.clone())[1])
    with launched() as names:
        fast(one)
    assert names == []


@pytest.mark.plans
def test_set_and_get_take_their_turn_in_a_compiled_function(a, one, compiled):
    def model(x, gain):
        a.gain.set(gain)
        first = a.amplify(x)
        a.gain.set(a.gain.get() + 1)
        a.tick(x)
        return first, a.amplify(x), x * a.ticks.get()

    a.ticks.set(0)
    fast = compiled(model, fullgraph=False)
    for turn, gain in enumerate([2.0, 2.0, 7.0], 1):
        assert [each.item() for each in fast(one, gain)] == [gain, gain + 1, turn]


@pytest.mark.parametrize("method", ["set", "get"])
def test_a_whole_graph_refuses_set_and_get(a, torch, one, compiled, method):
    from torch.fx.experimental.proxy_tensor import make_fx

    class Model(torch.nn.Module):
        def forward(self, x):
            a.gain.set(2.0) if method == "set" else a.gain.get()
            return a.amplify(x)

    with pytest.raises(Exception, match="outside the compiled function"):
        compiled(Model())(one)
    message = rf"a.gain.{method}\(\) cannot be part of a graph"
    with pytest.raises(RuntimeError, match=message):
        torch.export.export(Model(), (one,), strict=False)
    with pytest.raises(RuntimeError, match=message):
        make_fx(Model())(one)


def test_a_variable_is_its_own_copy(a):
    assert copy.deepcopy(a.gain) is a.gain is pickle.loads(pickle.dumps(a.gain))


LOAD = """
import ordered, torch
program = torch.export.load("model.pt2")
with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
    print(program.module()(torch.empty_like(program.example_inputs[0][0])).shape)
"""


def test_an_ordered_program_loads_in_a_new_process(built, torch, one):
    a = built.load("ordered").a

    class Model(torch.nn.Module):
        def forward(self, x):
            return a.peek(a.tick(x, y=torch.empty_like(x)))

    torch.export.save(torch.export.export(Model(), (one,)), built.root / "model.pt2")
    (built.root / "ordered").symlink_to(built.output)
    result = built.python("-c", LOAD)
    assert result.status == 0 and "torch.Size([1])" in result.text, result.text


@pytest.mark.gpu
def test_effects_are_captured(a, calls, torch, one):
    tick, peek = calls
    fast = torch.compile(
        lambda x: (tick(x), peek(x))[1], fullgraph=True, mode="reduce-overhead"
    )
    a.ticks.set(0)
    assert [fast(one).item() for _ in range(5)] == [1, 2, 3, 4, 5]
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
