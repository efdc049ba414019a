"""Operators that `torch_op` makes of plain launches."""

import copy
import gc
import io
import math
import pickle
import weakref
from collections import defaultdict
from itertools import count
from types import FunctionType

import pytest
from support.trees import Tree

import cudagen

SOURCE = """
__device__ int calls;
__global__ void tally(const float* x) { calls += x[0]; }
__global__ void store(unsigned long long v, unsigned long long* y) { *y = v; }
__global__ void sized(size_t n, float* y) { *y = n; }
  __global__ void add(const float* a, const float* b, float* y) { *y = *a + *b; }
  __global__ void add(const float* a, float b, float* y) { *y = *a + b; }
  __global__ void add(const int* a, int b, int* y) { *y = *a + b; }
template <class T> __global__ void scale(T* y, T by) { y[threadIdx.x] *= by; }
template __global__ void scale(float*, float);
template __global__ void scale(double*, double);
__global__ void saxpy(int n, float a, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}
__global__ void sign(const float* x, int* y) { *y = *x > 0; }
"""


def single(*args):
    return 1, 1


@pytest.fixture
def built(built_from):
    return built_from(SOURCE)


@pytest.fixture
def module(built):
    return built.load().a


@pytest.fixture(params=["eager", "compiled"])
def run(request, compiled):
    if request.param == "eager":
        return lambda function: function
    return lambda function: compiled(function, dynamic=True)


def test_a_kernel_that_mutates_nothing_still_runs(module, torch, run, device):
    tally = cudagen.torch_op(module.tally, single)

    @run
    def model(x):
        tally(x + 1)
        tally(x + 1)
        return x * 2

    module.calls.set(0)
    model(torch.ones(1).to(device))
    assert module.calls.get() == 4


def test_the_whole_range_of_a_uint64(module, torch, run, device):
    store = cudagen.torch_op(module.store, single)
    sized = cudagen.torch_op(module.sized, single)
    y = torch.zeros(1, dtype=torch.int64).to(device)
    run(lambda y: store(2**64 - 2, y))(y)
    assert y.item() == -2
    measure = run(lambda y: sized(y.numel(), y))
    for n in 3, 5:
        y = torch.zeros(n).to(device)
        measure(y)
        assert y[0].item() == n
    with pytest.raises(OverflowError):
        sized(-1, y)


def test_a_family_that_takes_tensors_or_numbers(module, torch, run, device):
    add = cudagen.torch_op(module.add, single)

    @run
    def model(x, k):
        y, z, j = torch.empty_like(x), torch.empty_like(x), torch.empty_like(k)
        add(x, x, y)
        add(y, 0.5, z)
        add(k, 2, j)
        return z + j

    assert model(torch.ones(1).to(device), torch.ones(1).int().to(device)).item() == 5.5


def test_writing_a_tracked_tensor_is_refused(module, torch, run, device):
    sized = cudagen.torch_op(module.sized, single)

    @run
    def model(x):
        y = x.sin()
        sized(7, y)
        return y

    x = torch.ones(1, device=device, requires_grad=True)
    with pytest.raises((ValueError, RuntimeError), match="autograd is tracking"):
        model(x)
    with torch.no_grad():
        assert model(x).item() == 7


def test_a_write_is_seen_by_autograd(module, torch, device):
    x, weight = torch.ones(1, device=device, requires_grad=True), torch.ones(1).to(
        device
    )
    loss = x * weight
    cudagen.torch_op(module.sized, single)(7, weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


PROGRAM = """
import sys, torch, cudagen
from generated import a
op = cudagen.torch_op(a.k, lambda x, y: (1, 1))

@torch.compile(fullgraph=True)
def model(v):
    x, y = v + 1, v + 2
    op(x, y)
    return x + y + (v + 1)

print(model(torch.zeros(1, device=sys.argv[1])).item())
"""


def test_inductors_disk_cache_sees_a_parameter_become_written(
    tmp_path, torch, device, environment
):
    tree = Tree(tmp_path, arch=None if device == "cuda" else "80")
    for source, expected in [
        ("const float* x, float* y) { *y = 10; }", "12.0"),
        ("float* x, float* y) { *x = 100; *y = 10; }", "111.0"),
    ]:
        tree.write({"a.cu": f'extern "C" __global__ void k({source}'}).generate()
        cache = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}
        result = tree.python("-c", PROGRAM, device, **cache, **environment)
        assert result.text.split()[-1] == expected


