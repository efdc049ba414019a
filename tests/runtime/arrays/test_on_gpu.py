import ctypes
import gc
import sys
import threading

import numpy as np
import pytest
from support.trees import kernel

import cudagen
from cudagen.runtime.arrays.readers import readers
from cudagen.runtime.backends.cuda.backend import device as cuda_device
from cudagen.runtime.modules.module import registry

pytestmark = pytest.mark.gpu

N = 100_003


def reference(x, y):
    return 2 * x.astype(np.float64) + y


@pytest.fixture
def host():
    return np.random.default_rng(0).standard_normal((2, N), dtype=np.float32)


@pytest.mark.parametrize("flags", [(), ("--no-cubin",)])
def test_torch_and_cupy_from_cubin_and_from_ptx(build_here, torch, cupy, host, flags):
    built = build_here("signatures", *flags)
    major, minor = torch.cuda.get_device_capability()
    assert f"the installed GPUs: {major}.{minor}" in built.log.text
    package = built.load()
    saxpy = package.typed.saxpy
    for move in (lambda a: torch.from_numpy(a).cuda()), cupy.asarray:
        for _ in range(2):  # In Python, and then natively.
            x, y = map(move, host)
            saxpy.forall(N)(N, 2.0, x, y)
            np.testing.assert_allclose(y.tolist(), reference(*host), atol=1e-6)
    loaded = (
        registry[f"{package.__name__}.typed"].build().load(cuda_device(0), "").image
    )
    assert loaded.kind == ("ptx" if flags else "cubin")


def test_jax_input(on_gpu, torch, host):
    jnp = pytest.importorskip("jax.numpy")
    y = torch.from_numpy(host[1]).cuda()
    on_gpu.saxpy.forall(N)(N, 1.0, jnp.asarray(host[0]) * 2, y)
    np.testing.assert_allclose(y.cpu(), reference(*host), atol=1e-6)
    with pytest.raises(ValueError, match="read-only"):
        on_gpu.saxpy.forall(N)(N, 1.0, y, jnp.asarray(host[0]))
    with pytest.raises(TypeError, match="bfloat16 array"):
        on_gpu.saxpy.forall(N)(N, 1.0, jnp.ones(N, "bfloat16"), y)


def test_numba_arrays(on_gpu, host):
    numba_cuda = pytest.importorskip("numba.cuda")
    stream = numba_cuda.stream()
    x, y = (numba_cuda.to_device(each, stream=stream) for each in host)
    on_gpu.saxpy.forall(N)(N, 2.0, x, y)
    on_gpu.saxpy.forall(N, stream=stream)(N, 0.0, x, y)
    stream.synchronize()
    np.testing.assert_allclose(y.copy_to_host(), reference(*host), atol=1e-6)


def test_an_array_with_only_dlpack(on_gpu, torch):
    class Exported:
        def __init__(self, tensor):
            self.__dlpack__ = tensor.__dlpack__
            self.__dlpack_device__ = tensor.__dlpack_device__

    x, y = torch.arange(8.0).cuda(), torch.zeros(4).cuda()
    on_gpu.saxpy[1, 4](4, 1.0, Exported(x[4:]), Exported(y))
    assert y.tolist() == [4, 5, 6, 7]
    with pytest.raises(ValueError, match="not contiguous"):
        on_gpu.saxpy[1, 4](4, 1.0, Exported(x[::2]), y)


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_views(on_gpu, library, request):
    xp = request.getfixturevalue(library)
    make = {"dtype": xp.float32} | ({"device": "cuda"} if library == "torch" else {})
    x, y = xp.arange(64, **make), xp.zeros(8, **make)
    launch = on_gpu.saxpy[1, 8]
    launch(8, 1.0, x[3:], y)
    assert y.tolist() == list(range(3, 11))
    square = x.reshape(8, 8)
    for view in square.T, square[:, :4], xp.broadcast_to(y, (2, 8)):
        with pytest.raises(ValueError, match=r"x is `const float\*`.*not contiguous"):
            launch(8, 1.0, view, y)
    launch(8, 1.0, cudagen.strided(square.T), y)
    assert y.tolist() == list(range(3, 19, 2))
    launch(0, 1.0, x[:0], y[:0])


