"""The library where arrays overlap, and under torch's own settings."""

import pytest
from support.library import DEVICE, gpu_or_emulator, sized

import cudagen
from generated import basics, binary, blas, reduce, rows, unary

pytestmark = gpu_or_emulator


@pytest.mark.parametrize("turn", range(2))  # The second meets the plans of the first.
def test_overlapping_arrays(torch, turn):
    side = sized(4096, 256)
    m = torch.randn(side, side, device=DEVICE)
    basics.transpose(m, out=torch.empty_like(m))
    expected = m.t().clone()
    assert basics.transpose(m, out=m).equal(expected)

    x = torch.randn(sized(1 << 24, 1 << 16), device=DEVICE)
    binary.add(x[:-1], x[1:], out=torch.empty_like(x[1:]))
    expected = x[:-1] + x[1:]
    assert binary.add(x[:-1], x[1:], out=x[1:]).equal(expected)

    t = torch.tensor(5.0, device=DEVICE)
    reduce.sum(t, out=torch.empty_like(t))
    assert reduce.sum(t, out=t) == 5


def test_what_is_in_place_is_not_copied(torch):
    x = torch.randn(64, 4096, device=DEVICE)
    for told in (
        unary.gelu.explain(x, out=x),
        binary.mul.explain(x, x, out=x),
        binary.sub.explain(1, x, out=x),
        blas.axpy.explain(2, x, x),
        blas.saxpy.explain(2, x, x),
        basics.cast.explain(x, out=x.view(torch.int32)),
        *(
            f.explain(y, out=y)
            for f in (rows.softmax, rows.layer_norm, rows.rms_norm)
            for y in (x, x.view(-1, 32))
        ),
    ):
        assert not told.copied


@pytest.mark.gpu
def test_arrays_of_other_libraries_are_copied_too(cupy):
    class Foreign:
        def __init__(self, array):
            self.__cuda_array_interface__ = array.__cuda_array_interface__

    m = cupy.random.rand(4096, 4096, dtype="float32")
    expected = m.T.copy()
    basics.transpose(Foreign(m), out=Foreign(m))
    assert (m == expected).all()


@pytest.mark.gpu
def test_unsigned_integers_are_not_read_as_signed(cupy):
    with pytest.raises(TypeError, match="uint32"):
        reduce.max(cupy.array([1, 3_000_000_000, 7], "uint32"))


@pytest.fixture
def deterministic(torch):
    yield torch.use_deterministic_algorithms
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("n", [0, 5, 4097, sized(30_000_001, 20_001)])
def test_sums_in_deterministic_mode(gpu, deterministic, dtype, n):
    x, y = gpu.random(n, dtype), gpu.random(n, dtype, 1)
    ordered = reduce.ordered_sum(x), reduce.ordered_dot(x, y)
    gpu.assert_close(ordered[0], x.double().sum(), slack=32 * n**0.5)
    gpu.assert_close(ordered[1], x.double() @ y.double(), slack=96 * n**0.5)
    deterministic(True)
    assert len(reduce.sum.explain(x).steps) == 2
    for offset in range(3):
        x, y = (gpu.empty(n, dtype, offset).copy_(each) for each in (x, y))
        assert (reduce.sum(x), reduce.dot(x, y)) == ordered
        assert reduce.sum(x.long()) == x.long().sum()


@pytest.mark.parametrize("cols", [64, 77, sized(20_001, 2051)])
def test_a_model_trains_in_deterministic_mode(torch, deterministic, cols):
    def train():
        torch.manual_seed(0)
        x, target = torch.randn(2, sized(3000, 12), cols, device=DEVICE)
        weights = [torch.rand(cols, device=DEVICE, requires_grad=True) for _ in "wbg"]
        optimizer, losses = torch.optim.Adam(weights, lr=0.05), []
        for _ in range(4):
            hidden = unary.gelu(rows.layer_norm(x, *weights[:2]))
            error = binary.sub(rows.rms_norm(hidden, weights[2]), target)
            loss = reduce.dot(error, error) + reduce.sum(rows.softmax(hidden))
            optimizer.zero_grad(), loss.backward(), optimizer.step()
            losses.append(loss.item())
        return losses, [each.grad.tolist() for each in weights]

    deterministic(True)
    losses, _ = first = train()
    assert losses[-1] < 0.95 * losses[0] and train() == first


