import inspect
import pickle
import pydoc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from support.fake_arrays import CupyArray, DLPack, Interface, Tensor
from support.fake_driver import CONTEXT, GREEN, Status
from support.waiting import wait_for

import cudagen


def test_a_launch_reaches_the_driver(typed, cuda):
    args = 3, 2.0, Interface(), Interface()
    typed.saxpy[(2, 3), np.int64(64), 128](*args)
    (launched,) = cuda.launches
    assert launched[:5] == ("saxpy", 0, (2, 3, 1), (64, 1, 1), 128)
    assert launched.data == typed.saxpy.pack(*args)


def test_code_loads_at_the_first_launch_once_for_each_device(typed, cuda):
    launch = typed.tail[1, 1]
    assert cuda.loads == []
    arrays = [Interface("int32", device=index % 2) for index in range(1000)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(launch, arrays, range(1000)))
    typed.saxpy[1, 1](0, 0, None, None)
    assert sorted(device for device, _ in cuda.loads) == [0, 1]
    sent = {launched.data: launched.device for launched in cuda.launches[:1000]}
    assert sent == {typed.tail.pack(a, n): n % 2 for n, a in enumerate(arrays)}


def test_the_threads_own_context_is_restored(typed, cuda, libraries):
    cuda.contexts.append(CONTEXT + 1)
    for _ in range(2):
        typed.tail[1, 1](Tensor("int32", device=0), 0)
    assert [launched.device for launched in cuda.launches] == [0, 0]
    assert cuda.contexts == [CONTEXT + 1]


def test_a_launch_stays_in_a_green_context_of_its_device(typed, cuda, libraries):
    cuda.contexts.append(CONTEXT + GREEN)
    for ordinal, expected in [(0, CONTEXT + GREEN), (1, CONTEXT + 1)] * 2:
        typed.tail[1, 1](Tensor("int32", device=ordinal), 0)
        assert cuda.launch_context == expected


def test_the_device_of_a_call_without_arrays(kinds, cuda):
    for _ in range(2):
        kinds.bounded[1, 1]()
        kinds.bounded.configure(1, 1, device=1)()
        kinds.bounded.configure(1, 1, device=SimpleNamespace(id=1))()
        cuda.contexts.append(CONTEXT)
        kinds.bounded.configure(1, 1, stream=1005)()
        cuda.contexts[0] = CONTEXT + 1
        kinds.bounded[1, 1]()
        cuda.contexts.clear()
    assert [launched.device for launched in cuda.launches] == [0, 1, 1, 1, 1] * 2


def test_a_device_that_is_wrong(typed, cuda):
    with pytest.raises(ValueError, match="device 1 but the arrays are on device 0"):
        typed.tail.configure(1, 1, device=1)(Interface("int32"), 0)
    with pytest.raises(cudagen.CudaError, match="no device 2: the driver lists 2"):
        typed.tail.configure(1, 1, device=2)(None, 0)
    with pytest.raises(TypeError, match="memory that CUDA does not know"):
        typed.tail[1, 1](Interface("int32", device=-1, offset=8), 0)


@pytest.mark.parametrize(("array", "library"), [(Tensor, "torch"), (CupyArray, "cupy")])
def test_the_owners_current_stream_is_followed(typed, cuda, libraries, array, library):
    launch = typed.tail[1, 1]
    for stream in 0, 7, 0, 9:
        libraries[library] = stream
        launch(array("int32"), 0)
    assert [launched.stream for launched in cuda.launches] == [1, 7, 1, 9]


def ordering(cuda):
    return [call for call in cuda.calls if call[0] in ("wait", "launch")]


def test_other_streams_are_ordered_before_and_after(typed, cuda, libraries):
    libraries.update(torch=7, cupy=8)
    produced = Interface()
    produced.stream = 9
    for _ in range(2):
        typed.saxpy[1, 1](1, 1, Tensor(), CupyArray())
    typed.saxpy[1, 1](1, 1, produced, Tensor())
    assert ordering(cuda) == [("wait", 7, 8), ("launch", 7), ("wait", 8, 7)] * 2 + [
        ("wait", 7, 9),
        ("launch", 7),
        ("wait", 9, 7),
    ]
    assert cuda.events == 0


def test_a_given_stream_or_a_capture_adds_no_ordering(typed, cuda, libraries):
    libraries.update(torch=7, cupy=8)
    for stream in (
        5,
        SimpleNamespace(cuda_stream=5),
        SimpleNamespace(__cuda_stream__=lambda: (0, 5)),
    ):
        typed.saxpy.configure(1, 1, stream=stream)(1, 1, Tensor(), CupyArray())
    cuda.capturing.add(7)
    typed.saxpy[1, 1](1, 1, Tensor(), CupyArray())
    assert ordering(cuda) == [("launch", 5)] * 3 + [("launch", 7)]


def test_a_dlpack_export_is_held_until_its_kernel_is_done(typed, cuda):
    array = DLPack("int32")
    capsule = array.__dlpack__(stream=1, max_version=None)
    array.__dlpack__ = lambda **options: capsule
    unheld = sys.getrefcount(capsule)
    cuda.idle.clear()
    for _ in range(3):
        typed.tail[1, 1](array, 0)
    assert (cuda.events, sys.getrefcount(capsule)) == (3, unheld + 3)
    cuda.idle.set()  # No later launch is needed.
    wait_for(lambda: (cuda.events, sys.getrefcount(capsule)) == (0, unheld))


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


@pytest.mark.parametrize("stream", ["", "default", 0.0, False, [], ()])
def test_what_is_no_stream(kinds, stream):
    with pytest.raises(TypeError, match="stream takes a stream of torch"):
        kinds.i32.configure(1, 1, stream=stream)


def test_alternating_cooperative_launches_ask_the_occupancy_once_each(kinds, cuda):
    ask = mock.Mock(wraps=cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor)
    cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor = ask
    for block in [32, 64] * 3:
        kinds.together[2, block]()
    assert (len(cuda.launches), ask.call_count) == (6, 2)


def test_arrays_are_still_let_go_after_an_unforeseen_error(typed, cuda, capsys):
    destroy = cuda.cuEventDestroy

    def destroy_and_fail(event):
        destroy(event)
        raise RuntimeError("unforeseen")

    cuda.cuEventDestroy = destroy_and_fail
    typed.tail[1, 1](DLPack("int32"), 0)
    wait_for(lambda: "RuntimeError: unforeseen" in capsys.readouterr().err)
    cuda.cuEventDestroy = destroy
    typed.tail[1, 1](DLPack("int32"), 0)
    wait_for(lambda: cuda.events == 0)


@pytest.mark.parametrize("earlier", [0, 4])  # Enough of them make a plan.
def test_a_launch_within_a_launch_leaves_its_arguments_alone(
    kinds, cuda, monkeypatch, earlier
):
    """As from a signal handler or a finalizer, between the packing and the driver."""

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