def shape(n, *rest):
    return (n + 255) // 256, 256


@pytest.fixture
def saxpy_op(module, torch):
    return cudagen.torch_op(module.saxpy, shape)


def test_opcheck(saxpy_op, torch, device):
    x, y = torch.randn(2, 100, device=device).unbind()
    results = torch.library.opcheck(saxpy_op, (100, 2.0, x.clone(), y.clone()))
    assert set(results.values()) == {"SUCCESS"}
    schema = str(saxpy_op._opoverload._schema).partition("(")[2]
    assert schema == "SymInt n, float a, Tensor? x, Tensor(a3!)? y) -> ()"


@pytest.mark.parametrize(
    "options",
    [
        {"dynamic": True},
        pytest.param({"mode": "reduce-overhead"}, marks=pytest.mark.gpu),
    ],
)
def test_torch_compile(saxpy_op, torch, device, options):
    @torch.compile(fullgraph=True, **options)
    def model(x):
        y = x.sin()
        saxpy_op(x.numel(), 2.0, x, y)
        return y * 3

    for n in 1000, 1000, 1000, 777, 5000:
        x = torch.randn(n, device=device)
        wide = x.double()
        torch.testing.assert_close(model(x), ((wide.sin() + 2 * wide) * 3).float())


def test_an_operator_of_a_family_and_an_empty_grid(module, torch, device):
    scale = cudagen.torch_op(module.scale, lambda y, by: (min(len(y), 1), 4))
    for dtype in torch.float32, torch.float64:
        y = torch.ones(4, dtype=dtype).to(device)
        scale(y, 3)
        scale(y[:0], 3)
        assert y.tolist() == [3] * 4


def test_arguments_by_keyword(saxpy_op, torch, run, device):
    x, y = torch.ones(2, 3, device=device).unbind()
    run(lambda x, y: saxpy_op(3, y=y, x=x, a=2.0))(x, y := y.clone())
    assert y.tolist() == [3] * 3


def test_a_zero_keeps_its_sign(saxpy_op, torch, run, device):
    @run
    def model(x, y, a):
        saxpy_op(1, a, x, y)
        return y

    # `y` is made outside the graph, as Triton 3.6 compiles the constant -0.0 as 0.0.
    x = torch.ones(1, device=device)
    signs = [model(x, x * -0.0, a).signbit().item() for a in (0.0, -0.0)]
    assert signs == [False, True]


def test_the_name_that_exported_graphs_hold(build, torch):
    """It is the one that cudagen 0.2 gave."""
    cudagen.torch_op(build("gradients", "--no-cubin").load().wiring.halve, single)
    assert str(torch.ops.cudagen.wiring_halve_fcc2e07e.default._schema).endswith(
        "(SymInt n, Tensor? x, Tensor(a2!)? y) -> ()"
    )


@pytest.mark.parametrize("given", [False, True])
def test_a_gradient_through_it_raises(saxpy_op, torch, run, device, given):
    @run
    def model(x, y):
        y = y if given else y.clone()
        for row in 0, 1, 1:
            saxpy_op(3, 2.0, x, y[row])
        return y + x, x * 5

    x = torch.ones(3, device=device, requires_grad=True)
    through, beside = model(x, torch.zeros(2, 3, device=device))
    assert through.tolist() == [[3] * 3, [5] * 3]
    assert torch.autograd.grad(beside.sum(), x)[0].tolist() == [5] * 3
    through, _ = model(x, torch.zeros(2, 3, device=device))
    with pytest.raises(NotImplementedError, match=r"saxpy: .*has no derivative"):
        through.sum().backward()