def test_torch_refusals_after_the_fast_path_has_learned_the_call(on_gpu, torch):
    x, y = torch.ones(8).cuda(), torch.zeros(8).cuda()
    launch = on_gpu.saxpy[1, 8]
    launch(8, 1.0, x, y)
    for wrong, kind, message in [
        (y.double(), TypeError, "a float64 array"),
        (y.cpu(), TypeError, "host memory"),
        (y.to_sparse(), TypeError, "no memory of its own"),
        (y.to("meta"), TypeError, "meta memory"),
        (y.clone().requires_grad_(), ValueError, "autograd is tracking"),
        (y.data_ptr(), TypeError, "bare int"),
    ]:
        with pytest.raises(kind, match=message):
            launch(8, 1.0, x, wrong)
    with pytest.raises(TypeError, match="a is `float` but got an array"):
        launch(8, x[0], x, y)
    with pytest.raises(ValueError, match="negated or conjugated"):
        launch(8, 1.0, cudagen.raw(x.to(torch.complex64).conj()), y)
    assert y.tolist() == [1] * 8

    weights = torch.nn.Parameter(torch.zeros(8).cuda())
    launch(8, 1.0, weights, y)
    with torch.no_grad():
        launch(8, 1.0, x, weights)
        launch(8, 1.0, x, weights)
    with pytest.raises(ValueError, match="autograd"):
        launch(8, 1.0, x, weights)
    launch(8, 1.0, ctypes.c_void_p(x.data_ptr()), cudagen.raw(weights))
    assert weights.tolist() == [3] * 8


def slowly_filled(torch, value):
    x = torch.zeros(N, device="cuda")
    torch.cuda._sleep(200_000_000)
    return x.fill_(value)


def test_a_side_stream_behind_a_slow_producer(on_gpu, torch):
    for value in 1.0, 2.0:
        with torch.cuda.stream(torch.cuda.Stream()):
            y = torch.zeros(N, device="cuda")
            on_gpu.saxpy.forall(N)(N, 1.0, slowly_filled(torch, value), y)
            assert y.min().item() == value


def test_two_libraries_on_two_streams_are_ordered_both_ways(on_gpu, torch, cupy):
    for _ in range(2):
        with (
            torch.cuda.stream(torch.cuda.Stream()),
            cupy.cuda.Stream(non_blocking=True),
        ):
            y = cupy.zeros(N, "float32")
            on_gpu.saxpy.forall(N)(N, 1.0, slowly_filled(torch, 3), y)
            assert y.min().item() == 3
            x, y = cupy.ones(N, "float32"), slowly_filled(torch, 5)
            on_gpu.saxpy.forall(N)(N, 1.0, x, y)
            assert y.min().item() == 6


def test_torch_graph_capture_even_of_a_first_launch(build_here, torch):
    saxpy = build_here("signatures").load().typed.saxpy
    x, y = torch.ones(8).cuda(), torch.zeros(8).cuda()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        saxpy[1, 8](8, 1.0, x, y)
        saxpy[1, 8](8, 1.0, x, y)
    assert y.tolist() == [0] * 8
    for _ in range(3):
        graph.replay()
    assert y.tolist() == [6] * 8


def test_cupy_graph_capture(on_gpu, cupy):
    x, y = cupy.ones(8, "float32"), cupy.zeros(8, "float32")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        on_gpu.saxpy[1, 8](8, 1.0, x, y)
        on_gpu.saxpy[1, 8](8, 1.0, x, y)
        graph = stream.end_capture()
        for _ in range(3):
            graph.launch()
        assert y.tolist() == [6] * 8


def test_a_given_stream_is_used(on_gpu, torch, cupy):
    x, y = torch.ones(8).cuda(), torch.zeros(8).cuda()
    side = torch.cuda.Stream()
    forms = side, side.cuda_stream, cupy.cuda.Stream.from_external(side)
    launches = [on_gpu.saxpy.configure(1, 8, stream=form) for form in forms]
    launches[0](8, 0.0, x, y)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(400_000_000)
    for launch in launches:
        launch(8, 1.0, x, y)
    assert y.tolist() == [0] * 8
    side.synchronize()
    assert y.tolist() == [3] * 8


