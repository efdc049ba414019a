from contextlib import nullcontext

import pytest
from support.paths import without_extension
from support.trees import IS_WINDOWS

KINDS = """
#include <cuComplex.h>
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cooperative_groups.h>

enum Sign { Minus = -1, Plus = 1 };
union Either { int i; float f; };
struct Bits { int low : 3, high : 5; };
struct Node { Node* next; double weight; };
struct Pair { float re, im; };
typedef struct { Pair xy; float z[1]; } Point;
struct Span { const float* data; int size; };

#define TAKE(name, ...) extern "C" __global__ void name(__VA_ARGS__ v) {}
TAKE(i8, signed char) TAKE(u8, unsigned char) TAKE(i32, int) TAKE(u32, unsigned)
TAKE(i64, long long) TAKE(u64, size_t) TAKE(i128, __int128) TAKE(flag, bool)
TAKE(sign, Sign) TAKE(f32, float) TAKE(f64, double) TAKE(f16, __half)
TAKE(bf16, __nv_bfloat16) TAKE(e4m3, __nv_fp8_e4m3) TAKE(e5m2, __nv_fp8_e5m2)
TAKE(vec, float2) TAKE(cplx, cuComplex) TAKE(either, Either) TAKE(bits, Bits)
TAKE(span, Span) TAKE(map, const __grid_constant__ CUtensorMap)
TAKE(to_f32, float*) TAKE(to_const, const float*) TAKE(to_bf16, __nv_bfloat16*)
TAKE(to_e4m3, __nv_fp8_e4m3*) TAKE(to_i32, int*) TAKE(to_sign, Sign*)
TAKE(to_u32, unsigned*) TAKE(to_point, const Point*) TAKE(to_pair, Pair*)
TAKE(to_bool, bool*) TAKE(to_vec, float4*) TAKE(to_cplx, cuComplex*)
TAKE(to_void, void*) TAKE(to_char, char*) TAKE(to_node, Node*) TAKE(to_ptr, float**)

extern "C" __global__ void mixed(
    short s, const float* x, double d, unsigned long long u, __half h, int* y, float f) {}

__device__ __noinline__ void touch(int* y) { extern __shared__ int s[]; *y = s[*y]; }
extern "C" __global__ void dynamic(int* y) { touch(y); }
extern "C" __global__ void __launch_bounds__(96) bounded() {}
extern "C" __global__ void together() { cooperative_groups::this_grid().sync(); }

__global__ void pick(int* y, int v) {}
__global__ void pick(unsigned* y, int v) {}
__global__ void pick(float* y, int v) {}
__global__ void pick(float* y, float v) {}
__global__ void pick(float4* y, int v) {}
__global__ void wide(int v) {}
__global__ void wide(double v) {}
__global__ void tie(float v) {}
__global__ void tie(double v) {}
template <class T> __global__ void only(T* y) {}
template __global__ void only<__half>(__half*);

__device__ Span view;
__constant__ Sign signs[2];
__device__ const int fixed[2] = {1, 2};
extern "C" __global__ void use(int* y) { y[0] = view.size + signs[*y] + fixed[*y]; }
"""


@pytest.fixture
def kinds(build):
    """A kernel for each kind of parameter, freshly imported."""
    source = KINDS.replace("TAKE(i128, __int128)", "") if IS_WINDOWS else KINDS
    return build({"kinds.cu": source}, "--no-cubin").load().kinds


@pytest.fixture
def typed(build):
    return build("signatures").load().typed


@pytest.fixture
def values(build):
    return build("values").load().values


@pytest.fixture
def extension(request):
    """Run a test with the C extension, or as if that had not been built."""
    with nullcontext() if request.param else without_extension():
        yield request.param
