import multiprocessing
import struct

import numpy as np
import pytest
from cuda.bindings import driver
from support import layouts

pytestmark = pytest.mark.gpu

SOURCES = {"features.cu": """
#include <cooperative_groups.h>
#include <cuda.h>
namespace cg = cooperative_groups;

__device__ unsigned counter = 7;
__managed__ float2 managed;
static __device__ int hidden[2];

extern "C" __global__ void count() { atomicAdd(&counter, hidden[1]); managed.y += 1; }

extern "C" __global__ void spread(int n, int* y) {
  __shared__ int fixed[256];
  extern __shared__ int sized[];
  fixed[threadIdx.x] = threadIdx.x;
  sized[n - 1 - threadIdx.x] = 1;
  __syncthreads();
  y[threadIdx.x] = fixed[255 - threadIdx.x] + sized[n - 256 + threadIdx.x];
}

extern "C" __global__ void reverse(int* scratch, int* y) {
  scratch[blockIdx.x] = blockIdx.x;
  cg::this_grid().sync();
  y[blockIdx.x] = scratch[gridDim.x - 1 - blockIdx.x];
}

extern "C" __global__ void mark(long long n, char* y) {
  long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 1;
}

extern "C" __global__ void __launch_bounds__(64) paint(int width, int height, int* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y;
  if (i < width && j < height) y[j * width + i] += 1;
}

#if __CUDA_ARCH__ >= 900
extern "C" __global__ void ranks(int* y) { y[blockIdx.x] = cg::this_cluster().block_rank(); }
extern "C" __global__ void __cluster_dims__(2) pairs(int* y) {
  y[blockIdx.x] = cg::this_cluster().block_rank();
}

extern "C" __global__ void store_tile(int first, const __grid_constant__ CUtensorMap map, int step) {
  __shared__ alignas(128) int tile[32];
  tile[threadIdx.x] = first + step * threadIdx.x;
  asm volatile("fence.proxy.async.shared::cta;");
  __syncthreads();
  if (threadIdx.x) return;
  asm volatile("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%0, {%1}], [%2];"
               :: "l"(&map), "r"(32), "r"((unsigned)__cvta_generic_to_shared(tile)) : "memory");
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;");
}
#endif
"""}


@pytest.fixture(scope="module")
def features(build_here):
    return build_here(SOURCES).load().features


@pytest.fixture
def ints(torch):
    return lambda n: torch.zeros(n, dtype=torch.int32, device="cuda")


def test_a_struct_by_value_and_constant_memory(on_gpu, torch):
    out = torch.zeros(1).cuda()
    params = on_gpu.Params(
        flag=True,
        weight=0.5,
        tint=(0, 0, 0, 8),
        mode=on_gpu.Mode.Multiply,
        taps=[1, 2, -3],
        source=torch.full([1], 1000.0).cuda(),
    )
    on_gpu.coefficients.set([0, 0, 0, 0.25])
    on_gpu.apply[1, 1](params, out)
    assert out.item() == 1 + 0.5 + 8 + 200 - 3 + 1000 + 0.25
    assert on_gpu.coefficients.get() == [0, 0, 0, 0.25]


def test_half_and_bfloat16(on_gpu, torch):
    half = torch.tensor([1.5], dtype=torch.float16).cuda()
    out = torch.zeros(1, dtype=torch.bfloat16).cuda()
    for bias in 2.25, -0.5:
        on_gpu.narrow[1, 1](half, out, bias)
        assert out.item() == 1.5 + bias


def test_device_static_and_managed_variables(features):
    assert features.counter.get() == 7
    features.hidden.set([0, 2])
    features.managed.set((1.5, 2))
    features.count[2, 3]()
    assert features.counter.get() == 7 + 2 * 6
    features.count[1, 1]()
    assert features.managed.get()[0] == 1.5


