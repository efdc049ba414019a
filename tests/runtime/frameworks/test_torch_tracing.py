"""Functions under torch.compile and torch.export, and on tensors with no memory."""

import copy
import importlib
import io
import itertools
import sys
import threading

import pytest

import cudagen


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_training_with_dynamic_shapes(package, ops, torch, random, compiled, backend):
    def model(x, weight):
        return ops.mean(ops.cube(package.layers.norm(x, weight, eps=1e-3)))

    fast = compiled(model, backend, dynamic=True)
    for shape in (2, 3, 5), (4, 7, 6), (9, 2, 33):
        inputs = random(*shape, grad=True), random(shape[-1], grad=True)
        ours, plain = (f(*inputs) for f in (fast, model))
        torch.testing.assert_close(ours, plain)
        torch.testing.assert_close(
            *(torch.autograd.grad(y, inputs) for y in (ours, plain))
        )
    assert fast.counter.frame_count == 1


def test_a_function_itself_compiles(ops, torch, random):
    x = random(4)
    torch.testing.assert_close(
        torch.compile(ops.cube, fullgraph=True, backend="aot_eager")(x), x**3
    )


def test_another_thread_may_import_meanwhile(ops, torch, random):
    done, x = threading.Event(), random(4)

    def churn():
        names = (f"imported_meanwhile_{number}" for number in itertools.count())
        added = []
        while not done.wait(0.001):
            added.append(next(names))
            sys.modules[added[-1]] = itertools
        for name in added:
            del sys.modules[name]

    (thread := threading.Thread(target=churn)).start()
    try:
        y = torch.compile(lambda x: ops.cube(x), fullgraph=True, backend="eager")(x)
    finally:
        done.set()
        thread.join()
    torch.testing.assert_close(y, x**3)


def test_optional_inputs_and_several_outputs(ops, torch, random, compiled):
    fast, x = compiled(lambda x, bias: ops.step(x, bias, dt=2.0)), random(2, 3)
    for bias in None, random(2, 3):
        torch.testing.assert_close(fast(x, bias), ops.step(x, bias, 2.0))


@pytest.mark.parametrize("grad", [False, True])
def test_written_inputs_and_passed_outputs(ops, torch, random, compiled, device, grad):
    def update(x, y, calls):
        ops.axpy(2.0, x, y, calls)
        return ops.cube(y, y=torch.empty_like(x)) + ops.count(
            3, y=torch.empty_like(x, dtype=torch.int32)
        )

    x, y = random(4, grad=grad), random(4)
    calls, expected = torch.zeros((), dtype=torch.int32, device=device), y + 2 * x
    result = compiled(update)(x, y, calls)
    torch.testing.assert_close(
        (y, result), (expected, expected**3 + torch.arange(3, 7, device=device))
    )
    assert calls == 1
    if grad:
        torch.testing.assert_close(
            torch.autograd.grad(result.sum(), x)[0], 6 * expected**2
        )


def test_structs_from_outside_and_within(ops, torch, random, compiled, device):
    line = ops.Line(by=(2.0, 3.0), mode=ops.Mode.Multiply)

    def model(x, index):
        within = ops.Line(by=(0, 0), mode=ops.Mode.Add)
        within.by = 1, 0
        y = ops.apply(ops.apply(x, line), within)
        return y, ops.look_up(index, ops.Table(size=x.shape[0], values=y.detach()))

    fast, index = compiled(model), torch.tensor(
        [5, 0], dtype=torch.int32, device=device
    )
    for size, by in (4, 3.0), (5, 3.0), (4, 7.0):
        x, line.by = random(size, grad=True), (2.0, by)
        y, found = fast(x, index)
        torch.testing.assert_close((y, found), (by * x + 1, y[[5 % size, 0]]))
        assert torch.autograd.grad(y.sum(), x)[0].tolist() == [by] * size


def test_a_struct_can_leave_a_compiled_function(ops, random, compiled):
    fast = compiled(lambda x, by: (x + 1, ops.Line(by=by, mode=ops.Mode.Add)))
    assert fast(random(2), (2.0, 3.0))[1] == ops.Line(by=(2, 3), mode=ops.Mode.Add)
    with pytest.raises(ValueError, match="got 3 items"):
        bytes(fast(random(2), (2.0, 3.0, 4.0))[1])