def test_integers_need_no_gradient(module, torch, run, device):
    sign = cudagen.torch_op(module.sign, single)

    @run
    def model(x):
        sign(x, y := torch.empty_like(x, dtype=torch.int32))
        return 3 * x * y

    x = torch.ones(1, device=device, requires_grad=True)
    assert torch.autograd.grad(model(x), x)[0].item() == 3


def test_other_ways_to_differentiate_raise(saxpy_op, torch, device):
    class Model(torch.nn.Module):
        def forward(self, x):
            saxpy_op(3, 2.0, x, y := torch.zeros_like(x))
            return (x + y).sum()

    model, forward_ad = Model(), torch.autograd.forward_ad
    x = torch.ones(3, device=device)
    exported = torch.export.export(model, (x,)).module()

    def dual():
        with forward_ad.dual_level():
            model(forward_ad.make_dual(x, x.clone()))

    for attempt in (
        dual,
        lambda: torch.func.grad(model)(x),
        lambda: torch.func.jvp(model, (x,), (x,)),
        lambda: exported(x.clone().requires_grad_()).backward(),
    ):
        with pytest.raises(NotImplementedError, match="has no derivative"):
            attempt()


def test_two_operators_train_in_a_function(saxpy_op, double, torch, run, device):
    x = torch.ones(3, device=device, requires_grad=True)
    run(lambda x: double.apply(saxpy_op, x).sum())(x).backward()
    assert x.grad.tolist() == [2] * 3


class Sized:
    def __init__(self, kernel):
        self.block, self.operator = 32, cudagen.torch_op(kernel, self.shape)

    def shape(self, *args):
        return 1, self.block


def test_it_is_copied_and_saved(module, torch, run, device):
    block = 32
    model = torch.nn.Module()
    model.named = cudagen.torch_op(module.saxpy, shape)
    model.local = cudagen.torch_op(
        module.saxpy, lambda n, *_, least=1: (max(math.ceil(n / block), least), block)
    )
    model.sized, model.family = Sized(module.saxpy), cudagen.torch_op(
        module.add, single
    )
    torch.save(model, file := io.BytesIO())
    file.seek(0)

    def use(model, x):
        y = torch.zeros_like(x)
        for operator in model.named, model.local, model.sized.operator:
            operator(3, 1.0, x, y)
        model.family(x, 9.0, y[:1])
        return y

    for other in copy.deepcopy(model), torch.load(file, weights_only=False):
        other.sized.block = 2
        assert run(use)(other, torch.ones(3, device=device)).tolist() == [10, 3, 2]


LOAD = """
import torch
model = torch.load("model.pt", weights_only=False)
print(model["operator"], model["module"].__name__, model["variable"])
"""


def test_it_loads_in_a_new_process(built, torch):
    module = built.load("saved").a
    launch = FunctionType(
        (lambda *args: (1, 1)).__code__, vars(math)
    )  # It can import that.
    operator = cudagen.torch_op(module.saxpy, launch)
    held = {"operator": operator, "module": module, "variable": module.calls}
    torch.save(held, built.root / "model.pt")
    (built.root / "saved").symlink_to(built.output)
    result = built.python("-c", LOAD)
    assert "<torch operator of a.saxpy> saved.a <variable a.calls>" in result.text


def test_a_lambda_of_another_python_is_refused(module, torch, monkeypatch):
    saved = pickle.dumps(cudagen.torch_op(module.saxpy, lambda *args: (1, 1)))
    monkeypatch.setattr(
        "cudagen.runtime.frameworks.torch.pickling.MAGIC_NUMBER", b"later"
    )
    with pytest.raises(RuntimeError, match="saved with a lambda or local function"):
        pickle.loads(saved)


