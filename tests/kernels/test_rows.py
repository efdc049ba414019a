"""softmax, layer_norm and rms_norm, against float64."""

from itertools import product
from math import inf, nan

import pytest
from support.library import emulator_only, gpu_or_emulator, sized

from generated import rows

pytestmark = gpu_or_emulator

FLOATS = ["float16", "bfloat16", "float32", "float64"]
NAMES = ["softmax", "layer_norm", "rms_norm"]
# Around a pack, around what a warp and a block hold, and past what a cluster holds.
WIDTHS = [
    1,
    7,
    8,
    15,
    33,
    68,
    103,
    105,
    128,
    137,
    511,
    512,
    513,
    1023,
    1024,
    1025,
    4104,
]
WIDTHS += sized([32768, 50257, 262_147], [32768, 33_001])
SHORT_WIDTHS = sized([*range(1, 70), 9000, 33_001], [*range(1, 20), 31, 32, 33, 64, 69])
EPS = 2**-16


def softmax(x):
    return x.softmax(1)


def rms_norm(x, weight):
    scaled = x / (x.square().mean(1, keepdim=True) + EPS).sqrt()
    return scaled if weight is None else scaled * weight


def layer_norm(x, weight, bias):
    scaled = rms_norm(x - x.mean(1, keepdim=True), weight)
    return scaled if bias is None else scaled + bias


REFERENCES = {"softmax": softmax, "layer_norm": layer_norm, "rms_norm": rms_norm}


@pytest.fixture
def check(gpu):
    def check(name, x, vectors=None, *, out=None, shape=None, slack=64):
        kernel, (count, cols) = getattr(rows, name), x.shape
        if vectors is None:
            wanted = {"softmax": 0, "layer_norm": 2, "rms_norm": 1}[name]
            vectors = [gpu.random(cols, x.dtype) for _ in range(wanted)]
        if out is None and shape:
            out = gpu.empty(x.numel(), x.dtype).view_as(x)
        wide = [v if v is None else v.double() for v in (x, *vectors)]
        expected = REFERENCES[name](*wide)
        inputs = x, *vectors, *[EPS] * (name != "softmax")
        if shape:
            kernel[shape](count, cols, *inputs, out)
        else:
            out = kernel(*inputs, out=out)
        if name == "softmax":  # Its results shrink as the row grows.
            slack /= max(cols, 1) * 4
            slack += 8 * expected.nan_to_num().max().item() if x.numel() else 0
        gpu.assert_close(out, expected, slack)

    return check


@pytest.mark.parametrize(("name", "dtype"), list(product(NAMES, FLOATS)))
def test_every_width_and_alignment(gpu, check, name, dtype):
    for cols, (first, second) in product(WIDTHS, [(0, 0), (1, 0), (0, 1)]):
        x = gpu.random(5 * cols, dtype, first).view(5, cols)
        check(name, x, out=gpu.empty(5 * cols, dtype, second).view(5, cols))


@pytest.mark.parametrize(("name", "dtype"), list(product(NAMES, FLOATS)))
def test_many_rows_of_every_short_width(gpu, check, name, dtype):
    for cols in SHORT_WIDTHS:
        x = gpu.random(131 * cols, dtype).view(131, cols)
        check(name, x, out=x)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("block", [5, 32, 100, 256])
def test_a_launch_in_clusters(gpu, hopper, name, block):
    kernel, x = getattr(rows, name), gpu.random(7 * 3001, "float32").view(7, 3001)
    rest = {"softmax": [], "layer_norm": [None, None, EPS], "rms_norm": [None, EPS]}[
        name
    ]
    for grid in 4, 28:
        out = gpu.empty(x.numel(), x.dtype).view_as(x)
        kernel.configure(grid, block, cluster=4)(7, 3001, x, *rest, out)
        gpu.torch.testing.assert_close(out, kernel(x, *rest))


@emulator_only
@pytest.mark.parametrize(("name", "dtype"), list(product(NAMES, FLOATS)))
def test_a_call_spreads_a_long_row_over_a_cluster(gpu, hopper, check, name, dtype):
    """The target that is emulated by default has no clusters."""
    for cols in 16_392, 20_001:
        x = gpu.random(2 * cols, dtype).view(2, cols)
        assert getattr(rows, name).explain(x).cluster[0] > 1
        check(name, x)


