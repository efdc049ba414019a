// A kernel for each thing that a contract can say. The bodies are for the GPU's tests.
#include <cuda_fp16.h>

#include <cstdint>

#define AT (blockIdx.x * blockDim.x + threadIdx.x)
enum class Mode { Add, Multiply };

/// @call x[*n], mode, by = 2 * n -> y[*n]
/// @threads n
__global__ void combine(int n, const float* x, Mode mode, float by, float* y) {
  if (AT < n) y[AT] = mode == Mode::Add ? x[AT] + by : x[AT] * by;
}

/// @call start, step = 1 -> out[n]
/// @threads n
__global__ void count(int64_t n, int start, int step, int* out) {
  if (AT < n) out[AT] = start + AT * step;
}

/// @call n, like -> out[n, 2]
/// @threads 2 * n
__global__ void pairs(int n, const void* like, short* out) {
  if (AT < 2 * n) out[AT] = AT / 2;
}

/// @call x[n] -> low[] = inf, high[] = -inf
/// @scratch seen[1] = 0
/// @threads n
__global__ void extremes(int n, const int* x, int* low, int* high, unsigned* seen) {
  if (AT >= n) return;
  atomicMin(low, x[AT]), atomicMax(high, x[AT]), atomicAdd(seen, 1);
}

/// @call x[n]: float16 -> same[n]: x.dtype, mask[n]: bool
/// @threads n
__global__ void untyped(int n, const void* x, void* same, void* mask) {
  if (AT >= n) return;
  const half value = static_cast<const half*>(x)[AT];
  static_cast<half*>(same)[AT] = value;
  static_cast<bool*>(mask)[AT] = __half2float(value) > 0;
}

/// @call in[*n] -> out[*n]
/// @threads n
template <class From, class To>
__global__ void convert(int n, const From* in, To* out) {
  if (AT < n) out[AT] = To(in[AT]);
}
template __global__ void convert(int, const float*, int*);
template __global__ void convert(int, const float*, double*);
template __global__ void convert(int, const int*, float*);

/// @call x[n] -> y[n]
/// @require aligned(x, 16) and n % 4 == 0
/// @let packs = n / 4
/// @threads packs
__global__ void twice(int packs, const float4* x, float4* y) {
  if (AT < packs) y[AT] = {2 * x[AT].x, 2 * x[AT].y, 2 * x[AT].z, 2 * x[AT].w};
}

/// @call x[n] -> y[n]
/// @threads n
__global__ void twice(int n, const float* x, float* y) {
  if (AT < n) y[AT] = 2 * x[AT];
}

/// @call x[n], scale[1] = None -> y[n]
/// @let given = not scale is None
/// @let from = x if given else None
/// @let root = sqrt(n)
/// @let pair = (n // -3, n / -3)
/// @grid min(SMS, MAX_BLOCKS)
/// @block min(next_pow2(n), 1024)
__global__ void derived(int n, bool given, const float* from, const float* scale, float root,
                        int2 pair, float* y) {
  for (int i = AT; i < n; i += gridDim.x * blockDim.x)
    y[i] = (given ? from[i] * *scale : 0) + root + pair.x + pair.y;
}

/// @call x[rows, cols] -> y[rows]
/// @let down = x.stride(0)
/// @let across = x.stride(-1)
/// @threads rows
__global__ void row_sums(int rows, int cols, const float* x, int64_t down, int64_t across, float* y) {
  if (AT >= rows) return;
  y[AT] = 0;
  for (int c = 0; c < cols; ++c) y[AT] += x[AT * down + c * across];
}

/// @call x[n] -> y[n]
/// @let share = 4096 / n
/// @grid n * share * (1 << n)
/// @block 32
__global__ void risky(short n, const float* x, float* y) {}

__global__ void plain(float* y) {}