def test_a_launch_under_someone_elses_context(build_here, torch):
    program = """
import torch
from cuda.bindings import driver
from generated import typed

x, y = torch.ones(8).cuda(), torch.zeros(8).cuda()
launch = typed.saxpy[1, 8]
launch(8, 1.0, x, y)
torch.cuda.synchronize()
_, other = driver.cuCtxCreate(None, 0, 0)
launch(8, 1.0, x, y)
assert driver.cuCtxPopCurrent()[1] == other
print(y.tolist())
"""
    for pure in "", "1":
        result = build_here("signatures").python(
            "-c", program, CUDAGEN_PURE_PYTHON=pure
        )
        assert result.text == f"{[2.0] * 8}\n"


def test_eight_threads_share_one_launch(on_gpu, torch):
    launch, x = on_gpu.saxpy[1, 8], torch.ones(8).cuda()
    outputs = [torch.zeros(8).cuda() for _ in range(8)]

    def work(index):
        for step in range(500):
            if step % 2:
                launch(8, index, x, outputs[index])
            else:  # Keywords take the Python path.
                launch(8, index, x, y=outputs[index])

    threads = [threading.Thread(target=work, args=[index]) for index in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [y[0].item() for y in outputs] == [500 * index for index in range(8)]


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_million_launches_leak_nothing(on_gpu, library, request):
    xp = request.getfixturevalue(library)
    x = xp.ones(8).cuda() if library == "torch" else xp.ones(8, "float32")
    y = x * 0

    def footprint():
        gc.collect()
        return [sys.getrefcount(each) for each in (x, y, x.dtype, on_gpu.saxpy)]

    on_gpu.saxpy[1, 8](8, 1.0, x, y)
    references, blocks = footprint(), sys.getallocatedblocks()
    for _ in range(1_000_000):
        on_gpu.saxpy[1, 8](8, 1.0, x, y)
    assert footprint() == references
    assert sys.getallocatedblocks() - blocks < 1000
    assert y[0].item() == 1_000_001


def test_a_green_context_confines_the_kernel(build_here, torch):
    from cuda.bindings import driver

    body = 'unsigned sm; asm("mov.u32 %0, %smid;" : "=r"(sm)); y[sm] = 1; __nanosleep(9999);'
    mark = build_here({"a.cu": kernel("mark", body)}).load().a.mark
    y = torch.zeros(256).cuda()

    def multiprocessors(launch):
        y.zero_()
        torch.cuda.synchronize()
        launch(y)
        torch.cuda.synchronize()
        return y.sum().item()

    _, whole = driver.cuDeviceGetDevResource(0, driver.CUdevResourceType(1))
    _, (part, *_), *_ = driver.cuDevSmResourceSplitByCount(1, whole, 0, 16)
    _, green = driver.cuGreenCtxCreate(
        driver.cuDevResourceGenerateDesc([part], 1)[1], 0, 1
    )
    on_its_stream = mark.configure(
        4000, 256, stream=driver.cuGreenCtxStreamCreate(green, 1, 0)[1]
    )

    def within_it(y):
        driver.cuCtxPushCurrent(driver.cuCtxFromGreenCtx(green)[1])
        mark[4000, 256](y)
        driver.cuCtxSynchronize()
        driver.cuCtxPopCurrent()

    for _ in range(2):
        assert multiprocessors(within_it) == part.sm.smCount
        assert multiprocessors(on_its_stream) == part.sm.smCount
        assert multiprocessors(mark[4000, 256]) > part.sm.smCount


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_an_arrays_library_allocates_copies_and_fills(library, request):
    xp = request.getfixturevalue(library)
    x = xp.arange(6).reshape(2, 3).T
    x = x.cuda() if library == "torch" else x
    array = readers[type(x)](x)
    assert (tuple(array.shape), array.contiguous) == ((3, 2), False)
    copy = array.library.copy(x)
    assert (readers[type(x)](copy).contiguous, copy.tolist()) == (True, x.tolist())
    made = array.library.allocate(x, (1, 2), "float16")
    array.library.fill(made, 1.5)
    assert (made.dtype, made.tolist()) == (xp.float16, [[1.5, 1.5]])
