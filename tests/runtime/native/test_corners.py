"""Both executors replay uncommon launches, exactly as the slow path makes them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import fake_arrays
from support.fake_arrays import CupyArray, Tensor
from support.fake_driver import CONTEXT, Hopper
from support.paths import mostly, outcome, paths

import cudagen
from cudagen.runtime import config as configuring
from cudagen.runtime.backends.cuda.tensor_maps import encoded

pytestmark = paths

SOURCE = """
#include <cooperative_groups.h>
#include <cuda.h>
#include <cuda_fp16.h>
#include <cuda/std/array>
#include <cuda/std/mdspan>
#include <cuda/std/span>
namespace cs = cuda::std;
struct Inner { bool flag; const float* x; };
struct Outer { short n; Inner inner; float* pair[2]; float2 scale; };

/// @call x[n], y[n]
/// @threads n
__global__ void sized(int n, const float* x, float* y) {}

struct Sized { int n; float* y; };
/// @call y[n]
/// @threads n
__global__ void within(Sized s) {}

/// @call x[rows, 4]
/// @threads rows
__global__ void plane(cs::mdspan<float, cs::dextents<unsigned char, 2>, cs::layout_stride> x) {}

__global__ void nested(Outer o) {}
__global__ void nested(Inner i) {}
__global__ void listed(cs::array<float*, 2> both, cs::span<const float2> flat) {}
__global__ void mapped(const __grid_constant__ CUtensorMap map) {}
__global__ void many(cs::array<short, 40> numbers, int last) {}
__global__ void many(cs::array<__half, 40> numbers, float last) {}
__global__ void dense(cs::mdspan<float, cs::dextents<int, 2>> x) {}
struct Two { float *a, *b; };
__global__ void two(Two both) {}
__global__ void plain(float* y) {}
__global__ void __cluster_dims__(2, 1, 1) paired(float* y) {}
__global__ void together(float* y) { cooperative_groups::this_grid().sync(); }
"""
BLOCK = np.zeros((4, 4), "float32")
LAYOUTS = BLOCK.T, BLOCK[:, :2], BLOCK[::-2], BLOCK[:0], BLOCK[0], BLOCK.astype("int32")
LARGE = np.zeros((70, 4), "float32")
ONE_SHAPE, HINTS = st.just((2, 32)), ("dependent", "carveout", "priority")


@pytest.fixture
def cuda(install_driver, extension):
    encoded.cache_clear()
    cuda = install_driver([90, 90], kind=Hopper)
    cuda.contexts.append(CONTEXT)
    return cuda


@pytest.fixture
def a(build):
    return build({"a.cu": SOURCE}, "--no-cubin", arch="90").load().a


@pytest.fixture(params=["torch", "cupy", "torch 2.9", "cupy 13"])
def make(request, libraries, monkeypatch, extension):
    if " " in request.param and not extension:
        pytest.skip("Python reads every release in the same way")
    if request.param == "torch 2.9":
        monkeypatch.delattr(Tensor, "__dlpack_c_exchange_api__")
    if request.param == "cupy 13":
        monkeypatch.delitem(fake_arrays.cupy_exports, "get_stream_ptr")
    libraries.update(torch=3, cupy=4)
    return Tensor if "torch" in request.param else CupyArray


def arrays(make):
    like = st.sampled_from([BLOCK, LARGE, *LAYOUTS])
    place = st.sampled_from([0, 0, 1]), st.sampled_from([0, 2, 4, 16])
    return mostly(st.just(make(BLOCK)), st.builds(make, like, *place, st.booleans()))


def assert_like_the_slow_path(cuda, kernel, args, shapes=ONE_SHAPE):
    native = []

    @settings(max_examples=80)
    @given(args, shapes)
    def compare(args, shape):
        config = configuring.from_options(f"a.{kernel.name}", *shape)
        slow = outcome(cuda, lambda: kernel._slow_launch(config, args, {}))
        launch = kernel.configure(
            *shape[:7], **dict(zip(HINTS, shape[7:], strict=False))
        )
        assert outcome(cuda, lambda: launch(*args)) == slow
        native.append(any(launched.native for launched in cuda.launches))

    compare()
    assert 5 < sum(native) < len(native)


def test_waived_checks(a, cuda, make):
    wrap = st.sampled_from([cudagen.strided, cudagen.raw, lambda array: array])
    views = st.builds(lambda f, array: f(array), wrap, arrays(make))
    sizes = st.sampled_from([4, 8, 12, 13, 14, 15, 16, 17])
    assert_like_the_slow_path(cuda, a.sized, st.tuples(sizes, views, views))


def built(cls, fields):
    """Draw structs that skip their constructor's checks, as if changed afterwards."""

    def build(good, values):
        struct = cls(**good)
        vars(struct).update(values)
        return struct

    return st.builds(
        build,
        st.just({name: good for name, (good, _) in fields.items()}),
        st.fixed_dictionaries({name: values for name, (_, values) in fields.items()}),
    )