@pytest.mark.parametrize("size", [48 * 1024, 60 * 1024])
def test_static_and_large_dynamic_shared_memory(features, ints, size):
    y = ints(256)
    features.spread[1, 256, size](size // 4, y)
    assert y.tolist() == list(range(256, 0, -1))


def test_shared_memory_at_and_past_the_limit(features, ints, torch):
    limit = torch.cuda.get_device_properties(0).shared_memory_per_block_optin - 1024
    features.spread[1, 256, limit](256, ints(256))
    with pytest.raises(ValueError, match=f"the limit is {limit}"):
        features.spread[1, 256, limit + 1](256, ints(256))
    with pytest.raises(ValueError, match="extern __shared__"):
        features.spread[1, 256](256, ints(256))


def test_a_grid_sync_is_launched_cooperatively(features, ints):
    blocks = features.reverse.max_active_blocks(32)
    y = ints(blocks)
    features.reverse[blocks, 32](ints(blocks), y)
    assert y.tolist() == list(reversed(range(blocks)))
    with pytest.raises(ValueError, match=f"can have {blocks} such blocks"):
        features.reverse[blocks + 1, 32](y, y)


@pytest.mark.parametrize("size", [4, 16])
def test_clusters(features, ints, hopper, size):
    y = ints(32)
    features.ranks.configure(32, 1, cluster=size)(y)
    assert y.tolist() == [block % size for block in range(32)]
    features.pairs[32, 1](y)
    assert y.tolist() == [0, 1] * 16


def test_a_tensor_map(features, ints, hopper):
    y = ints(64)
    status, tensor_map = driver.cuTensorMapEncodeTiled(
        driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_INT32,
        1,
        y.data_ptr(),
        [driver.cuuint64_t(64)],
        [driver.cuuint64_t(256)],
        [driver.cuuint32_t(32)],
        [driver.cuuint32_t(1)],
        driver.CUtensorMapInterleave(0),
        driver.CUtensorMapSwizzle(0),
        driver.CUtensorMapL2promotion(0),
        driver.CUtensorMapFloatOOBfill(0),
    )
    assert not status
    for first in 5, 6:
        features.store_tile[1, 32](first, tensor_map, 2)
        assert y.tolist() == [0] * 32 + list(range(first, first + 64, 2))


def test_forall_past_two_to_the_31(features, torch):
    n = 2**31 + 5
    y = torch.zeros(n + 1, dtype=torch.int8, device="cuda")
    features.mark.forall(n)(n, y)
    assert (y[:n].min().item(), y[n].item()) == (1, 0)


def test_forall_in_two_dimensions_within_launch_bounds(features, ints):
    y = ints(37 * 21)
    features.paint.forall((37, 21))(37, 21, y)
    assert y.tolist() == [1] * len(y)
    with pytest.raises(ValueError, match=r"limit on device 0 .* is 64"):
        features.paint[1, 65](1, 1, y)


@pytest.mark.parametrize("seed", range(3))
def test_random_signatures_arrive_as_they_were_given(build_here, cupy, seed):
    program = layouts.Program(seed)
    module = build_here({"random.cu": program.source}).load().random
    for case in program.cases(module):
        for _ in range(2):
            echo = cupy.zeros(len(case.leaves), "uint64")
            case.kernel[1, 1](*case.args, echo)
            assert echo.tolist() == [leaf.as_integer for leaf in case.leaves]


def test_import_then_fork_then_launch(build_here):
    program = """
import multiprocessing
from generated import features

def child():
    features.count[1, 1]()
    assert features.managed.get() == (0, 1)

worker = multiprocessing.get_context("fork").Process(target=child)
worker.start()
worker.join()
print("exit", worker.exitcode)
"""
    assert build_here(SOURCES).python("-c", program).text == "exit 0\n"


def test_a_worker_process_uses_a_pickled_launch(build_here, monkeypatch):
    built = build_here(SOURCES)
    package = built.load("for_workers")
    (built.root / "for_workers").symlink_to(built.output)
    monkeypatch.syspath_prepend(built.root)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(package.features.count[1, 1])
        packed = pool.apply(package.features.mark.pack, (5, None))
    assert packed == struct.pack("<qQ", 5, 0)


def test_a_fault_is_explained(build_here):
    program = """
import ctypes
from generated import features

features.mark[1, 1](1, ctypes.c_void_p(8))
features.counter.get()
"""
    text = build_here(SOURCES).python("-c", program).text
    assert "CudaError: reading features.counter failed with CUDA_ERROR_ILLEGAL" in text
    assert "compute-sanitizer" in text


def test_a_family_picks_by_dtype_on_every_path(build_here, torch):
    scale = build_here("names").load().linkage.scale
    for dtype in [torch.float32, torch.float64] * 2:
        y = torch.ones(4, dtype=dtype).cuda()
        scale[1, 4](y, 0.1)
        assert y.tolist() == [np.dtype(str(dtype)[6:]).type(0.1)] * 4