@pytest.mark.parametrize(("name", "dtype"), list(product(NAMES, FLOATS[:3])))
def test_rows_in_shared_memory(gpu, hopper, check, name, dtype):
    """Eight rows of an odd length start at every offset from a pack."""
    for count, cols in (8, 1029), (33, 1032), (33, 2503), (sized(33, 2), 41_003):
        x = gpu.random(count * cols, dtype).view(count, cols)
        assert "Staged" in getattr(rows, name).explain(x).kernel.name
        check(name, x, out=gpu.empty(count * cols, dtype, 3).view(count, cols))
        x[0, 0], x[1, -1] = nan, -inf
        check(name, x, out=x)


@pytest.mark.parametrize(("name", "size"), list(product(NAMES, [(0, 8), (3, 0)])))
def test_empty(gpu, check, name, size):
    check(name, gpu.empty(0, "float32").view(size), shape=(1, 32))
    check(name, gpu.empty(0, "float32").view(size))


def test_a_launch_by_name_takes_the_largest_block(gpu):
    assert all(getattr(rows, name).max_active_blocks(1024) for name in NAMES)


def test_any_leading_axes_and_the_defaults(gpu):
    x = gpu.random(2 * 3 * 100, "float32").view(2, 3, 100)
    close, functional = gpu.torch.testing.assert_close, gpu.torch.nn.functional
    close(rows.softmax(x[0, 0]), x[0, 0].softmax(-1))
    close(rows.softmax(x.transpose(1, 2)), x.transpose(1, 2).softmax(-1))
    close(rows.layer_norm(x), functional.layer_norm(x, [100]))
    close(rows.rms_norm(x, x[0, 0]), functional.rms_norm(x, [100], x[0, 0], 1e-5))


@pytest.mark.parametrize(("name", "dtype"), list(product(NAMES, FLOATS)))
def test_nan_and_infinities_stay_in_their_row(gpu, check, name, dtype):
    for cols in 21, 2048, sized(20_000, 3000):
        x = gpu.random(6 * cols, dtype).view(6, cols)
        x[0, 3], x[1, -2], x[2, cols // 2 :], x[3] = nan, inf, -inf, -inf
        check(name, x)
        check(name, x, shape=(1, 32))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "shape",
    [(1, 1), (3, 33), (2, 100), (4, 1024), (100, 64), (9, (160, 2)), (3, (4, 32))],
)
def test_any_shape_and_in_place(gpu, check, name, shape):
    for cols in sized((5000, 5001), (200, 201) if shape == (1, 1) else (1200, 1201)):
        x = gpu.random(9 * cols, "bfloat16").view(9, cols)
        check(name, x, out=x, shape=shape)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("cols", [16, 21, 128, 301, 1024, 1027])
def test_weight_and_bias_may_be_absent_or_unaligned(gpu, hopper, check, dtype, cols):
    x = gpu.random(3 * cols, dtype).view(3, cols)
    choices = None, gpu.random(cols, dtype), gpu.random(cols, dtype, 1)
    for weight in choices:
        check("rms_norm", x, [weight])
        for bias in choices:
            check("layer_norm", x, [weight, bias])


@pytest.mark.parametrize("shift", [-1e4, 1e4])
def test_softmax_of_large_values(gpu, check, shift):
    check("softmax", gpu.random(3 * 1000, "float32").add_(shift).view(3, 1000))


@pytest.mark.parametrize("shape", [None, (2, 100)])
@pytest.mark.parametrize("cols", [7, 100, 1000, 4097])
def test_layer_norm_far_from_zero(gpu, check, cols, shape):
    # E[x^2] - mean^2 would lose every digit, and a rounded mean would lose four.
    x = gpu.random(6 * cols, "float32").view(6, cols)
    x[::2] += 1e4
    check("layer_norm", x, shape=shape)


@pytest.mark.parametrize("cols", [7, 100, 768, 3584, 50_257])
def test_layer_norm_of_a_constant_row_is_zero(gpu, cols):
    for dtype, value in ("float32", 1000.1), ("float32", 1234567), ("float16", 1000.5):
        assert not rows.layer_norm(gpu.empty(cols, dtype).fill_(value)).any()