def test_structs_in_a_family(a, cuda, make):
    pointers = mostly(arrays(make), st.none())
    inner = built(a.Inner, {"flag": (0, st.booleans()), "x": (None, pointers)})
    pair = mostly(st.tuples(pointers, pointers), st.lists(pointers, max_size=3))
    outer = {
        "n": (0, mostly(st.integers(0, 9), st.just(2**15))),
        "inner": (a.Inner(flag=0, x=None), inner),
        "pair": ((None, None), pair),
        "scale": ((0, 0), mostly(st.just((1.0, 2.5)), st.just((1e300, 1.0)))),
    }
    assert_like_the_slow_path(cuda, a.nested, st.tuples(built(a.Outer, outer) | inner))


def test_sizes_within_a_struct(a, cuda, make):
    fields = {"n": (0, st.integers(14, 17)), "y": (None, arrays(make))}
    assert_like_the_slow_path(cuda, a.within, st.tuples(built(a.Sized, fields)))


def test_spans(a, cuda, make):
    both = st.tuples(arrays(make), arrays(make))
    assert_like_the_slow_path(cuda, a.listed, st.tuples(both, arrays(make)))


def test_mdspans(a, cuda, make):
    like = st.sampled_from([BLOCK, LARGE, LARGE[:9], LARGE[:20:2], *LAYOUTS])
    each = st.builds(make, like, st.integers(0, 1), st.sampled_from([0, 2, 4, 16]))
    assert_like_the_slow_path(cuda, a.plane, st.tuples(each))


def test_tensor_maps_follow_their_arrays(a, cuda, make):
    def changed(written, array):
        made = cudagen.tensor_map(make(BLOCK), (2, 4), written=written)
        vars(made.array).update(vars(array))
        return made

    kernel, maps = a.mapped, st.builds(changed, st.booleans(), arrays(make))
    kernel[1, 1](changed(False, make(BLOCK)))

    @settings(max_examples=50)
    @given(maps)
    def compare(made):
        first = outcome(cuda, lambda: kernel[1, 1](made))
        config = configuring.from_options("a.mapped", 1, 1)
        run = kernel._slow_launch
        assert first == outcome(cuda, lambda: run(config, (made,), {}))

    compare()
    assert_like_the_slow_path(cuda, kernel, st.tuples(maps))


@pytest.mark.parametrize("name", ["plain", "paired", "together"])
def test_clusters_cooperation_and_hints(a, cuda, libraries, name):
    def rarely(*values):
        return mostly(st.none(), st.sampled_from(values))

    shapes = st.tuples(
        st.sampled_from([2, 4, 32, 40, 41, 640, 642, (2, 2)]),
        st.sampled_from([32, 512]),
        rarely(0, 64),
        rarely(5),
        rarely(0, 1),
        st.sampled_from([None, None, 1, 2, 3, 32, (2, 2), (2**16, 2**16)]),
        st.sampled_from([None, None, True, False]),
        st.booleans(),
        rarely(0, 50),
        rarely(-1, 0),
    )
    assert_like_the_slow_path(cuda, getattr(a, name), st.just((Tensor(),)), shapes)


def test_the_items_of_a_list_still_choose_the_member(a, cuda):
    for item in 1.5, 1.5, 1:
        a.many.configure(1, 1)([item] * 40, 1)
    assert ["half" in launched.symbol for launched in cuda.launches] == [
        True,
        True,
        False,
    ]


def test_an_odd_first_launch_does_not_cost_the_others_their_plan(a, cuda, tensor):
    for rows in 1, 4, 5:
        a.dense[1, 1](tensor(rows, 8))
    assert cuda.launches[-1].native
    for both in a.Two(a=tensor(1), b=None), a.Two(b=tensor(1), a=None):
        a.two[1, 1](both), a.two[1, 1](both)
        assert cuda.launches[-1].native
