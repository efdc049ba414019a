"""Functions on a real GPU, with each library's own arrays."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cudagen

pytestmark = pytest.mark.gpu


@pytest.fixture
def case(build_here):
    return build_here("functions").load()


@pytest.fixture
def forms(build_here):
    return build_here("contracts").load().forms


@pytest.fixture(params=["torch", "cupy", "numba.cuda"])
def move(request):
    library = pytest.importorskip(request.param)
    if request.param == "torch":
        return lambda host: library.from_numpy(host).cuda()
    return library.asarray if request.param == "cupy" else library.to_device


def host(array):
    if hasattr(array, "copy_to_host"):
        return array.copy_to_host()
    return array.get() if hasattr(array, "get") else array.cpu().numpy()


def random(*shape, dtype="float32"):
    return np.random.default_rng(sum(shape)).integers(-9, 9, shape).astype(dtype)


def assert_equal(got, expected):
    np.testing.assert_array_equal(host(got), expected, strict=True)


def test_outputs_defaults_and_errors(case, move):
    for shape in [(2, 3, 40), (2, 3, 40), (1, 5, 700), (9,)]:
        x, bias = random(*shape), random(shape[-1])
        out, total = case.ops.shift(move(x))
        assert type(out) is type(total) is type(move(x))
        assert_equal(out, x)
        assert host(total).item() == x.sum()
        assert_equal(case.ops.shift(move(x), move(bias), gain=2)[0], 2 * x + bias)
    with pytest.raises(ValueError, match=r"bias has shape \(39,\), but cols is 40"):
        case.ops.shift(move(random(2, 3, 40)), move(random(39)))


def test_written_inputs_and_raw_launches(case, move):
    x, y, saxpy = move(random(8)), move(random(8)), case.ops.saxpy
    for _ in range(2):
        saxpy(2, x, y)
        saxpy[1, 32](8, 1.0, x, y)
        with pytest.raises(ValueError, match="needs 9"):
            saxpy[1, 32](9, 2.0, x, y)
        with pytest.raises(ValueError, match=r"\*n is \(2, 4\)"):
            saxpy(2, move(random(2, 4)), y)
    saxpy[1, 8](9, 1.0, cudagen.raw(x), cudagen.raw(y))
    assert_equal(y, 8 * random(8))


def skip_unless_numba_can_copy(view):
    """Numba compiles a kernel to copy a view, which 0.30 cannot do beside NumPy 2.5."""
    if hasattr(view, "setitem"):
        try:
            view.setitem(slice(None), view)
        except AttributeError as error:
            pytest.skip(f"Numba cannot compile a kernel: {error}")


def test_strides_and_copies(case, forms, move):
    skip_unless_numba_can_copy(move(random(2, 4))[:, :2])
    a, b = random(33, 64), random(20, 17)
    for cols in [slice(20), slice(3, 23), slice(20)]:
        view = move(a)[:, cols]
        assert case.ops.matmul.explain(view, move(b)).values["lda"] == 64
        assert_equal(case.ops.matmul(view, move(b)), a[:, cols] @ b)
        assert_equal(case.ops.reverse(view), a[:, cols][:, ::-1])
        assert_equal(forms.row_sums(view[:, ::3]), a[:, cols][:, ::3].sum(1))


def test_families_and_settings(case, forms, move):
    for shape in [(3, 64), (3, 65), (0, 8), (2, 1024), (7, 1)]:
        assert_equal(case.ops.reverse(move(random(*shape))), random(*shape)[:, ::-1])
    with pytest.raises(ValueError, match="`cols <= WIDTH`"):
        case.ops.reverse(move(random(3, 65, dtype="float64")))
    x = random(10, dtype="int32")
    assert_equal(case.vendored.steps(move(x)), np.diff(x))
    for start in [0, 1, 4] * 2:
        assert_equal(forms.twice(move(random(400))[start:]), 2 * random(400)[start:])
    for dtype in ["int32", "float64"] * 2:
        assert_equal(
            forms.convert(move(random(5)), dtype=dtype), random(5, dtype=dtype)
        )


def test_fills_scratch_dtypes_and_lets(forms, move):
    for n in 1000, 77, 0:
        x = random(n, dtype="int32")
        low, high = (host(each).item() for each in forms.extremes(move(x)))
        assert (low, high) == (x.min(initial=2**31 - 1), x.max(initial=-(2**31)))
    for _ in range(2):
        x = random(100, dtype="float16")
        same, mask = forms.untyped(move(x))
        assert_equal(same, x), assert_equal(mask, x > 0)
        x, scale = random(100), np.float32([3])
        assert_equal(forms.derived(move(x), move(scale)), 3 * x + (10 - 34 - 33))


class Foreign:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = (
            array,
            array.__cuda_array_interface__,
        )


def test_another_librarys_outputs_are_filled_by_the_driver(forms, cupy):
    x = random(1000, dtype="int32") + 20
    low, high = (Foreign(cupy.zeros((), "int32")) for _ in range(2))
    forms.extremes(Foreign(cupy.asarray(x)), low=low, high=high)
    assert (low.array.item(), high.array.item()) == (x.min(), x.max())


def test_torchs_streams_and_graphs(case, torch):
    x, side = torch.ones(5, 40, device="cuda"), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(2):
            torch.cuda._sleep(10**7)
            assert case.ops.shift(x.add_(1))[1].item() == x.sum().item()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        planned, copied = case.ops.shift(x), case.ops.shift(x.t(), gain=2.0)
    for value in 5, 7:
        x.fill_(value)
        graph.replay()
        assert (planned[1].item(), copied[1].item()) == (200 * value, 400 * value)


def test_cupys_graphs(case, cupy):
    x = cupy.ones((5, 40), "float32")
    with cupy.cuda.Stream() as stream:
        case.ops.shift(x)  # Its pool now has memory for this stream.
        stream.begin_capture()
        _, total = case.ops.shift(x)
        graph = stream.end_capture()
        for value in 5, 7:
            x.fill(value)
            graph.launch(stream)
            assert total.item() == 200 * value


def test_outputs_are_contiguous_whatever_the_inputs_format(case, torch):
    ambiguous = torch.ones(2, 1, 3, 4, device="cuda").to(
        memory_format=torch.channels_last
    )
    last = torch.randn(2, 5, 3, 4, device="cuda").to(memory_format=torch.channels_last)
    negated = torch.randn(4, 4, device="cuda", dtype=torch.complex64).conj().imag
    for x in [
        ambiguous,
        last,
        negated,
        negated[0, :1],
        last[:1, :1, :1].expand(2, 2, 2, 4),
    ] * 2:
        out, _ = case.ops.shift(x)
        assert out.is_contiguous() and out.equal(x)


def test_a_gradient_is_never_lost_in_silence(case, torch):
    x = torch.ones(2, 4, device="cuda")
    bias = torch.nn.Parameter(torch.ones(4, device="cuda"))
    for _ in range(2):
        with torch.no_grad():
            assert not case.ops.shift(x, bias)[0].requires_grad
        out, _ = case.ops.shift(x, bias)
        assert out.tolist() == [[2] * 4] * 2
        with pytest.raises(RuntimeError, match="@backward"):
            (out.sum() + bias.sum()).backward()


def test_many_threads(case, torch):
    def call(rows):
        with torch.cuda.stream(torch.cuda.Stream()):
            return case.ops.shift(torch.ones(rows, 9, device="cuda"))[1].item()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, range(500))) == [9 * rows for rows in range(500)]
