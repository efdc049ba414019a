import inspect
import pickle
import pydoc
import threading
from unittest import mock

import numpy as np
import pytest
from support.fake_arrays import Interface, Tensor
from support.fake_driver import CONTEXT, Status

import cudagen


def test_a_launch_reaches_the_driver(typed, cuda):
    args = 3, 2.0, Interface(), Interface()
    typed.saxpy[(2, 3), np.int64(64), 128](*args)
    (launched,) = cuda.launches
    assert launched[:5] == ("saxpy", 0, (2, 3, 1), (64, 1, 1), 128)
    assert launched.data == typed.saxpy.pack(*args)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((None,), {}, "takes 2 arguments but got 1; missing last"),
        ((None, 1, 2), {}, "takes 2 arguments but got 3"),
        ((None,), {"lats": 1}, "has no parameter lats; did you mean last?"),
        ((None, 1), {"p": None}, "got p both by position and by name"),
    ],
)
def test_wrong_binding(typed, args, kwargs, message):
    with pytest.raises(TypeError) as refusal:
        typed.tail[1, 1](*args, **kwargs)
    assert str(refusal.value) == f"typed.tail(int* p, short last) {message}"


@pytest.mark.parametrize(
    ("shape", "kind", "message"),
    [
        (4, TypeError, r"launch it as k\[grid, block\]"),
        ((1, 1, 0, 0), TypeError, r"k\.configure\(\) takes the rest"),
        ((4.0, 1), TypeError, "grid takes integers but got a float; divide with //"),
        ((0, 1), ValueError, "grid must be at least 1 but got 0"),
        ((1, (1, 1, 1, 1)), ValueError, "block has one to three dimensions but got 4"),
        ((1, 1, -1), ValueError, "shared must be at least 0"),
        ((2**31, 1), ValueError, r"grid is \(2147483648, 1, 1\) but the limit"),
        (((1, 65536), 1), ValueError, r"is \(2147483647, 65535, 65535\)"),
        ((1, (1, 1, 65)), ValueError, r"block is .* is \(1024, 1024, 64\)"),
        ((1, (32, 4)), ValueError, "block has 128 threads but this kernel's .* is 96"),
        ((1, 1, 99_001), ValueError, "99001 bytes but the limit is 99000"),
    ],
)
def test_wrong_shapes(kinds, cuda, shape, kind, message):
    cuda.contexts.append(CONTEXT)
    kinds.bounded[1, 96, 99_000]()
    with pytest.raises(kind, match=f"kinds.bounded: .*{message}"):
        kinds.bounded[shape]()
    assert len(cuda.launches) == 1


def test_a_kernel_called_without_a_shape(typed):
    with pytest.raises(TypeError, match="needs a grid and a block"):
        typed.tail(None, 1)


def test_dynamic_shared_memory_is_opted_into_and_must_be_sized(kinds, cuda, libraries):
    kinds.dynamic[1, 1, 60_000](Tensor("int32"))
    assert ("MAX_DYNAMIC_SHARED_SIZE_BYTES", 99_000) in cuda.calls
    with pytest.raises(
        ValueError, match=r"extern __shared__.*k\[grid, block, shared\]"
    ):
        kinds.dynamic[1, 1](Tensor("int32"))


@pytest.mark.parametrize(
    ("name", "n", "grid", "block"),
    [
        ("i32", 256, (1, 1, 1), (256, 1, 1)),
        ("i32", np.int32(257), (2, 1, 1), (256, 1, 1)),
        ("i32", 2**31 - 1, (2**23, 1, 1), (256, 1, 1)),
        ("i32", 2**33 + 1, (2**25 + 1, 1, 1), (256, 1, 1)),
        ("i32", (33, 16), (3, 1, 1), (16, 16, 1)),
        ("bounded", 97, (2, 1, 1), (96, 1, 1)),
        ("bounded", (16, 7), (1, 2, 1), (16, 6, 1)),
    ],
)
def test_forall(kinds, cuda, name, n, grid, block):
    kernel = getattr(kinds, name)
    for _ in range(2):
        kernel.forall(n)(*[0] * len(kernel.params))
    assert [launched[2:4] for launched in cuda.launches] == [(grid, block)] * 2


@pytest.mark.parametrize("n", [0, (5, 0)])
def test_forall_of_nothing_checks_but_launches_nothing(kinds, cuda, n):
    kinds.i32.forall(n)(1)
    pickle.loads(pickle.dumps(kinds.i32.forall(n)))(1)
    with pytest.raises(TypeError, match="`int` but got a float"):
        kinds.i32.forall(n)(1.0)
    assert cuda.loads == []


def test_cooperative_launches(kinds, cuda):
    assert kinds.together.max_active_blocks(512) == 40
    for _ in range(2):
        kinds.together[40, 512]()
        kinds.i32.configure(1, 1, device=0)(0)
        kinds.i32.configure(1, 1, device=0, cooperative=True)(0)
    expected = [("COOPERATIVE",), (), ("COOPERATIVE",)] * 2
    assert [launched.attributes for launched in cuda.launches] == expected
    with pytest.raises(ValueError, match=r"can have 40 such blocks .* but got 41"):
        kinds.together[41, 512]()