def test_sizes_are_symbols_and_requirements_wait(ops, torch, random, compiled):
    fast = compiled(
        lambda x, y: ops.repeat(cudagen.strided(x), y.shape[0]), dynamic=True
    )
    for n, times in (3, 2), (5, 4), (4, 7):
        x = random(n)
        assert fast(x, random(times)).equal(x.repeat_interleave(times))
    with pytest.raises(ValueError, match="it requires `times <= 8`; times is 9"):
        fast(random(3), random(9))
    assert fast.counter.frame_count == 1


def test_a_number_is_divided_by_a_symbol(build, torch, random, compiled):
    source = """
    /// @call x[n] -> y[256 / (n - 3)]
    /// @grid 0
    /// @block 1
    __global__ void share(int n, const double* x, double* y) {}"""
    share = build({"dividing.cu": source}, "--no-cubin").load().dividing.share
    assert compiled(lambda x: share(x), dynamic=True)(random(10)).shape == (36,)


def test_a_backward_gets_the_values_of_the_member_that_ran(
    ops, torch, random, compiled
):
    fast = compiled(lambda x: ops.gain(x), dynamic=True)
    for n, gain in (8, 5), (3, 1):
        x = random(n, grad=True)
        assert torch.autograd.grad(fast(x).sum(), x)[0].tolist() == [gain] * n


def test_a_meta_tensor_among_real_ones_is_refused(package, random):
    with pytest.raises(ValueError, match="and weight is on meta; move them"):
        package.layers.norm(random(2, 5), random(5).to("meta"))


def test_a_wrong_shape_is_raised_while_tracing(package, random, compiled):
    fast = compiled(lambda x, weight: package.layers.norm(x, weight))
    with pytest.raises(Exception, match=r"weight has shape \(4,\), but cols is 5"):
        fast(random(3, 5), random(4))


def test_a_missing_gradient_raises_only_if_it_is_asked_for(
    ops, torch, random, compiled
):
    x = random(4, grad=True)
    halved = compiled(lambda x: ops.halve(x))(x)
    with pytest.raises(NotImplementedError, match=r"gradient of x.*@backward"):
        halved.sum().backward()
    step = compiled(lambda x: ops.step(x))
    assert torch.autograd.grad(step(x)[0].sum(), x)[0].tolist() == [0.5] * 4
    with pytest.raises(NotImplementedError, match=r"twice was used.*@backward"):
        step(x)[2].sum().backward()


def test_a_kernel_that_writes_nothing_is_kept(ops, random, compiled, launched):
    fast, x = compiled(lambda x: ops.report(x) or x + 1), random(4)
    fast(x)
    with launched() as names:
        fast(x)
    assert names == ["report"]


def test_transforms_within_a_compiled_function(ops, torch, random, compiled):
    x = random(3, 2)
    slopes = compiled(torch.vmap(torch.func.grad(lambda x: ops.cube(x).sum())))(x)
    torch.testing.assert_close(slopes, 3 * x**2)


def test_meta_and_fake_tensors(package, ops, torch, device, launched):
    from torch._subclasses import FakeTensorMode

    def shapes(place):
        x = torch.empty(2, 5, dtype=torch.float64, device=place, requires_grad=True)
        y = package.layers.norm(x, x.new_empty(5))
        with pytest.raises(ValueError, match="requires `times <= 8`"):
            ops.repeat(x[0], 9)
        found = y, *torch.autograd.grad(y.sum(), x), *ops.step(x)[1::2]
        assert {each.device.type for each in found} == {place}
        return [(each.shape, each.dtype) for each in found]

    double = torch.float64
    expected = [((2, 5), double), ((2, 5), double), ((), double), ((2, 5), torch.bool)]
    with launched() as names:
        assert shapes("meta") == expected
        with FakeTensorMode():
            assert shapes(device) == expected
    assert names == []


@pytest.mark.plans
def test_tracers_see_a_call_that_has_a_plan(ops, torch, random):
    from torch.fx.experimental.proxy_tensor import make_fx

    x, other = random(4), random(4)
    ops.cube(x), ops.cube(x)

    def cube(x):
        return ops.cube(x)

    graphs = [make_fx(cube)(x), make_fx(cube, pre_dispatch=True)(x)]
    if hasattr(torch.jit, "trace"):  # torch 2.16 has none.
        graphs.append(torch.jit.trace(cube, x))
    for graph in graphs:
        torch.testing.assert_close(graph(other), other**3)