IN_FLOAT32 = "square cube rsqrt reciprocal exp expm1 log log2 log1p softplus pow"
IN_FLOAT32 += " softmax layer_norm rms_norm"
UNCHANGED = "abs neg sign relu ceil floor sqrt sin cos tanh sigmoid gelu silu"
UNCHANGED += " add sub mul div min max"


@pytest.mark.parametrize("name", [*IN_FLOAT32.split(), *UNCHANGED.split()])
def test_autocast_and_vmap(torch, name):
    module = next(each for each in (unary, binary, rows) if hasattr(each, name))
    function, x = getattr(module, name), torch.rand(3, 2, 8, device=DEVICE).bfloat16()
    args = [x + 1] * (2 if module is binary else 1)
    with torch.autocast(DEVICE, torch.bfloat16):
        y = function(*args)
    wanted = torch.float32 if name in IN_FLOAT32.split() else torch.bfloat16
    assert y.dtype == wanted and y.equal(function(*(a.to(wanted) for a in args)))
    # Without `@batch`, an empty batch raises.
    assert torch.vmap(function)(*(a[:0] for a in args)).shape == (0, 2, 8)
    assert torch.vmap(function)(*args).equal(function(*args))


@pytest.mark.parametrize("view", [lambda y: y, cudagen.strided])
def test_a_launch_that_spoils_a_saved_tensor_is_noticed(torch, view):
    weight = torch.ones(8, device=DEVICE, requires_grad=True)
    for _ in range(4):  # The later ones follow a plan.
        x, y = torch.ones(8, device=DEVICE), torch.ones(8, device=DEVICE)
        read, written = (weight * x).sum(), (weight * y).sum()
        blas.saxpy[1, 8](8, 2.0, x, view(y))
        read.backward()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            written.backward()


def test_a_launch_on_inference_tensors(torch):
    with torch.inference_mode():
        x, y = torch.ones(2, 8, device=DEVICE)
    for _ in range(3):
        blas.saxpy[1, 8](8, 2.0, x, y)
    assert y.tolist() == [7] * 8


@pytest.fixture
def green_stream(torch, hopper):
    """A stream whose context has too few multiprocessors for a cluster of eight."""
    from cuda.bindings import driver

    torch.zeros(1, device="cuda")
    _, whole = driver.cuDeviceGetDevResource(0, driver.CUdevResourceType(1))
    ignore_coscheduling = 1
    _, (part, *_), *_ = driver.cuDevSmResourceSplitByCount(
        1, whole, ignore_coscheduling, 4
    )
    description = driver.cuDevResourceGenerateDesc([part], 1)[1]
    _, green = driver.cuGreenCtxCreate(description, 0, 1)
    return torch.cuda.ExternalStream(int(driver.cuGreenCtxStreamCreate(green, 1, 0)[1]))


@pytest.mark.gpu
@pytest.mark.parametrize("cols", [16384, 65536, 262144])
def test_long_rows_in_a_small_green_context(torch, green_stream, cols):
    x = torch.randn(4, cols, device="cuda", requires_grad=True)

    def results(softmax, rms_norm):
        ys = softmax(x), rms_norm(x)
        return [*ys, *(torch.autograd.grad(y, x, x.detach().flip(0))[0] for y in ys)]

    expected = results(
        lambda x: x.softmax(-1), lambda x: torch.rms_norm(x, [cols], None, 1e-5)
    )
    whole = rows.softmax.explain(x).cluster
    for stream in [torch.cuda.current_stream(), green_stream] * 2:
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            got = results(rows.softmax, rows.rms_norm)
            cluster = rows.softmax.explain(x).cluster or (1, 1, 1)
            stream.synchronize()
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-5)
    assert cluster < whole or whole[0] <= 4