def test_a_scripts_lambda_keeps_its_own_globals(module, torch, device):
    launch = eval("lambda n, *_: (1, BLOCK)", {"__name__": "__main__", "BLOCK": 2})
    loaded = pickle.loads(pickle.dumps(cudagen.torch_op(module.saxpy, launch)))
    x, y = torch.ones(3, device=device), torch.zeros(3, device=device)
    loaded(3, 1.0, x, y)
    assert y.tolist() == [1, 1, 0]


def test_the_copy_of_a_model_is_freed(module, torch, device):
    other = copy.deepcopy(Sized(module.saxpy))
    other.operator(1, 1.0, *torch.ones(2, 1, device=device))
    watched = weakref.ref(other)
    del other
    gc.collect()
    assert watched() is None


def test_a_copied_or_loaded_operator_defines_nothing(module, torch, run, device):
    def defined():
        names = torch._C._dispatch_get_all_op_names()
        return {name for name in names if name.startswith("cudagen::")}

    def use(holder):
        x, y = torch.ones(3, device=device), torch.zeros(3, device=device)
        run(lambda x, y: holder.operator(3, 2.0, x, y))(x, y)
        return y.tolist()

    original = Sized(module.saxpy)
    assert use(original) == [2, 2, 2]
    before = defined()
    for other in copy.deepcopy(original), pickle.loads(pickle.dumps(original)):
        other.block = 1
        assert use(other) == [2, 0, 0]
    assert defined() == before


def test_a_graph_may_call_it_by_its_registered_name(saxpy_op, torch, run, device):
    """Graphs that cudagen 0.2 exported do."""
    registered = saxpy_op._opoverload
    x, y = torch.ones(3, device=device), torch.zeros(3, device=device)
    run(lambda x, y: registered(3, 2.0, x, y))(x, y)
    with torch.inference_mode():
        registered(3, 1.0, x, y)
    assert y.tolist() == [3] * 3


def test_arguments_that_fit_no_schema_are_refused(saxpy_op, torch, device):
    x = torch.ones(3, device=device)
    takes = r"a.saxpy takes \(n: number, a: number, x: tensor, y: tensor\), but got"
    with pytest.raises(TypeError, match=rf"{takes} \(int, float, Tensor, z=Tensor\)"):
        saxpy_op(3, 2.0, x, z=x)
    with pytest.raises(TypeError, match=takes):
        saxpy_op(3, 2.0, x, 0)


def test_vectors_and_null_pointers(built_from, torch, run, device):
    source = """__global__ void put(float2 v, float* unused, float* y) {
      y[0] = v.x, y[1] = unused ? -1 : v.y;
    }"""
    put = cudagen.torch_op(built_from(source).load().a.put, single)
    y = torch.zeros(2, device=device)
    run(lambda y: put([1.5, 2.5], None, y))(y)
    assert y.tolist() == [1.5, 2.5]


LOAD_EXPORTED = """
import cudagen, torch
from with_operator import a
cudagen.torch_op(a.{}, lambda *args: (1, 3))
program = torch.export.load("model.pt2")
with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
    print(program.module()(torch.empty_like(program.example_inputs[0][0])).shape)
"""


def test_an_exported_graph_needs_the_same_torch_op(built, torch, device, monkeypatch):
    serials = "cudagen.runtime.frameworks.torch.launch_operator._serials"
    monkeypatch.setattr(serials, defaultdict(count))  # as in a new process
    saxpy = cudagen.torch_op(built.load("with_operator").a.saxpy, shape)

    class Model(torch.nn.Module):
        def forward(self, x):
            saxpy(3, 2.0, x, y := torch.zeros_like(x))
            return y

    program = torch.export.export(Model(), (torch.ones(3, device=device),))
    torch.export.save(program, built.root / "model.pt2")
    (built.root / "with_operator").symlink_to(built.output)
    for kernel, expected in ("saxpy", "torch.Size([3])"), ("sign", "call torch_op as"):
        assert expected in built.python("-c", LOAD_EXPORTED.format(kernel)).text
