"""unary, binary, compare and blas, against float64."""

from itertools import product

import pytest
from support.library import gpu_or_emulator, sized

from generated import binary, blas, compare, unary

pytestmark = gpu_or_emulator

FLOATS = ["float16", "bfloat16", "float32", "float64"]
NUMBERS = [*FLOATS, "int32", "int64"]
SIZES = [0, 1, 7, 8, 9, 4096, sized(100_003, 5003)]
ODD_SHAPES = [(1, 1), (3, 33), (2, 1024), (sized(5000, 200), 64)]

UNARY_OF_INTEGERS = ["abs", "neg", "sign", "square", "cube", "relu"]
UNARY_OF_FLOATS = (
    "ceil floor sqrt rsqrt reciprocal exp expm1 log log2 log1p sin cos tanh sigmoid "
    "softplus gelu silu"
)
UNARY = [
    *product(UNARY_OF_INTEGERS, NUMBERS),
    *product(UNARY_OF_FLOATS.split(), FLOATS),
]
BINARY = [
    *product([binary], ["add", "sub", "mul", "min", "max"], NUMBERS),
    *product([binary], ["div", "pow"], FLOATS),
    *product([compare], ["eq", "ne", "lt", "le", "gt", "ge"], NUMBERS),
]

# Where torch has no function of the name, or one with another definition.
REFERENCES = {
    "sign": lambda x: x.where(x.isnan(), x.sign()),
    "cube": lambda x: x * x * x,
    "softplus": lambda x: x.logaddexp(x.new_zeros(())),
    "gelu": lambda x: x / 2 * (-x * 0.5**0.5).erfc(),
    "silu": lambda x: x * x.sigmoid(),
    "min": lambda x, y: x.minimum(y),
    "max": lambda x, y: x.maximum(y),
}


def reference(gpu, name, *operands):
    function = REFERENCES.get(name) or getattr(gpu.torch, name)
    return function(*map(gpu.wide, operands))


@pytest.mark.parametrize(("name", "dtype"), UNARY)
def test_unary(gpu, name, dtype):
    inputs = [gpu.random(n, dtype, offset) for n, offset in product(SIZES, [0, 1])]
    for x in [*inputs, gpu.extremes(dtype)]:
        for out in None, gpu.empty(len(x), dtype):
            out = getattr(unary, name)(x, out=out)
            # 1 + erf(x) cancels in GELU's negative tail.
            gpu.assert_close(out, reference(gpu, name, x), slack=4 * (name == "gelu"))


@pytest.mark.parametrize(("module", "name", "dtype"), BINARY)
def test_two_arrays(gpu, module, name, dtype):
    pairs = [
        (gpu.random(n, dtype, first), gpu.random(n, dtype, second))
        for n, (first, second) in product(SIZES, [(0, 0), (1, 0), (0, 3)])
    ]
    extremes = gpu.extremes(dtype)
    pairs.append(gpu.torch.cartesian_prod(extremes, extremes).t().contiguous())
    for x, y in pairs:
        for out in None, gpu.empty(len(x), "bool" if module is compare else dtype):
            out = getattr(module, name)(x, y, out=out)
            gpu.assert_close(out, reference(gpu, name, x, y))


@pytest.mark.parametrize(("module", "name", "dtype"), BINARY)
def test_a_scalar_on_either_side(gpu, module, name, dtype):
    scalars = [2, -1.5, float("nan"), float("inf")] if dtype in FLOATS else [2, -7]
    inputs = gpu.random(1003, dtype), gpu.random(1003, dtype, 1), gpu.extremes(dtype)
    for x, scalar in product(inputs, scalars):
        function, filled = getattr(module, name), gpu.torch.full_like(x, scalar)
        gpu.assert_close(function(x, scalar), reference(gpu, name, x, filled))
        gpu.assert_close(function(scalar, x), reference(gpu, name, filled, x))


def test_arithmetic_does_not_round_its_scalar_to_half(gpu):
    x = gpu.empty(9, "float16").fill_(2**-10)
    binary.mul.forall(9)(9, x, 2.0**20, x)
    assert x.tolist() == [2**10] * 9


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_comparison_rounds_its_scalar(gpu, dtype):
    x, out = gpu.empty(9, dtype).fill_(0.1), gpu.empty(9, "bool")
    compare.eq.forall(9)(9, x, 0.1, out)
    assert out.tolist() == [True] * 9


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("offset", range(9))
def test_any_offset_of_the_output(gpu, dtype, offset):
    x = gpu.random(1003, dtype)
    out, mask = gpu.empty(1003, dtype, offset), gpu.empty(1003, "bool", offset)
    unary.neg(x, out=out)
    compare.gt(x, 0, out=mask)
    assert out.equal(-x)
    assert mask.equal(x > 0)


@pytest.mark.parametrize("dtype", FLOATS)
def test_axpy(gpu, dtype):
    for n, offset in product(SIZES, [0, 1]):
        x, y = gpu.random(n, dtype, offset), gpu.random(n, dtype)
        x[5:6], y[6:7] = float("nan"), float("inf")
        expected = y.double() + 0.25 * x.double()
        blas.axpy(0.25, x, y)
        gpu.assert_close(y, expected)


@pytest.mark.parametrize("n", SIZES)
def test_saxpy(gpu, n):
    x, y = gpu.random(n, "float32", 1), gpu.random(n, "float32")
    expected = y.double() + 2 * x.double()
    blas.saxpy(2, x, y)
    gpu.assert_close(y, expected)


@pytest.mark.parametrize("kernel", [blas.saxpy, blas.axpy], ids=["saxpy", "axpy"])
@pytest.mark.parametrize("shape", ODD_SHAPES)
def test_any_shape_visits_each_element_once(gpu, kernel, shape):
    n = sized(10_003, 2503)
    x, y = gpu.random(n, "float32"), gpu.random(n, "float32")
    expected = y.double() + 2 * x.double()
    kernel[shape](n, 2, x, y)
    gpu.assert_close(y, expected)
