"""Views, std::array and tags; and what a module holds but does not show."""

import ctypes
import pickle
import struct

import numpy as np
import pytest
from support.fake_arrays import FRESH, Interface, Tensor, address_on, shaped
from support.paths import paths
from support.trees import IS_WINDOWS

import cudagen
from cudagen import stdlib

SOURCE = """
#include <cuda/std/array>
#include <cuda/std/mdspan>
#include <cuda/std/span>
#include <array>
#include <type_traits>
namespace cs = cuda::std;
using Plane = cs::dextents<int, 2>;
using Columns = cs::layout_left;
struct Node { cs::span<const Node> children; };
struct Scaled : cs::default_accessor<float> { float by; };
struct Padded {
  template <class E> struct mapping : cs::layout_right::mapping<E> {
    using layout_type = Padded;
    __device__ int operator()(int row, int col) const { return 64 * row + col; }
  };
};
template <class T> struct complex { T re, im; };
template <int N> struct AVeryLongNameForSomeParameters { int n; };
template <class T> struct Pair { T a, b; };
struct Empty {};

#define TAKE(name, ...) __global__ void name(__VA_ARGS__ v) {}
TAKE(three, cs::span<float, 3>) TAKE(vectors, cs::span<float4>) TAKE(tree, Node)
TAKE(points, cs::mdspan<float2, cs::dextents<int, 1>, cs::layout_stride>)
TAKE(columns, cs::mdspan<float, Plane, Columns>)
TAKE(narrow, cs::mdspan<float, cs::extents<size_t, cs::dynamic_extent, 3>>)
TAKE(strided, cs::mdspan<float, cs::dextents<unsigned, 2>, cs::layout_stride>)
TAKE(scaled, cs::mdspan<float, Plane, cs::layout_right, Scaled>)
TAKE(padded, cs::mdspan<float, Plane, Padded>) TAKE(number, complex<float>)
TAKE(rows, cs::mdspan<float, Plane>) TAKE(over, cs::span<float>) TAKE(over, void*)
TAKE(signed_, cs::mdspan<float, Plane, cs::layout_stride>)
TAKE(first, AVeryLongNameForSomeParameters<1>) TAKE(second, AVeryLongNameForSomeParameters<2>)
TAKE(pointers, std::array<float*, 2>) TAKE(pair, Pair<float>) TAKE(nothing, Pair<Empty>)

/// @call x[rows, cols], bias[cols] = None -> y[cols, rows]
/// @let taps = (1, rows)
/// @threads rows
__global__ void flip(cs::mdspan<const float, Plane, cs::layout_stride> x, cs::span<const float> bias,
                     std::array<int, 2> taps, std::true_type, cs::mdspan<float, Plane> y) {}

/// @call x[m, n] -> y[m, n]
/// @require x.stride(0) > 0
/// @threads m
__global__ void dense(cs::mdspan<const float, Plane> x, cs::mdspan<float, Plane> y) {}

/// @call x, fast
/// @grid 1
/// @block 1
template <int RANK, bool FAST>
__global__ void ranked(cs::mdspan<float, cs::dextents<int, RANK>> x, std::bool_constant<FAST> fast) {}
#ifdef __CUDACC_RTC__
#define RANKED(R, F) template __global__ void ranked<R, F>(cs::mdspan<float, cs::dextents<int, R>>, std::bool_constant<F>);
RANKED(1, false) RANKED(2, false) RANKED(2, true)
#else
void host() { ranked<1, false><<<1, 1>>>({}, {}); ranked<2, false><<<1, 1>>>({}, {}); ranked<2, true><<<1, 1>>>({}, {}); }
#endif

namespace cub::detail {
struct Policy { int items; };
__global__ void Sweep(Policy policy) {}
}
"""
HERE = address_on(0)
GRID = np.zeros((4, 6), "float32")


