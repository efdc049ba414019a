"""What only the emulator does for a framework: it reports faults, and it can be left."""

import numpy as np
import pytest

import cudagen

SOURCE = """
/// It reads one element too many if `slip` is 1, and its backward does if that is 2.
/// @call x[n], slip -> y[n]
/// @threads n
/// @backward twice_dx
__global__ void twice(int n, int slip, const float* x, float* y) {
  if (threadIdx.x < n) y[threadIdx.x] = 2 * x[threadIdx.x + (slip == 1)];
}

/// @call dy[n], slip -> dx[n]
/// @threads n
__global__ void twice_dx(int n, int slip, const float* dy, float* dx) {
  if (threadIdx.x < n) dx[threadIdx.x] = 2 * dy[threadIdx.x + (slip == 2)];
}
"""
FORWARD = r"(?s)a\.twice reads x\[3\], but x has shape \(3,\).*a\.cu:7:"
BACKWARD = r"(?s)a\.twice_dx reads dy\[3\], but dy has shape \(3,\).*a\.cu:13:"


@pytest.fixture
def twice(build):
    return build({"a.cu": SOURCE}, "--no-cubin", "--debug").load().a.twice


@pytest.fixture
def torch():
    """Return torch, and emulate even where there is a GPU."""
    torch = pytest.importorskip("torch")
    torch._dynamo.reset()
    with cudagen.emulate():
        yield torch


@pytest.fixture
def jax():
    """Return JAX, with the CPU for its default device."""
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        yield jax


@pytest.fixture(params=["eager", "aot_eager", "inductor"])
def run(request, torch):
    if request.param == "eager":
        return lambda function: function
    return lambda f: torch.compile(f, fullgraph=True, backend=request.param)


def test_torch_raises_a_fault_of_a_forward_or_a_backward(twice, torch, run):
    x, dy = torch.ones(3, requires_grad=True), torch.ones(3)
    with pytest.raises(cudagen.KernelFault, match=FORWARD) as caught:
        run(lambda x: twice(x, 1))(x)
    assert (caught.value.kind, caught.value.line) == ("bounds", 7)
    y = run(lambda x: twice(x, 2))(x)
    assert y.tolist() == [2] * 3
    with pytest.raises(cudagen.KernelFault, match=BACKWARD):
        y.backward(dy)
    run(lambda x: twice(x, 0))(x).backward(dy)
    assert x.grad.tolist() == [2] * 3


def test_a_torch_op_runs_and_raises_its_fault(twice, torch, run):
    operator = cudagen.torch_op(twice, lambda n, *_: (1, n))
    model = run(lambda slip, x, y: operator(3, slip, x, y))
    x, y = torch.arange(3.0), torch.zeros(3)
    model(0, x, y)
    assert y.tolist() == [0, 2, 4]
    with pytest.raises(cudagen.KernelFault, match=FORWARD):
        model(1, x, y)


def test_a_compiled_function_is_not_emulated_afterwards(twice):
    torch = pytest.importorskip("torch")
    fast = torch.compile(lambda x: twice(x, 0), fullgraph=True, backend="aot_eager")
    with cudagen.emulate():
        assert fast(torch.ones(3)).tolist() == [2] * 3
    with pytest.raises(TypeError, match=r"cudagen\.emulate"):
        fast(torch.ones(3))


def test_eager_jax_raises_the_fault_itself(twice, jax):
    x = jax.numpy.ones(3, "float32")
    with cudagen.emulate():
        with pytest.raises(cudagen.KernelFault, match=FORWARD) as caught:
            twice(x, 1)
        assert (caught.value.kind, caught.value.line) == ("bounds", 7)
        assert twice(x, 0).tolist() == [2] * 3


def test_jaxs_transforms_raise_the_text_of_a_fault(twice, jax):
    x = jax.numpy.ones(3, "float32")
    with cudagen.emulate():
        slope = jax.grad(lambda x: twice(x, 2).sum())
        for function, message in (
            (jax.jit(lambda x: twice(x, 1)), FORWARD),
            (slope, BACKWARD),
            (jax.jit(slope), BACKWARD),
        ):
            with pytest.raises(jax.errors.JaxRuntimeError, match=message):
                function(x).block_until_ready()
        assert jax.jit(lambda x: twice(x, 0))(x).tolist() == [2] * 3


def test_a_jitted_function_is_not_emulated_afterwards(twice, jax):
    if jax.default_backend() != "cpu":
        pytest.skip("JAX has a GPU, for which it would trace the call again")
    x = np.ones(3, "float32")
    functions = jax.jit(lambda x: twice(x, 0)), lambda x: twice(jax.numpy.asarray(x), 0)
    for _ in range(2):
        with cudagen.emulate():
            assert [f(x).tolist() for f in functions] == [[2] * 3] * 2
        for f in functions:
            with pytest.raises(cudagen.CudaError, match=r"no NVIDIA GPU.*emulate"):
                f(x)
