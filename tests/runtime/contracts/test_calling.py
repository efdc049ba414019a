"""Calls of functions, against the fake driver."""

import gc
import inspect
import pickle
import struct
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.fake_arrays import FRESH, DLPack, Interface, Tensor, address_on, shaped
from support.paths import paths

import cudagen

MADE = address_on(0, FRESH)


def described(array):
    return type(array), array.like.shape, array.like.dtype.name


def test_outputs_are_allocated_filled_and_returned(case, cuda, kind, array):
    x = array(2, 3, 40)
    for _ in range(2):  # The second follows a plan.
        out, total = case.ops.shift(x)
        assert described(out) == (kind, (2, 3, 40), "float32")
        assert described(total) == (kind, (), "float64")
        assert (out.filled, total.filled) == (None, 0)
        launched = cuda.launches.pop()
        assert launched[2:4] == ((6, 1, 1), (64, 1, 1))
        assert launched.data == struct.pack(
            "qiQQfQQ", 6, 40, x.address, 0, 1, MADE, MADE
        )


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (
            [(2, 3, 40), (39,)],
            "ops.shift: bias has shape (39,), but cols is 40, from x of shape (2, 3, 40)",
        ),
        ([()], "ops.shift: x has shape (), but x[*rows, cols] has at least 1 axis"),
        ([(4,), (1, 4)], "ops.shift: bias has shape (1, 4), but bias[cols] has 1 axis"),
    ],
)
def test_a_wrong_shape_says_where_its_size_came_from(
    case, cuda, array, shapes, message
):
    case.ops.shift(array(2, 3, 40), array(40))
    with pytest.raises(ValueError) as error:
        case.ops.shift(*(array(*shape) for shape in shapes))
    assert str(error.value) == message
    assert len(cuda.launches) == 1


def test_arrays_that_share_a_star_have_the_same_axes(case, array):
    assert case.ops.saxpy(2, array(2, 4), array(2, 4)) is None
    for shape in (8,), (4, 2):
        with pytest.raises(ValueError, match=r"\*n is \(2, 4\), from x"):
            case.ops.saxpy(2, array(2, 4), array(*shape))


def test_a_struct_is_filled_and_strides_spare_a_copy(case, cuda, kind, array):
    a, b = kind(shaped((33, 64))[:, :20], offset=64), array(20, 17, offset=128)
    for _ in range(2):
        assert case.ops.matmul(a, b).like.shape == (33, 17)
        launched = cuda.launches.pop()
        assert launched[2:4] == ((2, 3, 1), (16, 16, 1))
        assert launched.data == struct.pack(
            "3Q4i", a.address, b.address, MADE, 33, 17, 20, 64
        )
    with pytest.raises(ValueError, match=r"requires `a.stride\(1\) == 1`.* is 33"):
        case.ops.matmul(kind(shaped((20, 33)).T), b)


def test_an_input_with_gaps_is_copied_unless_it_is_written(case, cuda, kind, array):
    gaps = kind(shaped((4, 8))[:, ::2])
    for _ in range(2):
        case.ops.saxpy(1, gaps, array(4, 4))
        assert struct.unpack("ifQQ", cuda.launches.pop().data)[2] == MADE
    with pytest.raises(ValueError, match="y is written, so it must be contiguous"):
        case.ops.saxpy(1, array(4, 4), gaps)


def test_the_first_member_whose_requirements_hold_runs(case, cuda, array):
    for cols, width in [(64, 64), (65, 1024), (3, 64), (1024, 1024)] * 2:
        case.ops.reverse(array(5, cols))
        assert cuda.launches.pop()[2:5] == ((5, 1, 1), (width, 1, 1), 4 * cols)
    with pytest.raises(ValueError, match=r"`cols <= WIDTH`; cols is 65.*WIDTH is 64"):
        case.ops.reverse(array(5, 65, dtype="float64"))
    with pytest.raises(TypeError, match=r"(?s)no member fits.*, and 1 more\n"):
        case.ops.reverse(array(5, 5, dtype="int32"))


def test_one_name_dispatches_on_alignment(forms, cuda, array):
    for n, offset, count in [(8, 0, 2), (8, 4, 8), (7, 0, 7), (16, 32, 4)] * 2:
        assert forms.twice(array(n, offset=offset)).like.shape == (n,)
        assert struct.unpack_from("i", cuda.launches.pop().data) == (count,)


def test_a_raw_launch_takes_the_only_member_with_no_requirement(build, cuda, tensor):
    source = """
    /// @call x[n]
    /// @threads n
    template <int N> __global__ void pick(int n, float* x) {}
    /// @call x[n]
    /// @require n == 1
    /// @threads n
    template <> __global__ void pick<1>(int n, float* x) {}
    """
    listed = '[tool.cudagen.files."a.cu"]\ninstantiate = ["pick<1>", "pick<0>"]'
    pick = build({"a.cu": source, "pyproject.toml": listed}).load().a.pick
    pick(tensor(1)), pick(tensor(2)), pick[1, 1](1, tensor(1))
    symbols = [pick.of(n).symbol for n in (1, 0, 0)]
    assert [launched.symbol for launched in cuda.launches] == symbols