@pytest.fixture
def needs_mdspan(toolkit):
    if toolkit.version < (12, 4):
        pytest.skip("this toolkit's libcu++ is too old")


@pytest.fixture
def views(build, needs_mdspan):
    return build("views", "--compiler", "nvrtc").load().views


@pytest.fixture
def built(build, needs_mdspan):
    return build({"a.cu": SOURCE})


@pytest.fixture
def a(built):
    return built.load().a


def test_the_case(views):
    x = Interface("float32")
    assert views.pick.pack(x, (1, 2, 3), x) == struct.pack(
        "<QQ3i4xQ", HERE, 8, 1, 2, 3, HERE
    )
    assert views.corner.pack(Interface(GRID)) == struct.pack("<Q2i", HERE, 4, 6)
    with pytest.raises(ValueError, match=r"shape \(8,\); pass one of 2 axes"):
        views.corner.pack(x)
    with pytest.raises(TypeError, match="a float64 array"):
        views.corner.pack(Interface(GRID.astype("float64")))
    assert max(map(len, dir(views))) < 20


@pytest.mark.parametrize(
    ("name", "like", "layout", "numbers"),
    [
        ("three", GRID[0, :3], "", ()),
        ("vectors", GRID, "Q", (6,)),
        ("points", GRID[:, :2], "2i", (4, 3)),
        ("columns", GRID.T, "2i", (6, 4)),
        ("narrow", GRID.reshape(8, 3), "Q", (8,)),
        ("strided", GRID[::2, 1::3], "4I", (2, 2, 12, 3)),
    ],
)
def test_a_view_packs_its_sizes(a, name, like, layout, numbers):
    pack = getattr(a, name).pack
    assert pack(Interface(like)) == struct.pack(f"<Q{layout}", HERE, *numbers)
    assert not any(pack(None))


@pytest.mark.parametrize(
    ("name", "value", "kind", "message"),
    [
        ("three", GRID[0], ValueError, r"its extents are \(3\)"),
        ("three", GRID[:3, 0], ValueError, "not contiguous"),
        ("vectors", GRID[0], ValueError, "whole elements of 16 bytes"),
        ("points", GRID, ValueError, "last axis must be one element of 8 bytes"),
        ("columns", GRID, ValueError, "Fortran order"),
        ("narrow", GRID, ValueError, r"its extents are \(any, 3\)"),
        ("strided", GRID[::-1], ValueError, "cannot be negative"),
        ("strided", shaped((2**17, 2**16)), OverflowError, "indices of 32 bits"),
        ("signed_", shaped((2**16, 2**15)), OverflowError, "indices of 32 bits"),
        ("vectors", ctypes.c_void_p(8), TypeError, "pass a device array or None"),
    ],
)
def test_a_view_refuses(a, name, value, kind, message):
    with pytest.raises(kind, match=message):
        getattr(a, name).pack(Interface(value) if hasattr(value, "shape") else value)


def test_raw_counts_the_views_own_elements(a):
    data = cudagen.raw(Interface(np.zeros(32, "uint8")))
    assert a.vectors.pack(data) == struct.pack("<QQ", HERE, 2)


def test_views_and_arrays_within_other_types(a):
    assert a.tree.pack(a.Node(children=Interface("float32"))) == struct.pack(
        "<QQ", HERE, 2
    )
    assert a.pointers.pack([None, Interface()]) == struct.pack("<QQ", 0, HERE)


def test_another_layout_is_a_plain_struct(a):
    assert a.scaled.pack(bytes(range(24))) == bytes(range(24))
    with pytest.raises(TypeError, match="a buffer of 24 bytes"):
        a.scaled.pack(Interface(GRID))
    with pytest.raises(TypeError, match="a buffer of 16 bytes"):
        a.padded.pack(Interface(GRID))


