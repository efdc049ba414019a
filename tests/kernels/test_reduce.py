"""Reductions, against float64."""

from itertools import product
from math import inf, isnan, nan

import pytest
from support.library import gpu_or_emulator, sized

from generated import reduce

pytestmark = gpu_or_emulator

FLOATS = ["float16", "bfloat16", "float32", "float64"]
NUMBERS = [*FLOATS, "int32", "int64"]
SIZES = [0, 1, 7, 8, 9, 4096, sized(1_000_003, 20_003)]
MANY = sized(100_003, 10_003)
STARTS = {"sum": 0, "dot": 0, "min": inf, "max": -inf}
INTEGER_STARTS = {"sum": 0, "dot": 0, "min": 2**63 - 1, "max": -(2**63)}


@pytest.fixture
def run(gpu):
    def run(name, *arrays, shape=None, start=None):
        kernel, x = getattr(reduce, name), arrays[0]
        if not shape:
            return kernel(*arrays).item()
        if x.is_floating_point():
            dtype = "float64" if x.itemsize == 8 else "float32"
            out = gpu.empty(1, dtype).fill_(STARTS[name])
        else:
            out = gpu.empty(1, "int64").fill_(INTEGER_STARTS[name])
        if start is not None:
            out.fill_(start)
        kernel[shape](len(x), *arrays, out)
        return out.item()

    return run


def total_of(terms, dtype):
    """What a sum must equal. Its error is bounded by the terms, which may cancel."""
    if dtype not in FLOATS:
        return terms.sum().item()
    eps = 2**-52 if dtype == "float64" else 2**-23
    return pytest.approx(terms.sum().item(), abs=4 * eps * terms.abs().sum().item())


@pytest.mark.parametrize("dtype", NUMBERS)
def test_sum_and_dot(gpu, run, dtype):
    for n, (first, second) in product(SIZES, [(0, 0), (1, 0), (0, 3)]):
        x, y = gpu.random(n, dtype, first), gpu.random(n, dtype, second)
        assert run("sum", x) == total_of(gpu.wide(x), dtype)
        assert run("dot", x, y) == total_of(gpu.wide(x) * gpu.wide(y), dtype)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_min_and_max(gpu, run, dtype):
    for n, offset in product(SIZES[1:], [0, 1]):
        # All of one sign, so that a wrong identity shows.
        x = gpu.random(n, dtype, offset).abs_().add_(1)
        assert run("min", x) == x.min().item()
        assert run("max", x.neg_()) == x.max().item()


@pytest.mark.parametrize("name", ["sum", "min", "max"])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_no_elements_leave_the_starting_value(gpu, run, name, dtype):
    assert run(name, gpu.empty(0, dtype), shape=(1, 256), start=5) == 5
    starts = STARTS if dtype in FLOATS else INTEGER_STARTS
    assert run(name, gpu.empty(0, dtype)) == starts[name]


@pytest.mark.parametrize("dtype", FLOATS)
def test_one_nan_or_infinity_is_found_anywhere(gpu, run, dtype):
    for offset, place in product([0, 1], [0, 5, sized(70_001, 7001), MANY - 1]):
        x = gpu.random(MANY, dtype, offset)
        x[place] = gpu.torch.finfo(x.dtype).max
        assert (run("has_nan", x), run("has_inf", x)) == (False, False)
        x[place] = nan
        assert (run("has_nan", x), run("has_inf", x)) == (True, False)
        assert all(isnan(run(name, x)) for name in ("sum", "min", "max"))
        assert isnan(run("dot", x, x))
        for value, extreme in [(inf, "max"), (-inf, "min")]:
            x[place] = value
            assert (run("has_nan", x), run("has_inf", x)) == (False, True)
            assert run("sum", x) == run(extreme, x) == value


@pytest.mark.parametrize("name", ["has_nan", "has_inf"])
def test_no_elements_hold_nothing(gpu, run, name):
    assert run(name, gpu.empty(0, "float32")) is False


@pytest.mark.parametrize(
    ("dtype", "value"), [("float16", 1024), ("bfloat16", 1), ("int32", 2**20)]
)
def test_totals_outgrow_the_element_type(gpu, run, dtype, value):
    x = gpu.empty(MANY, dtype).fill_(value)
    assert run("sum", x) == MANY * value
    assert run("dot", x, x) == MANY * value**2


@pytest.mark.parametrize(
    "shape", [(1, 1), (3, 33), (7, 100), (2, 1024), (sized(5000, 200), 64)]
)
def test_any_shape(gpu, run, shape):
    x = gpu.random(MANY, "int32").abs_().add_(1)
    assert run("sum", x, shape=shape) == x.sum().item()
    assert run("min", x, shape=shape) == x.min().item()
    assert run("max", x, shape=shape) == x.max().item()
