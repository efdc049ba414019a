"""fill, cast and transpose, which must be exact."""

from itertools import product

import pytest
from support.library import gpu_or_emulator, sized

from generated import basics

pytestmark = gpu_or_emulator

FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = [*FLOATS, "int32", "int64", "int8", "uint8", "bool"]
SIZES = [0, 1, 15, 16, 17, sized(100_003, 5003)]


@pytest.mark.parametrize("dtype", DTYPES)
def test_fill(gpu, dtype):
    values = {"bool": [True, False], "int64": [2**62 + 1]}.get(dtype, [3])
    if dtype in FLOATS:
        values += [0.1, float("-inf")]
    for n, offset, value in product(SIZES, [0, 1], values):
        out = gpu.empty(n, dtype, offset)
        basics.fill(out, value)
        assert out.equal(gpu.torch.full_like(out, value))


@pytest.mark.parametrize(("source", "target"), list(product(DTYPES, DTYPES)))
def test_cast(gpu, source, target):
    for n, (first, second) in product(SIZES, [(0, 0), (1, 0), (0, 1)]):
        x, out = gpu.random(n, source, first), gpu.empty(n, target, second)
        if source in FLOATS:
            # torch rounds float64 by way of float32, so give it nothing to lose.
            x.copy_(x.float().abs() if target == "uint8" else x.float())
        basics.cast(x, out=out)
        assert out.equal(x.to(out.dtype))
        made = basics.cast(x, dtype=out.dtype)
        assert made.dtype == out.dtype and made.equal(out)


@pytest.mark.parametrize(("source", "target"), list(product(FLOATS, FLOATS)))
def test_cast_of_extremes(gpu, source, target):
    x = gpu.extremes(source)
    out = gpu.empty(len(x), target)
    basics.cast[1, 32](len(x), x, out)
    gpu.torch.testing.assert_close(out, x.to(out.dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("dtype", "bits"), [("float16", 10), ("bfloat16", 7)])
def test_cast_rounds_float64_once(gpu, dtype, bits):
    just_past_a_tie = 1 + 2 ** -(bits + 1) + 2**-40
    x, out = gpu.empty(5, "float64").fill_(just_past_a_tie), gpu.empty(5, dtype)
    basics.cast[1, 32](5, x, out)
    assert out.tolist() == [1 + 2**-bits] * 5


@pytest.mark.parametrize("dtype", DTYPES)
def test_transpose(gpu, dtype):
    shapes = (0, 5), (5, 0), (1, 1), (1, 999), (64, 64), (80, 208), (65, 64), (301, 97)
    for (rows, cols), (first, second) in product(shapes, [(0, 0), (1, 0), (0, 1)]):
        x = gpu.random(rows * cols, dtype, first).view(rows, cols)
        out = gpu.empty(rows * cols, dtype, second).view(cols, rows)
        basics.transpose(x, out=out)
        assert out.equal(x.t()) and basics.transpose(x).equal(out)


@pytest.mark.parametrize("shape", [(1, 1), (3, 33), (2, 1024), (sized(5000, 50), 64)])
@pytest.mark.parametrize("cols", [208, 209])
def test_transpose_with_any_shape(gpu, shape, cols):
    count = 136 if shape != (1, 1) else sized(136, 8)  # One thread is slow to emulate.
    x = gpu.random(count * cols, "bfloat16").view(count, cols)
    out = gpu.empty(count * cols, "bfloat16").view(cols, count)
    basics.transpose[shape](count, cols, x, out)
    assert out.equal(x.t())