def test_clusters(kinds, install_driver):
    cuda = install_driver([90, 80])
    kinds.i32.forall(600, cluster=2)(0)
    assert cuda.launches[0].grid == (4, 1, 1)
    assert cuda.launches[0].attributes == ("CLUSTER_DIMENSION",)
    for options, message in [
        ({"cluster": 3}, "must be a multiple of cluster"),
        ({"cluster": 32}, "32 blocks but the limit is 16"),
        ({"cluster": 2, "device": 1}, "clusters need compute capability 9.0"),
    ]:
        with pytest.raises(ValueError, match=message):
            kinds.i32.configure(32, 1, **options)(0)


@pytest.mark.parametrize(
    ("call", "status", "message"),
    [
        ("cuInit", "STUB_LIBRARY", "starting CUDA .* the toolkit's stub"),
        ("cuInit", "NOT_INITIALIZED", "does not survive a fork"),
        ("cuModuleLoadData", "INVALID_PTX", "(?s)loading kinds.i32 on .*a JIT log"),
        (
            "cuLaunchKernel",
            "ILLEGAL_ADDRESS",
            "launching kinds.i32 .*compute-sanitizer",
        ),
        ("cuLaunchKernel", "UNKNOWN", "The driver says: something went wrong"),
    ],
)
def test_driver_failures_say_the_cause_and_the_fix(kinds, cuda, call, status, message):
    cuda.failures[call] = getattr(Status, f"CUDA_ERROR_{status}")
    with pytest.raises(cudagen.CudaError, match=message):
        kinds.i32[1, 1](0)
    assert cuda.contexts == []


def test_no_driver(kinds, cuda):
    def absent(flags):
        raise RuntimeError("Failed to dlopen libcuda.so.1")

    cuda.cuInit = absent
    with pytest.raises(cudagen.CudaError, match=r"no NVIDIA driver .* Install"):
        kinds.i32[1, 1](0)


def test_kernels_and_launches_pickle_by_name(kinds, cuda):
    for kernel in kinds.i32, kinds.pick, kinds.pick.members[1], kinds.only.of("half"):
        assert pickle.loads(pickle.dumps(kernel)) is kernel
    data = pickle.dumps(kinds.i32[(1, 2), 3, 4])
    assert len(data) < 400
    thread = threading.Thread(target=pickle.loads(data), args=[5])
    thread.start()
    thread.join()
    assert cuda.launches[0][2:5] == ((1, 2, 1), (3, 1, 1), 4)
    with pytest.raises(TypeError, match="a stream cannot go to another process"):
        pickle.dumps(kinds.i32.configure(1, 1, stream=5))


def test_a_kernel_describes_itself(typed):
    saxpy = typed.saxpy
    assert (saxpy.name, saxpy.symbol) == ("saxpy", "saxpy")
    assert (saxpy.params[2].name, saxpy.params[2].ctype) == ("x", "const float*")
    assert [param.name for param in typed.awkward.params] == ["in_", "lambda_", "arg2"]
    expected = "(n: 'int', a: 'float', x: 'const float*', y: 'float*')"
    assert (
        str(inspect.signature(saxpy)) == str(inspect.signature(saxpy[1, 1])) == expected
    )
    shown = pydoc.plain(pydoc.render_doc(saxpy))
    assert "saxpy(int n, float a, const float* x, float* y)" in shown
    assert "y += a * x" in shown


def test_forall_names_its_options(kinds):
    with pytest.raises(TypeError, match="forall has no option block; it takes shared"):
        kinds.i32.forall(5, block=128)
    with pytest.raises(TypeError, match="forall has no option ; it takes shared"):
        kinds.i32.forall(5, **{"": 1})


def test_alternating_cooperative_launches_ask_the_occupancy_once_each(kinds, cuda):
    ask = mock.Mock(wraps=cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor)
    cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor = ask
    for block in [32, 64] * 3:
        kinds.together[2, block]()
    assert (len(cuda.launches), ask.call_count) == (6, 2)


@pytest.mark.parametrize("earlier", [0, 4])  # Enough of them make a plan.
def test_a_launch_within_a_launch_leaves_its_arguments_alone(
    kinds, cuda, monkeypatch, earlier
):
    """A signal handler or finalizer may launch after the arguments are packed."""

    def interrupted(*arguments, **recorded):
        monkeypatch.setattr(cuda, "cuLaunchKernel", launch)
        kinds.i32[1, 1](2)
        return launch(*arguments, **recorded)

    cuda.contexts.append(CONTEXT)
    for _ in range(earlier):
        kinds.i32[1, 1](0)
    launch = cuda.cuLaunchKernel
    monkeypatch.setattr(cuda, "cuLaunchKernel", interrupted)
    kinds.i32[1, 1](1)
    assert [each.data[0] for each in cuda.launches[earlier:]] == [2, 1]


def test_a_load_that_succeeds_at_the_second_try_is_used(kinds, cuda, monkeypatch):
    load = cuda.cuModuleLoadData
    full = Status.CUDA_ERROR_OUT_OF_MEMORY, None
    monkeypatch.setattr(cuda, "cuModuleLoadData", lambda image: full)
    monkeypatch.setattr(cuda, "cuModuleLoadDataEx", lambda image, *_: load(image))
    kinds.i32[1, 1](0)
    assert len(cuda.launches) == len(cuda.loads) == 1