def test_a_view_in_c_order_never_gets_an_array_with_gaps(a, cuda, tensor):
    a.dense(Tensor(GRID[:, :3]))
    assert struct.unpack_from("<Q2i", cuda.launches[-1].data) == (HERE + FRESH, 4, 3)
    with pytest.raises(ValueError, match="pass one in C order"):
        a.rows.pack(cudagen.strided(Interface(GRID.T)))
    with pytest.raises(ValueError, match="cannot follow strides"):
        a.three.pack(cudagen.strided(Interface(GRID[0, ::2])))
    with pytest.raises(ValueError, match=r"pass a contiguous copy$"):
        a.three.pack(Interface(GRID[0, ::2]))


def test_a_launch_is_checked_against_a_views_own_sizes(a, cuda, tensor):
    for _ in range(3):
        a.dense[1, 1](tensor(4, 6), tensor(4, 6))
    with pytest.raises(ValueError, match=r"y has 2 elements, but y\[m, n\] needs 24"):
        a.dense[1, 1](tensor(4, 6), tensor(1, 2))


def test_what_a_plain_struct_took_still_means_the_same(a, cuda, tensor):
    record = np.array((8, 2), [("data", "u8"), ("size", "u8")])
    for value in np.array([8, 2], "u8"), record, (ctypes.c_uint64 * 2)(8, 2):
        assert a.vectors.pack(value) == struct.pack("<2Q", 8, 2)
    with pytest.raises(TypeError, match="host memory"):
        a.vectors.pack(np.zeros(4, "float32"))
    a.over[1, 1](tensor(4))
    assert cuda.launches[-1].symbol.endswith("Pv")


def test_every_class_is_imported_with_a_star_and_hides_no_builtin(a):
    names = {}
    exec(f"from {a.__name__} import *", names)
    assert "complex" not in names and {"complex_float_", "Policy", "flip"} < {*names}
    long = "AVeryLongNameForSomeParameters"
    assert names[f"{long}_1_"] is not names[f"{long}_2_"] and long not in names
    assert f"{long}_1_" not in vars(a)  # It resolves only for the sake of old pickles.


def test_classes_have_short_names_and_keep_their_long_ones(views, a, toolkit):
    size_t = "ULL" if IS_WINDOWS else "UL"
    if toolkit.version < (13, 0):
        pytest.skip("CUDA 12 spells the long names otherwise")
    released = getattr(views, f"span_const_float_18446744073709551615{size_t}_")
    assert released is views.span
    fields = [each.name for each in views.pick.params]
    span = released(__data_=None, __size_=5)
    assert pickle.loads(pickle.dumps(span)) == span
    at = getattr(views, f"array_int_3{size_t}_")(__elems_=[1, 2, 3])
    packed = views.pick.pack(**dict(zip(fields, [span, at, None], strict=True)))
    assert packed == struct.pack("<QQ3i4xQ", 0, 5, 1, 2, 3, 0)
    assert a.pair.pack(a.Pair_float_(a=1, b=2)) == struct.pack("<2f", 1, 2)


def test_a_tag_takes_none_or_its_value(a, cuda, tensor):
    assert a.nothing.pack(None) == bytes(2)
    for fast, suffix in (True, "Lb1"), (False, "Lb0"), (True, "Lb1"), (False, "Lb0"):
        a.ranked[1, 1](tensor(2, 2), fast)
        a.ranked(tensor(2, 2), fast)
        assert all(f"ILi2E{suffix}" in each.symbol for each in cuda.launches[-2:])
    a.ranked(tensor(2), None)
    assert "ILi1E" in cuda.launches[-1].symbol
    with pytest.raises(ValueError, match="got True; pass None or 0"):
        a.ranked.of(1, False).pack(tensor(2), True)


def flipped(x, bias, y):
    rows, cols = x.shape
    sizes = *x.shape, *x.stride(), *((HERE, cols) if bias else (0, 0)), 1, rows
    return struct.pack("<Q4iQQ2i8xQ2i", x.address, *sizes, y.address, cols, rows)