@pytest.fixture
def model(torch, device):
    class Model(torch.nn.Module):
        def __init__(self, package):
            super().__init__()
            self.layers, self.ops = package.layers, package.wiring
            ones = torch.ones(5, dtype=torch.float64, device=device)
            self.weight = torch.nn.Parameter(ones)

        def forward(self, x):
            line = self.ops.Line(by=(0, 3), mode=self.ops.Mode.Multiply)
            return self.ops.apply(self.layers.norm(x, self.weight), line)

    return Model


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_runs_and_trains(package, model, torch, random, strict):
    layer, rows = model(package), {0: torch.export.Dim("rows")}
    program = torch.export.export(
        layer, (random(3, 5),), dynamic_shapes=[rows], strict=strict
    )
    x = random(7, 5, grad=True)
    for each in program, program.run_decompositions():
        ours, plain = each.module()(x), layer(x)
        torch.testing.assert_close(ours, plain)
        torch.testing.assert_close(
            *(torch.autograd.grad(y.sum(), x) for y in (ours, plain))
        )
    with pytest.raises(NotImplementedError, match="Transform the original module"):
        torch.func.grad(lambda x: program.module()(x).sum())(x)


LOAD = """
import {}, {}
program = torch.export.load("model.pt2")
with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
    print(program.module()(torch.empty_like(program.example_inputs[0][0])).shape)
assert program.module()(*program.example_inputs[0]).allclose(torch.load("y.pt"))
"""


def test_an_exported_program_loads_in_a_new_process(
    built, model, torch, random, environment
):
    layer, x = model(built.load("exported")), random(3, 5)
    torch.export.save(torch.export.export(layer, (x,)), built.root / "model.pt2")
    torch.save(layer(x).detach(), built.root / "y.pt")
    (built.root / "exported").symlink_to(built.output)
    for order in ("torch", "exported"), ("exported", "torch"):
        result = built.python("-c", LOAD.format(*order), **environment)
        assert result.status == 0 and "torch.Size([3, 5])" in result.text, result.text


def test_a_graph_of_cudagen_0_2_runs(package, torch, random):
    """Its operators' names and first arguments are those that that release wrote."""

    def call(name, module, layout, digest, *operands):
        key = "name", name.partition("__")[0].partition("_")[2]
        literal = repr((module.__name__, key, layout, {}, digest))
        return getattr(torch.ops.cudagen, name).default(literal, *operands)

    x, weight, three = random(2, 3, grad=True), random(3), (None, None, None)
    layers, ops = package.layers, package.wiring
    y, _ = call(
        "layers_norm__ttf_2", layers, (("eps",), three), "1102ad075f22", x, weight, 0.5
    )
    z, *_ = call("wiring_step__t_4", ops, ((), (None,)), "e403e6fc41ae", y)
    call("wiring_axpy__ftw_0", ops, ((), three), "ab92b923a7d9", 2.0, y, z)
    expected = 2.5 * layers.norm(x, weight, eps=0.5)
    torch.testing.assert_close(z, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(v.sum(), x) for v in (z, expected))
    )


def test_a_model_that_holds_modules_is_copied_and_saved(package, torch):
    layer = torch.nn.Linear(2, 2)
    layer.package, layer.ops = package, package.wiring
    layer.kernel, layer.launch = package.wiring.cube, package.wiring.cube[1, 32]
    torch.save(layer, file := io.BytesIO())
    file.seek(0)
    for other in copy.deepcopy(layer), torch.load(file, weights_only=False):
        assert other.weight is not layer.weight and repr(other.launch) == repr(
            layer.launch
        )
        assert other.package is package and other.ops is package.wiring
        assert other.kernel is layer.kernel


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("backend", ["eager", None])
def test_zeros_keep_their_signs(ops, torch, random, compiled, backend, dynamic):
    def model(x, bias, dt, by):
        line = ops.Line(by=by, mode=ops.Mode.Multiply)
        return ops.apply(x, line), ops.step(x, bias, -dt)[0]

    fast, x = compiled(model, backend, dynamic=dynamic), random(3).abs()
    bias = x * -0.0  # Within the graph, Triton 3.6 would compile this as `x * 0.0`.
    for dt, by in (0.0, 0.0), (-0.0, 0.0), (0.0, -0.0), (0.0, 0.0):
        ours, plain = (torch.stack(f(x, bias, dt, (1.0, by))) for f in (fast, model))
        assert ours.signbit().equal(plain.signbit())
    compiles = fast.counter.frame_count
    fast(x, bias, -0.0, (1.0, 0.0))
    assert fast.counter.frame_count == compiles


