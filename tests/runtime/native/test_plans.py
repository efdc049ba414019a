"""The slow path, Python's plans and the extension's must be indistinguishable."""

import ctypes
import gc
import sys
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.fake_arrays import CupyArray, Tensor
from support.fake_driver import CONTEXT, GREEN, Status
from support.paths import mostly, outcome, paths, without_extension

from cudagen.runtime import config as configuring
from cudagen.runtime.api.launch import Launch
from cudagen.runtime.arrays.array import Array
from cudagen.runtime.errors import Refusal
from cudagen.runtime.modules.module import registry
from cudagen.runtime.types.base import Check

EDGES = [
    sign * 2**bits + d
    for sign in (1, -1)
    for bits in (0, 15, 63, 64, 128, 1024)
    for d in (-1, 0)
]
odd_numbers = st.one_of(
    st.sampled_from([*EDGES, True, None, "1", np.int16(3), np.float32(1.5), 1j]),
    st.sampled_from([3.4028235e38, 3.4028236e38, 65520.0, 1e300]),
    st.floats(),
)
integers, reals = (
    mostly(s, odd_numbers) for s in (st.integers(0, 99), st.floats(-9, 9))
)


def arrays(make, dtype):
    block = np.zeros((4, 4), dtype)
    views = (
        block,
        block.T,
        block[:, :2],
        block[:1].T,
        block[:0],
        block[0, 0, ...],
        block.astype("int16"),
    )
    odd = st.builds(
        make,
        st.sampled_from(views),
        st.sampled_from([0, 0, 1]),
        st.sampled_from([0, 2, 64]),
        st.booleans(),
    )
    return mostly(
        st.just(make(block)),
        odd | st.sampled_from([None, 8, ctypes.c_void_p(8), block]),
    )


@paths
@pytest.mark.parametrize("make", [Tensor, CupyArray])
def test_plans_pack_the_same_bytes_and_refuse_the_same_calls(
    kinds, cuda, libraries, extension, make, monkeypatch
):
    kernel, slow_path, planned = kinds.mixed, Launch.__call__, []
    cuda.contexts.append(CONTEXT)
    x, y = arrays(make, "float32"), arrays(make, "int32")
    shape = st.tuples(
        mostly(st.just(2), st.sampled_from([(1, 65536), 2**31 - 1])),
        mostly(st.just(32), st.sampled_from([1025, (32, 33), (1, 1, 65)])),
        mostly(st.none(), st.sampled_from([0, 99_000, 99_001])),
        mostly(st.none(), st.just(5)),
        mostly(st.none(), st.integers(0, 1)),
    )

    def spy(*args, **kwargs):
        planned[-1] &= bool(kwargs)  # With keywords, it calls the launch again.
        slow_path(*args, **kwargs)

    monkeypatch.setattr(Launch, "__call__", spy)

    @settings(max_examples=500)
    @given(
        shape,
        st.tuples(integers, x, reals, integers, reals, y, reals),
        st.integers(0, 2),
    )
    def compare(shape, args, stream):
        libraries.update(torch=stream, cupy=stream)
        launch = kernel.configure(*shape)
        planned.append(True)
        first = outcome(cuda, lambda: launch(*args))
        *others, h, y, f = args
        assert first == outcome(cuda, lambda: launch(*others, f=f, h=h, y=y))
        config = configuring.from_options("kinds.mixed", *shape)
        run = kernel._slow_launch
        assert first == outcome(cuda, lambda: run(config, args, {}))

    compare()
    assert 50 < sum(planned) < len(planned) - 50


@paths
def test_a_repeated_launch_follows_a_plan(typed, cuda, libraries, extension):
    for launch in (
        typed.tail[1, 1],
        typed.tail.forall(1),
        typed.tail.configure(1, 1, stream=4),
    ):
        launch(Tensor("int32"), 1)
    assert [launched.native for launched in cuda.launches] == [False, True, True]


@paths
def test_a_launch_by_keyword_follows_a_plan(kinds, cuda, libraries, extension):
    for _ in range(2):
        kinds.to_f32[1, 1](v=Tensor())
    assert [launched.native for launched in cuda.launches] == [False, True]
    with pytest.raises(TypeError, match="has no parameter w"):
        kinds.to_f32[1, 1](w=Tensor())
    with pytest.raises(TypeError, match="both by position and by name"):
        kinds.to_f32[1, 1](Tensor(), v=Tensor())


