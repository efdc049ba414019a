"""The library's gradients, beside torch's in float64."""

import pytest
from support.library import DEVICE, emulator_only, gpu_or_emulator, sized

from generated import binary, reduce, rows, unary

pytestmark = gpu_or_emulator
every_float = pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float32", "float64"]
)
# Of the largest gradient, as sums cancel.
TOLERANCE = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "float64": 1e-12}
POSITIVE = "sqrt", "rsqrt", "reciprocal", "log", "log2", "log1p"
ANY = "abs neg sign square cube relu ceil floor exp expm1 sin cos tanh sigmoid softplus gelu silu"


def assert_same_gradients(gpu, ours, theirs, dtype, *args):
    torch = gpu.torch
    narrow = [a.detach().requires_grad_() if torch.is_tensor(a) else a for a in args]
    wide = [
        a.detach().double().requires_grad_() if torch.is_tensor(a) else a for a in args
    ]
    y = ours(*narrow)
    dy = torch.randn_like(y)
    got = torch.autograd.grad(y, [a for a in narrow if torch.is_tensor(a)], dy)
    expected = torch.autograd.grad(
        theirs(*wide), [a for a in wide if torch.is_tensor(a)], dy.double()
    )
    for a, b in zip(got, expected, strict=True):
        assert a.dtype == getattr(torch, dtype)
        atol = TOLERANCE[dtype] * max(b.abs().max().item(), 1e-2)
        torch.testing.assert_close(a.double(), b, rtol=0, atol=atol)


@every_float
def test_unary(gpu, dtype):
    torch = gpu.torch
    x = torch.cat([gpu.random(1000, dtype) / 2, gpu.random(3, dtype) * 0])
    for name in *POSITIVE, *ANY.split():
        theirs = getattr(torch, name, None) or getattr(
            torch.nn.functional, name, lambda x: x**3
        )
        values = x.abs() + 0.25 if name in POSITIVE else x
        assert_same_gradients(gpu, getattr(unary, name), theirs, dtype, values)


@every_float
@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "pow", "min", "max"])
def test_binary(gpu, dtype, name):
    torch = gpu.torch
    x, y = (gpu.random(1003, dtype).abs() / 4 + 0.5 for _ in "xy")
    y[:5] = x[:5]

    def theirs(*args):
        return getattr(torch, name)(*(torch.as_tensor(a, device=DEVICE) for a in args))

    for args in (x, y), (x, 1.5), (1.5, y):
        assert_same_gradients(gpu, getattr(binary, name), theirs, dtype, *args)


@pytest.mark.parametrize("cols", [7, 128, 3001])
def test_layer_norm_far_from_zero(gpu, cols):
    def theirs(x, weight, bias):
        return gpu.torch.nn.functional.layer_norm(x, (cols,), weight, bias)

    x = gpu.random(6 * cols, "float32").view(6, cols)
    x[::2] += 1e5
    x[1] = 1000.1
    vectors = (gpu.random(cols, "float32") for _ in range(2))
    assert_same_gradients(gpu, rows.layer_norm, theirs, "float32", x, *vectors)


@every_float
def test_reductions(gpu, dtype):
    x, y = (gpu.random(7 * 300, dtype).view(7, 300) for _ in "xy")
    assert_same_gradients(gpu, reduce.sum, gpu.torch.sum, dtype, x)
    assert_same_gradients(gpu, reduce.dot, lambda x, y: (x * y).sum(), dtype, x, y)


@every_float
@pytest.mark.parametrize(
    ("count", "cols"),
    [
        (1, 7),
        (70, 128),
        (sized(40_000, 1000), 24),
        (sized(9000, 300), 33),
        (sized(700, 20), 1032),
        (5, 4095),
        (sized(40, 2), 40000),
        (sized(2, 1), 140_000),
    ],
)
def test_rows(gpu, dtype, count, cols):
    assert_same_gradients_of_rows(gpu, dtype, count, cols)


@emulator_only
@every_float
def test_rows_in_clusters(gpu, hopper, dtype):
    """The target that is emulated by default has no clusters."""
    x = gpu.empty(2 * 20_000, dtype).view(2, 20_000)
    assert rows.softmax_backward.explain(x, x).cluster[0] > 1
    assert_same_gradients_of_rows(gpu, dtype, *x.shape)


@pytest.mark.parametrize("transform", ["vmap", "compile"])
def test_a_traced_backward_asks_a_gpu_of_a_later_target(torch, hopper, transform):
    """Tracing takes the lowest target's members, whose shapes depend on `SMS`."""
    x = torch.randn(3, 2, 24, device=DEVICE, requires_grad=True)
    weight = torch.randn(24, device=DEVICE, requires_grad=True)
    transformed = (
        torch.vmap(rows.rms_norm, (0, None))
        if transform == "vmap"
        else torch.compile(rows.rms_norm, backend="aot_eager", fullgraph=True)
    )
    got, expected = (
        torch.autograd.grad(function(x, weight), (x, weight), x)
        for function in (transformed, rows.rms_norm)
    )
    torch.testing.assert_close(got, expected)


def test_the_length_of_a_row_may_stay_symbolic(torch, hopper):
    def norm(x, weight):
        return rows.layer_norm(x, weight)

    fast = torch.compile(norm, backend="aot_eager", fullgraph=True, dynamic=True)
    for turn, (count, cols) in enumerate([(3, 24), (50, 131), (7, 2051)]):
        x = torch.randn(count, cols, device=DEVICE, requires_grad=True)
        weight = torch.randn(cols, device=DEVICE, requires_grad=True)
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            got = torch.autograd.grad(fast(x, weight), (x, weight), x)
        expected = torch.autograd.grad(norm(x, weight), (x, weight), x)
        torch.testing.assert_close(got, expected)


def assert_same_gradients_of_rows(gpu, dtype, count, cols):
    torch, x = gpu.torch, gpu.random(count * cols, dtype).view(1, count, cols)
    weight, bias = gpu.random(cols, dtype), gpu.random(cols, dtype)

    def layer_norm(x, weight=None, bias=None, eps=1e-5):
        return torch.nn.functional.layer_norm(x, [cols], weight, bias, eps)

    def rms_norm(x, weight=None, eps=1e-5):
        return torch.rms_norm(x, [cols], weight, eps)

    assert_same_gradients(gpu, rows.softmax, lambda x: x.softmax(-1), dtype, x / 3)
    for rest in (), (weight,), (None, bias), (weight, bias, 0.5):
        assert_same_gradients(gpu, rows.layer_norm, layer_norm, dtype, x, *rest)
    for rest in (), (weight, 0.5):
        assert_same_gradients(gpu, rows.rms_norm, rms_norm, dtype, x, *rest)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_in_jax(jax, dtype):
    x, weight = (
        jax.random.normal(jax.random.key(0), s, dtype) for s in ((9, 256), (256,))
    )

    def ours(x, weight):
        y = rows.softmax(unary.gelu(rows.rms_norm(x, weight)))
        return reduce.dot(binary.mul(y, 2), x)

    def theirs(x, weight):
        normed = x * weight * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5)
        return (2 * jax.nn.softmax(jax.nn.gelu(normed, approximate=False)) * x).sum()

    got = jax.jit(jax.grad(ours, (0, 1)))(x, weight)
    expected = jax.grad(theirs, (0, 1))(x.astype("float32"), weight.astype("float32"))
    for a, b in zip(got, expected, strict=True):
        assert a.dtype == dtype
        assert abs(a - b).max() <= 3 * TOLERANCE[dtype] * abs(b).max()
