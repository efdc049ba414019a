"""The full path, Python's plans and the extension's must be indistinguishable."""

import ctypes
import gc
import sys
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.fake_arrays import CupyArray, Tensor
from support.fake_driver import CONTEXT, Status

from cudagen.runtime import native
from cudagen.runtime.launch import Launch

needs_extension = pytest.mark.skipif(not native.extension, reason="it is not built")
paths = pytest.mark.parametrize(
    "extension", [pytest.param(True, marks=needs_extension), False], indirect=True
)


@pytest.fixture
def extension(request, monkeypatch):
    if not request.param:
        monkeypatch.setattr(native, "extension", None)
    return request.param


def mostly(usual, odd):
    return st.integers(0, 7).flatmap(lambda roll: usual if roll else odd)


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


def outcome(cuda, call):
    cuda.launches.clear()
    try:
        call()
    except Exception as error:
        return type(error), str(error), len(cuda.launches)
    (launched,) = cuda.launches
    return launched._replace(native=False)


@paths
@pytest.mark.parametrize("make", [Tensor, CupyArray])
def test_plans_pack_the_same_bytes_and_refuse_the_same_calls(
    kinds, cuda, libraries, extension, make, monkeypatch
):
    kernel, full_path, planned = kinds.mixed, Launch.__call__, []
    cuda.contexts.append(CONTEXT)
    x, y = arrays(make, "float32"), arrays(make, "int32")
    shape = st.tuples(
        mostly(st.just(2), st.sampled_from([(1, 65536), 2**31 - 1])),
        mostly(st.just(32), st.sampled_from([1025, (32, 33), (1, 1, 65)])),
        mostly(st.none(), st.sampled_from([0, 99_000, 99_001])),
        mostly(st.none(), st.just(5)),
        mostly(st.none(), st.integers(0, 1)),
    )

    def spy(*args):
        planned[-1] = False
        full_path(*args)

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
        reference = Launch(kernel, launch._config)
        assert first == outcome(cuda, lambda: full_path(reference, *args))

    compare()
    assert 50 < sum(planned) < len(planned) - 50


@needs_extension
def test_a_repeated_call_is_native(typed, cuda, libraries):
    for launch in (
        typed.tail[1, 1],
        typed.tail.forall(1),
        typed.tail.configure(1, 1, stream=4),
    ):
        launch(Tensor("int32"), 1)
    assert [launched.native for launched in cuda.launches] == [False, True, True]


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
            kinds.mixed[1, 1](1, x, 2.0, 2**63, 4.0, y, 5.0)  # Handed over.
            del cuda.launches[:], cuda.calls[:]
        gc.collect()
        return sys.getallocatedblocks(), sys.getrefcount(kinds.mixed)

    before, after = launch(100), launch(2000)
    assert after[0] - before[0] < 1000
    assert after[1] == before[1]
    alive = weakref.ref(x)
    x = None
    assert alive() is None