@paths
def test_a_failure_under_a_plan_is_explained(typed, cuda, libraries, extension):
    cuda.contexts.append(CONTEXT)
    typed.tail.configure(1, 1)(Tensor("int32"), 1)
    cuda.failures["cuLaunchKernel"] = Status.CUDA_ERROR_ASSERT
    with pytest.raises(RuntimeError, match="failed an assert"):
        typed.tail.configure(1, 1)(Tensor("int32"), 1)


@paths
@pytest.mark.parametrize("make", [Tensor, CupyArray])
def test_plans_keep_no_argument_and_leak_nothing(
    kinds, cuda, libraries, extension, make
):
    cuda.contexts.append(CONTEXT)
    x, y = make("float32"), make("int32")

    def launch(count):
        for _ in range(count):
            kinds.mixed.configure(1, 1)(1, x, 2.0, 3, 4.0, y, 5.0)
            kinds.mixed[1, 1](
                1, x, 2.0, 2**63, 4.0, y, 5.0
            )  # This takes the slow path.
            del cuda.launches[:], cuda.calls[:]
        gc.collect()
        return sys.getallocatedblocks(), sys.getrefcount(kinds.mixed)

    before, after = launch(100), launch(2000)
    assert after[0] - before[0] < 1000
    assert after[1] == before[1]
    alive = weakref.ref(x)
    x = None
    assert alive() is None


@paths
@pytest.mark.parametrize(
    ("fact", "allowed", "planned"),
    [
        ("address", range(0, 2**64, 64), True),
        ("rank", range(1), False),
        ("address", {Tensor().data_ptr()}, False),
    ],
)
def test_a_check_that_is_declared_once_holds_on_every_path(
    kinds, cuda, libraries, extension, fact, allowed, planned, monkeypatch
):
    cuda.contexts.append(CONTEXT)
    rank = property(lambda array: array.address % 64)  # No plan knows this fact.
    monkeypatch.setattr(Array, "rank", rank, raising=False)
    check = Check(fact, allowed, lambda array: Refusal(ValueError, "an odd one"))
    pointer = registry[kinds.__name__].build().types["float*"]
    monkeypatch.setattr(pointer, "checks", [*pointer.checks, check])
    kinds.to_f32.configure(1, 1)(Tensor())
    assert bool(kinds.to_f32._launch_plans.made) == planned
    with pytest.raises(ValueError, match="an odd one"):
        kinds.to_f32.configure(1, 1)(Tensor(offset=4))


@paths
@pytest.mark.parametrize("sign", [1, -1])
def test_no_plan_rounds_an_integer_twice(kinds, cuda, extension, sign):
    cuda.contexts.append(CONTEXT)
    for number in 1.0, 1, sign * (2**60 + 2**36 + 1):
        kinds.f32.configure(1, 1)(number)
    assert cuda.launches[-1].data == np.float32(sign * (2**60 + 2**37)).tobytes()


NAMED = """
struct Odd { float* secret_field; };
/// @call x[n], secret_keyword -> y[n]
/// @threads n
__global__ void scale(int n, const float* x, float secret_keyword, float* y) {}
__global__ void take(Odd odd) {}

/// @call x[n] -> y[n]
/// @grid SMS
/// @block 32
__global__ void spread(int n, const float* x, float* y) {}
"""


@pytest.fixture
def named(build, cuda, libraries):
    return build({"named.cu": NAMED}, "--no-cubin").load().named


def test_no_name_from_a_user_enters_the_source_of_a_plan(named, cuda):
    with without_extension():
        for _ in range(2):
            named.scale(Tensor(), secret_keyword=2.0)
            named.take[1, 1](named.Odd(secret_field=Tensor()))
    assert [launched.native for launched in cuda.launches] == [False, False, True, True]
    plans = *named.scale._calls, *named.take._plans, *named.Odd.__cudagen_plans__._calls
    assert ["secret" in plan.__doc__ for plan in plans] == [False] * 3


@paths
def test_a_grid_for_the_whole_gpu_is_not_replayed_in_a_green_context(
    named, cuda, extension
):
    for context in CONTEXT, CONTEXT, CONTEXT + 1, CONTEXT + GREEN:
        cuda.contexts[:] = [context]
        named.spread(Tensor())
        assert cuda.contexts == [context]
    launched = [(each.grid[0], each.native) for each in cuda.launches]
    assert launched == [(10, False), (10, True), (10, True), (3, False)]


def test_the_first_launch_makes_the_only_plan(kinds, cuda):
    kernel, counts = kinds.i32, []
    for _ in range(3):
        kernel[1, 1](5)
        counts.append(len(kernel._launch_plans.made))
    assert counts == [1, 1, 1]