def test_a_contract_takes_a_view_as_an_array(a, cuda, tensor):
    for like in GRID, GRID[:2], GRID.T, GRID[::2, 1:], GRID.T[1:]:
        for bias in None, tensor(like.shape[1]):
            y = a.flip(x := Tensor(like), bias)
            assert (y.shape, y.address) == (like.shape[::-1], HERE + FRESH)
            assert cuda.launches[-1].data == flipped(x, bias, y)
    with pytest.raises(ValueError, match="bias has shape"):
        a.flip(tensor(4, 6), tensor(4))


@paths
def test_a_call_with_views_has_a_plan_that_still_checks(a, cuda, tensor, extension):
    for rows in 2, 3, 4:
        y = a.flip(x := tensor(rows, 6))
    assert cuda.launches[-1][6:9:2] == (flipped(x, None, y), True)
    with pytest.raises(OverflowError, match="indices of 32 bits"):
        a.flip(tensor(2**16, 2**16))


def test_a_contract_must_have_the_views_rank(tree, needs_mdspan):
    source = """#include <cuda/std/mdspan>
    /// @call m[n]
    /// @threads n
    __global__ void k(cuda::std::mdspan<float, cuda::std::dextents<int, 2>> m) {}"""
    text = tree.write({"a.cu": source}).run("--compiler", "nvrtc").text
    assert "a.cu:2: error: m[n] has rank 1, but" in text
    assert "which has rank 2. Give it as many axes" in text


def test_an_output_cannot_be_in_fortran_order(tree, needs_mdspan):
    source = """#include <cuda/std/mdspan>
    using namespace cuda::std;
    /// @call n -> m[n, n]
    /// @threads n
    __global__ void k(mdspan<float, dextents<int, 2>, layout_left> m) {}"""
    text = tree.write({"a.cu": source}).run("--compiler", "nvrtc").text
    assert "a.cu:3: error: m is allocated in C order" in text


def test_cubs_kernels_are_reachable_but_not_shown(built, a):
    assert [name for name in dir(a) if "Sweep" in name or "Policy" in name] == []
    assert f"and {len(a.FUNCTIONS) - 1} kernels" in built.log.text
    assert "Sweep" not in built.command("inspect", "generated").text
    assert a.Sweep.symbol in a.FUNCTIONS
    assert a.Sweep.pack(a.Policy(items=3)) == struct.pack("<i", 3)
    for name in "Sweep", "cub::detail::Sweep", a.Sweep.symbol:
        assert stdlib.kernel(f"{a.__name__}.{name}") is a.cub_detail_Sweep


ON_GPU = """
#include <cuda/std/mdspan>
#include <cuda/std/span>
namespace cs = cuda::std;
using Plane = cs::dextents<int, 2>;
/// @call x[rows, cols], bias[cols] -> y[cols, rows]
/// @grid rows
/// @block cols
__global__ void flip(cs::mdspan<const float, Plane, cs::layout_stride> x, cs::span<const float> bias,
                     cs::mdspan<float, Plane> y) {
  y(threadIdx.x, blockIdx.x) = x(blockIdx.x, threadIdx.x) + bias[bias.size() - 1 - threadIdx.x];
}
"""


@pytest.mark.gpu
@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_views_on_a_gpu(build_here, framework):
    library = pytest.importorskip(framework)
    flip = build_here({"a.cu": ON_GPU}).load().a.flip
    for rows in 3, 4, 5:
        x, bias = np.random.rand(7, rows).astype("f4"), np.random.rand(7).astype("f4")
        if framework == "jax":
            results = [library.jit(flip)(library.numpy.asarray(x).T, bias)]
        else:
            arrays = library.tensor(x).cuda().T, library.tensor(bias).cuda()
            flip[rows, 7](*arrays, raw := library.empty(7, rows, device="cuda"))
            results = [flip(*arrays).cpu(), raw.cpu()]
        for y in results:
            np.testing.assert_array_equal(y, x + bias[::-1, None])