def test_an_empty_grid_launches_nothing(case, cuda, array):
    case.ops.shift(array(1, 8))
    assert case.ops.reverse(array(0, 8)).like.shape == (0, 8)
    assert case.ops.shift(array(0, 8))[1].filled == 0
    assert len(cuda.launches) == 1


def test_a_contract_from_the_settings(case, array):
    steps, x = case.vendored.steps, array(10, dtype="int32")
    for out in steps(x), steps(in_=x), steps(**{"in": x}):
        assert (out.like.shape, out.like.dtype) == ((9,), "int32")
    assert "@brief Differences of neighbours.\n@param count" in steps.__doc__
    with pytest.raises(ValueError, match=r"out has shape \(10,\), but count - 1 is 9"):
        steps(x, out=array(10, dtype="int32"))


def test_a_passed_output_is_filled_and_binds_sizes(case, forms, cuda, array):
    for _ in range(2):
        total, out = array(dtype="float64"), array(5, dtype="int32")
        assert case.ops.shift(array(4), total=total)[1] is total
        assert total.filled == 0
        assert forms.count(7, out=out) is out
        assert cuda.launches.pop().data == struct.pack("qiiQ", 5, 7, 1, out.address)
    with pytest.raises(TypeError, match="nothing gives the size n; pass out"):
        forms.count(7)


def test_a_refused_call_leaves_a_passed_output_alone(case, array):
    case.ops.shift(array(4), None, 1.0, total=array(dtype="float64"))
    total = array(dtype="float64")
    with pytest.raises(OverflowError, match="gain"):
        case.ops.shift(array(4), None, 1e39, total=total)
    assert total.filled is None


def test_arguments_defaults_and_enums(forms, cuda, array):
    x = array(3, 2)
    for _ in range(2):
        forms.combine(x, forms.Mode.Multiply)
        forms.combine(by=np.float32(0.5), mode=forms.Mode.Add, x=x)
        assert forms.pairs(np.int64(3), x).like.shape == (3, 2)
    unpacked = [
        struct.unpack("iQifQ", cuda.launches[i].data)[2:4] for i in (0, 1, 3, 4)
    ]
    assert unpacked == [(1, 12), (0, 0.5)] * 2


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ((), {}, TypeError, r"shift\(x, bias=None, gain=1.0, \*, .*\) is missing x"),
        (("x", None, 1, "x"), {}, TypeError, "takes 3 arguments by position but got 4"),
        (("x",), {"gian": 1}, TypeError, "no parameter gian; did you mean gain"),
        (("x",), {"x": "x"}, TypeError, "got x twice"),
        ((3.0,), {}, TypeError, r"x\[\*rows, cols\] takes an array but got"),
        ((None,), {}, TypeError, "takes an array but got None"),
        (("x", None, "x"), {}, TypeError, "gain is `float`"),
        (("x",), {"total": "x"}, TypeError, "total is `double.` but got a float32"),
        (
            ("x",),
            {"dtype": "float16"},
            TypeError,
            "has no parameter dtype",
        ),
        ((np.zeros(4, "float32"),), {}, TypeError, "memory|GPU"),
    ],
)
def test_a_wrong_call(case, cuda, tensor, args, kwargs, error, message):
    def made(value):
        return tensor(4) if isinstance(value, str) and value == "x" else value

    with pytest.raises(error, match=message):
        case.ops.shift(*map(made, args), **{k: made(v) for k, v in kwargs.items()})
    assert not cuda.launches


def test_infinities_are_an_integers_limits_and_scratch_is_kept_back(forms, array):
    for _ in range(2):
        low, high = forms.extremes(array(5, dtype="int32"))
        assert (low.filled, high.filled) == (2**31 - 1, -(2**31))


def test_dtypes_that_the_pointers_do_not_tell(forms, array):
    for _ in range(2):
        same, mask = forms.untyped(array(5, dtype="float16"))
        assert (same.like.dtype, mask.like.dtype) == ("float16", "bool")
    with pytest.raises(TypeError, match="x is float32, but must be float16"):
        forms.untyped(array(5))


def test_the_caller_picks_an_open_dtype(forms, array):
    convert, x = forms.convert, array(5)
    for dtype in ["int32", np.float64, np.dtype("int32")] * 2:
        assert convert(x, dtype=dtype).like.dtype == dtype
    assert convert(x, out=array(5, dtype="float64")).like.dtype == "float64"
    assert convert(array(5, dtype="int32")).like.dtype == "float32"
    with pytest.raises(
        TypeError, match="out can be float64, int32; pass out= or dtype="
    ):
        convert(x)
    with pytest.raises(TypeError, match="can be float64, but not int32"):
        convert(x, out=array(5, dtype="float64"), dtype="int32")


def test_lets_and_the_device(forms, cuda, array):
    x, scale = array(100, offset=16), array(1, offset=32)
    for given in [None, scale] * 2:
        forms.derived(x, given)
        launched = cuda.launches.pop()
        pointers = (x.address, scale.address) if given else (0, 0)
        assert launched[2:4] == ((10, 1, 1), (128, 1, 1))
        assert launched.data == struct.pack(
            "i?QQf4xiiQ", 100, bool(given), *pointers, 10, -34, -33, MADE
        )


