"""The device, context and stream of a launch, and how long it holds its arrays."""

import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from support.fake_arrays import CupyArray, DLPack, Interface, Tensor
from support.fake_driver import CONTEXT, GREEN
from support.waiting import wait_for

import cudagen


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


@pytest.mark.parametrize("stream", ["", "default", 0.0, False, [], ()])
def test_what_is_no_stream(kinds, stream):
    with pytest.raises(TypeError, match="stream takes a stream of torch"):
        kinds.i32.configure(1, 1, stream=stream)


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