def test_calls_that_differ_in_the_sign_of_a_zero_are_not_merged(ops, random, compiled):
    def model(x, bias):
        return ops.step(x, bias, 0.0)[0], ops.step(x, bias, -0.0)[0]

    x = random(1).abs().requires_grad_()
    found = compiled(model)(x, x.detach() * -0.0)
    assert [each.signbit().item() for each in found] == [False, True]


def test_a_varying_float_compiles_again_and_an_integer_does_not(
    ops, torch, random, compiled, device
):
    x, y = random(3), torch.empty(2, dtype=torch.int32, device=device)
    scaled = compiled(lambda dt: ops.step(x, dt=dt)[0], dynamic=True)
    counted = compiled(lambda start: ops.count(start, y=y), dynamic=True)
    for number in 2, 3, 4:
        assert scaled(float(number)).equal(x * number)
        assert counted(number).tolist() == [number, number + 1]
    assert scaled.counter.frame_count >= 3 and counted.counter.frame_count == 1


def test_recomputing_within_a_compiled_function(ops, torch, random, compiled):
    from torch.utils.checkpoint import checkpoint

    def twice(x):
        return ops.cube(ops.cube(x))

    x = random(3, grad=True)
    y = compiled(lambda x: checkpoint(twice, x, use_reentrant=False))(x)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 9 * x**8)


@pytest.mark.plans
def test_a_plain_launch_breaks_the_graph(ops, torch, random, compiled):
    def model(x):
        y = torch.empty_like(x)
        ops.halve[1, 32](len(x), x + 1, y)
        ops.halve.forall(len(x))(len(x), y + 1, y)
        ops.halve.configure(1, 32, priority=0)(len(x), y * 2, y)
        ops.halve.forall(len(x), priority=0)(len(x), y * 2, y)
        return y * 4

    x = random(3)
    fast = compiled(model, fullgraph=False)
    for _ in range(2):  # The second meets the plans of the first.
        torch.testing.assert_close(fast(x), x + 3)


@pytest.mark.plans
def test_tracers_that_cannot_follow_a_call_raise(ops, torch, random):
    x = random(2, 3)
    ops.cube(x), ops.cube(x), ops.cube(x[1])
    for tensor in x, x[1]:
        with pytest.raises(RuntimeError, match="Functionalize"):
            torch.func.functionalize(lambda x: ops.cube(x[1:]))(tensor)
    with pytest.raises((TypeError, torch.fx.proxy.TraceError)):
        torch.fx.symbolic_trace(lambda x: ops.cube(x))


def test_an_old_torch_is_refused(torch):
    from cudagen.runtime.frameworks.torch.library import require_supported

    require_supported("2.10.0a0+git1234")
    with pytest.raises(ImportError, match=r"2.8 or later.*this is torch 2.7.1\+cu126"):
        require_supported("2.7.1+cu126")


CHANGING = "".join(
    f"/// @call {call}\n/// @threads n\n__global__ void {name}(const double* {x}, double* {y}) {{}}\n"
    for name, call, x, y in [
        ("k", "x[n] -> y[n]\n/// @backward one", "x", "y"),
        ("one", "dy[n] -> dx[n]", "dy", "dx"),
        ("two", "dy[n] -> dx[n]", "dy", "dx"),
    ]
)


@pytest.mark.parametrize("edit", [("> y[n]", "> y[2 * n]"), ("ward one", "ward two")])
def test_a_graph_refuses_a_changed_contract(tree, torch, random, edit):
    from torch.fx.experimental.proxy_tensor import make_fx

    tree.write({"a.cu": CHANGING}).generate("--no-cubin")
    module = tree.load().a
    k = module.k
    graph = make_fx(lambda x: k(x))(random(4))
    tree.write({"a.cu": CHANGING.replace(*edit)}).generate("--no-cubin")
    importlib.reload(module)
    with pytest.raises(RuntimeError, match=r"its contract.*export the graph again"):
        graph(random(4))


@pytest.mark.gpu
def test_captured_graphs(package, ops, torch, random):
    def model(x, weight):
        return ops.mean(ops.cube(package.layers.norm(x, weight)))

    x, weight = random(3, 5), random(5, grad=True)
    fast = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    graphed = torch.cuda.make_graphed_callables(model, (x, weight))
    for _ in range(4):
        x = random(3, 5)
        found = []
        for f in model, fast, graphed:
            y = f(x, weight)
            found.append((y.clone(), torch.autograd.grad(y, weight)[0].clone()))
        torch.testing.assert_close(found[1:], [found[0]] * 2)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