@pytest.mark.parametrize(
    ("n", "error", "message"),
    [
        (0, ValueError, "`4096 / n` has no value, as it divides by zero; n is 0"),
        (40, ValueError, "grid"),
        (70, OverflowError, "overflows 64 bits; n is 70"),
    ],
)
def test_arithmetic_that_fails(forms, cuda, array, n, error, message):
    forms.risky(array(2))
    with pytest.raises(error, match=message):
        forms.risky(array(n))
    assert len(cuda.launches) == 1


def test_a_size_that_overflows_its_parameter(case, array):
    case.ops.saxpy(1, array(8), array(8))
    with pytest.raises(OverflowError, match=r"n is `int`.*n is 2147483648, from x"):
        case.ops.saxpy(1, array(2**31), array(2**31))


def test_it_runs_where_its_arrays_are(case, cuda, libraries, tensor):
    for device, stream in [(0, 5), (1, 1007), (0, 0), (1, 1009)]:
        libraries["torch"] = stream
        out, _ = case.ops.shift(tensor(4, device=device))
        launched = cuda.launches.pop()
        assert (out.ordinal, launched.device, launched.stream) == (
            device,
            device,
            stream or 1,
        )
    with pytest.raises(ValueError, match="device"):
        case.ops.shift(tensor(4), tensor(4, device=1))


@pytest.mark.parametrize("other", [Interface, DLPack])
def test_another_library_passes_its_outputs(forms, cuda, other):
    x = other(shaped([5], "int32"))
    low, high = (other(shaped([], "int32"), offset=at) for at in (16, 32))
    with pytest.raises(TypeError, match=f"library of {other.__name__}; pass low="):
        forms.extremes(x)
    assert forms.extremes(x, low=low, high=high) == (low, high)
    filled = {call[1]: call[3] for call in cuda.calls if call[0] == "set"}
    assert bytes(filled[high.address + at] for at in range(4)) == struct.pack(
        "i", -(2**31)
    )
    assert ("allocate", 4) in cuda.calls


def test_a_kernel_with_no_contract_says_how_to_launch_it(forms, tensor):
    with pytest.raises(TypeError, match=r"k\[grid, block\].*or give it a contract"):
        forms.plain(tensor(1))


def test_it_shows_and_pickles_as_a_function(case):
    shift = case.ops.shift
    shown = "(x, bias=None, gain=1.0, *, out=None, total=None)"
    assert str(inspect.signature(shift)) == shown
    assert shift.__doc__.startswith(f"shift{shown} -> out[*rows, cols], total[]")
    assert list(inspect.signature(shift[1, 1]).parameters)[:2] == ["rows", "cols"]
    assert pickle.loads(pickle.dumps(shift)) is shift


def test_profile_sees_calls(case, cuda, tensor):
    case.ops.shift(tensor(3, 4))
    with cudagen.profile() as timings:
        case.ops.shift(tensor(3, 4))
    assert [each.count for each in timings.values()] == [1]


@paths
def test_new_shapes_and_keywords_follow_one_plan(case, cuda, array, extension):
    for cols in range(1, 40):
        case.ops.shift(array(cols + 1, cols), gain=cols / 2, bias=array(cols))
    assert [launched.native for launched in cuda.launches] == [False] + [True] * 38


@paths
def test_memory_does_not_grow_with_the_shapes_seen(case, cuda, array, extension):
    def call(sizes):
        for size in sizes:
            case.ops.shift(array(size, size + 1))
            del cuda.launches[:], cuda.calls[:]
        gc.collect()
        return sys.getallocatedblocks()

    before = call(range(1, 100))
    assert call(range(100, 1600)) - before < 500
    x = array(4)
    alive = [weakref.ref(each) for each in (x, *case.ops.shift(x))]
    del x
    assert [each() for each in alive] == [None] * 3


@paths
def test_many_threads(case, cuda, tensor, extension):
    def call(rows):
        return case.ops.shift(tensor(rows, rows % 7 + 1))[0].shape

    with ThreadPoolExecutor(8) as pool:
        shapes = list(pool.map(call, range(1, 400)))
    assert shapes == [(rows, rows % 7 + 1) for rows in range(1, 400)]
    assert (
        sorted(struct.unpack_from("qi", each.data) for each in cuda.launches) == shapes
    )


def test_a_read_only_array_is_not_written(case, tensor):
    case.ops.saxpy(1, tensor(4), tensor(4))
    with pytest.raises(ValueError, match="autograd is tracking"):
        case.ops.saxpy(1, tensor(4), Tensor(shaped([4]), read_only=True))


def test_an_array_of_bools_is_not_taken_for_a_number(build, cuda, tensor):
    source = """/// @call x[n] -> y[n]
    /// @threads n
    __global__ void k(const bool* x, bool* y) {}"""
    function = build({"a.cu": source}, "--no-cubin").load().a.k
    for _ in range(2):
        assert described(function(tensor(3, dtype="bool")))[1:] == ((3,), "bool")
