"""Arguments that real libraries make."""

import gc
import time

import numpy as np
import pytest
from support.waiting import wait_for

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def package(build_here):
    return build_here("values").load()


@pytest.fixture
def y(torch):
    return torch.zeros(1, device="cuda")


def test_host_numbers_are_converted(package, y):
    values = package.values
    values.taps.set(np.int32([100, 0, 0, 0]))
    values.shift[1, 1](np.int32([1, 2, 3]), np.float64(10), y)
    assert y.item() == 111
    values.greek[1, 1](α=2.0, y=y)
    assert y.item() == 2


def test_records(package, cupy, y):
    pairs = cupy.asarray(np.array([(1, 2.5), (3, 4.5)], "i4,f4").view("u1"))
    package.values.weigh[1, 1](pairs.view("i4,f4"), y)
    assert y.item() == 4.5
    with pytest.raises(TypeError, match="12-byte records; it points to 8"):
        package.values.weigh[1, 1](pairs[:12].view("i4,f4,f4"), y)


def test_packed_fp8(package, torch, y):
    x, z = torch.full((2, 4), 1.5, device="cuda")
    x, z = x.to(torch.float8_e4m3fn), z.to(torch.float8_e5m2)
    for storage in x, x.view(torch.int32), x.view(torch.uint8):
        package.values.widen[1, 1](storage, z, y.zero_())
        assert y.item() == 3
    with pytest.raises(TypeError, match="a float32 array"):
        package.values.widen[1, 1](x.float(), z, y)


def test_a_texture_outlives_its_last_reference(package, cupy, torch, y):
    from cuda.bindings import runtime as bindings

    def texture():
        runtime, parts = cupy.cuda.runtime, cupy.cuda.texture
        data = cupy.full(128, 7, "float32")
        channel = parts.ChannelFormatDescriptor(
            32, 0, 0, 0, runtime.cudaChannelFormatKindFloat
        )
        resource = parts.ResourceDescriptor(
            runtime.cudaResourceTypeLinear, arr=data, chDesc=channel, sizeInBytes=512
        )
        read = parts.TextureDescriptor(readMode=runtime.cudaReadModeElementType)
        return parts.TextureObject(resource, read)

    kept = texture()
    package.values.sample[1, 1](bindings.cudaTextureObject_t(kept.ptr), y)
    assert y.item() == 7
    fresh = [texture()]
    with torch.cuda.stream(torch.cuda.Stream()):
        y.zero_()
        torch.cuda._sleep(400_000_000)
        package.values.sample[1, 1](fresh.pop(), y)
        gc.collect()
        cupy.full(128, 9, "float32")  # This would reuse its memory.
        assert y.item() == 7


def test_a_grid_that_counts_clusters(package, torch, hopper):
    count, y = package.clustered.count, torch.zeros(1, dtype=torch.int32).cuda()
    for launch, threads in (count.forall(1024), 1024), (count[3, 128], 768):
        for _ in range(2):
            launch(y.zero_())
            assert y.item() == threads


def test_pinned_memory(on_gpu, torch, cupy):
    import cupyx

    x = torch.arange(8.0).cuda()
    pinned_numpy = cupyx.zeros_pinned(8, "float32")
    for host in torch.zeros(8).pin_memory(), pinned_numpy:
        for _ in range(2):
            on_gpu.saxpy[1, 8](4, 1.0, x, host[4:])
        torch.cuda.synchronize()
        assert host.tolist() == [0, 0, 0, 0, 0, 2, 4, 6]
    for pageable in torch.zeros(8), np.zeros(8, "float32"):
        with pytest.raises(TypeError, match="host memory"):
            on_gpu.saxpy[1, 8](8, 1.0, x, pageable)


def test_managed_memory_through_dlpack(on_gpu, cupy):
    memory = cupy.cuda.malloc_managed(32)
    y = cupy.ndarray(8, "float32", memory)
    y[:] = 1

    class Exported:
        __dlpack__, __dlpack_device__ = y.__dlpack__, y.__dlpack_device__

    assert y.__dlpack_device__()[0] == 13
    on_gpu.saxpy[1, 8](8, 2.0, Exported(), Exported())
    assert y.tolist() == [3] * 8


def test_a_torch_stream_of_no_particular_device(on_gpu, torch, y):
    stream, x = torch.Stream("cuda"), torch.ones(1).cuda()
    on_gpu.saxpy[1, 1](0, 1.0, x, y)  # Loading its code may wait for the stream.
    torch.cuda.synchronize()
    with stream:
        torch.cuda._sleep(2_000_000_000)
    on_gpu.saxpy.configure(1, 1, stream=stream)(1, 1.0, x, y)
    assert y.item() == 0
    stream.synchronize()
    assert y.item() == 1
    with pytest.raises(TypeError, match="stream takes a stream"):
        on_gpu.saxpy.configure(1, 1, stream=torch.Stream("cpu"))


def test_a_view_of_one_element_that_is_negated(on_gpu, torch, y):
    z = torch.tensor([1 + 2j]).cuda()
    for _ in range(2):
        on_gpu.saxpy[1, 1](1, 1.0, z.imag, y)
    with pytest.raises(ValueError, match="negated or conjugated"):
        on_gpu.saxpy[1, 1](1, 1.0, z.conj().imag, y)
    assert y.item() == 4


def test_jax_can_donate_what_a_kernel_has_read(on_gpu, torch, y):
    jax = pytest.importorskip("jax")
    double = jax.jit(lambda x: 2 * x, donate_argnums=0)

    def donated():
        x = jax.numpy.ones(8).block_until_ready()
        address = x.unsafe_buffer_pointer()
        on_gpu.saxpy[1, 1](1, 1.0, x, y)
        torch.cuda.synchronize()
        time.sleep(0.02)
        return double(x).unsafe_buffer_pointer() == address

    wait_for(donated)


def test_a_jax_tracer(on_gpu, y):
    jax = pytest.importorskip("jax")
    for transform in jax.jit, jax.vmap:
        with pytest.raises(
            TypeError, match=r"x is `const float\*` but got a JAX tracer"
        ):
            transform(lambda x: on_gpu.saxpy[1, 1](1, 1.0, x, y))(jax.numpy.ones(2))
    with pytest.raises(TypeError, match="a is `float` but got a JAX tracer"):
        jax.grad(lambda a: on_gpu.saxpy[1, 1](1, a, y, y))(1.0)


LEASE_BESIDE_CAPTURE = """
import time, torch, cudagen
source = "__global__ void add(const float* x, float* y) { *y += *x; }"
add = cudagen.compile(source, arch="native").add
x, y, other = (torch.full([1], n, device="cuda") for n in (1.0, 0.0, 1.0))

class Leased:
    __dlpack__, __dlpack_device__ = x.__dlpack__, x.__dlpack_device__

graph = torch.cuda.CUDAGraph()
torch.cuda.synchronize()
with torch.cuda.stream(torch.cuda.Stream()):
    for _ in range(20):
        torch.cuda._sleep(20_000_000)
        add.configure(1, 1, stream=torch.cuda.current_stream())(Leased(), y)
with torch.cuda.stream(torch.cuda.Stream()):
    graph.capture_begin()
    time.sleep(0.5)
    add[1, 1](other, other)
    graph.capture_end()
graph.replay()
torch.cuda.synchronize()
print(y.item(), other.item())
"""


def test_a_lease_beside_a_graph_capture(tree, torch):
    """This runs in a new process, as JAX's polling of streams would spoil a capture."""
    assert tree.python("-c", LEASE_BESIDE_CAPTURE).text == "20.0 2.0\n"
