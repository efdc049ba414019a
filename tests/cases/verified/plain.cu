// Right kernels, of which some need help, and some cannot be checked in full.
#include <cuda_bf16.h>

#include <cstdint>
#define THREAD (blockIdx.x * size_t(blockDim.x) + threadIdx.x)

/// @call x[rows, cols], weight[cols], bias = 0.0 -> y[rows, cols]
/// @threads rows * cols
__global__ void scale(size_t rows, size_t cols, const float* x, const float* weight, float bias, float* y) {
  if (THREAD < rows * cols) y[THREAD] = x[THREAD] * weight[THREAD % cols] + bias;
}

/// @call x[n] -> low[] = inf, high[] = -inf
/// @threads n
__global__ void extremes(size_t n, const int* x, int* low, int* high) {
  if (THREAD < n) atomicMin(low, x[THREAD]), atomicMax(high, x[THREAD]);
}

/// @call x[n] -> total[] = 0
/// @threads n
__global__ void sum(size_t n, const float* x, float* total) {
  if (THREAD < n) atomicAdd(total, x[THREAD]);
}

/// @call x[n], by
/// @threads n
__global__ void bump(size_t n, float* x, float by) {
  if (THREAD < n) x[THREAD] += by;
}

/// Its places must be distinct.
/// @call x[n], places[n] -> y[n]
/// @assume 0 <= places < n
/// @threads n
__global__ void permute(size_t n, const float* x, const int* places, float* y) {
  if (THREAD < n) y[places[THREAD]] = x[THREAD];
}

/// Any element may win.
/// @call x[n] -> any[] = 0
/// @threads n
__global__ void pick_any(size_t n, const float* x, float* any) {
  if (THREAD < n) *any = x[THREAD];
}

/// The order of its results is that of the atomics.
/// @call x[n] -> kept[n] = 0, count[] = 0
/// @require n % STEP == 0
/// @threads n
template <int STEP>
__global__ void compact(size_t n, const float* x, float* kept, unsigned* count) {
  const size_t i = STEP == 1 ? THREAD : n - 1 - THREAD;
  if (THREAD < n && x[i] > 0) kept[atomicAdd(count, 1)] = x[i];
}
template __global__ void compact<2>(size_t, const float*, float*, unsigned*);
template __global__ void compact<1>(size_t, const float*, float*, unsigned*);

/// Its first and last blocks read the same elements.
/// @call x[n] -> y[n]
/// @threads n
__global__ void from_both_ends(size_t n, const float* x, float* y) {
  if (THREAD < n) y[THREAD] = x[0] + x[min(THREAD, n - 1 - THREAD)];
}

/// Past 2^31, some elements are stored twice, with the same value.
/// @call x[n] -> y[n]
/// @require n < 3 << 30
/// @threads n
__global__ void wraps_harmlessly(size_t n, const float* x, float* y) {
  for (unsigned i = THREAD; i < n; i += gridDim.x * blockDim.x) y[i] = x[i];
}

/// Its members break ties differently.
/// @call x[rows, cols] -> at[rows]
/// @require cols % STEP == 0 and 0 < cols <= 8
/// @threads rows
template <int STEP>
__global__ void argmax(size_t rows, int cols, const nv_bfloat16* x, int* at) {
  if (THREAD >= rows) return;
  x += THREAD * cols;
  int best = 0;
  for (int c = 1; c < cols; c++) best = (STEP == 1 ? x[c] > x[best] : x[c] >= x[best]) ? c : best;
  at[THREAD] = best;
}
template __global__ void argmax<2>(size_t, int, const nv_bfloat16*, int*);
template __global__ void argmax<1>(size_t, int, const nv_bfloat16*, int*);

/// Its gradient passes straight through.
/// @call x[n] -> y[n]
/// @threads n
/// @backward rounded_back
__global__ void rounded(size_t n, const float* x, float* y) {
  if (THREAD < n) y[THREAD] = rintf(x[THREAD] * 4) / 4;
}

/// @call dy[n] -> dx[n]
/// @threads n
__global__ void rounded_back(size_t n, const float* dy, float* dx) {
  if (THREAD < n) dx[THREAD] = dy[THREAD];
}

/// @call x[n] -> y[n]
/// @threads n
/// @backward coarse_back
__global__ void coarse(size_t n, const nv_bfloat16* x, nv_bfloat16* y) {
  if (THREAD < n) y[THREAD] = sinf(5 * float(x[THREAD])) + 100;
}

/// @call dy[n], x[n] -> dx[n]
/// @threads n
__global__ void coarse_back(size_t n, const nv_bfloat16* dy, const nv_bfloat16* x, nv_bfloat16* dx) {
  if (THREAD < n) dx[THREAD] = float(dy[THREAD]) * 5 * cosf(5 * float(x[THREAD]));
}

/// Seen from afar, it is a straight line.
/// @call x[n] -> y[n]
/// @threads n
/// @backward wavy_back
__global__ void wavy(size_t n, const float* x, float* y) {
  if (THREAD < n) y[THREAD] = x[THREAD] + sinf(x[THREAD]);
}

/// @call dy[n], x[n] -> dx[n]
/// @threads n
__global__ void wavy_back(size_t n, const float* dy, const float* x, float* dx) {
  if (THREAD < n) dx[THREAD] = dy[THREAD] * (1 + cosf(x[THREAD]));
}

/// It turns within one step of a finite difference.
/// @call x[n] -> y[n]
/// @threads n
/// @backward rippled_back
__global__ void rippled(size_t n, const float* x, float* y) {
  if (THREAD < n) y[THREAD] = sinf(30000 * x[THREAD]);
}

/// @call dy[n], x[n] -> dx[n]
/// @threads n
__global__ void rippled_back(size_t n, const float* dy, const float* x, float* dx) {
  if (THREAD < n) dx[THREAD] = dy[THREAD] * 30000 * cosf(30000 * x[THREAD]);
}

__device__ unsigned launches;

/// Each launch has another gain.
/// @call x[n] -> y[n], gain[]
/// @require n > 0
/// @grid 1
/// @block 1
/// @backward stateful_back
__global__ void stateful(size_t n, const float* x, float* y, float* gain) {
  *gain = ++launches;
  for (size_t i = 0; i < n && i < 1u << 31; i++) y[i] = x[i] * *gain;
}

/// @call dy[n], gain[] -> dx[n]
/// @threads n
__global__ void stateful_back(size_t n, const float* dy, const float* gain, float* dx) {
  if (THREAD < n) dx[THREAD] = dy[THREAD] * *gain;
}

/// @call x[n] -> y[n]
/// @grid 1
/// @block 8 * n
__global__ void one_block(const float* x, float* y) {
  if (threadIdx.x % 8 == 0) y[threadIdx.x / 8] = x[threadIdx.x / 8];
}

__constant__ int divisor;

/// @call x[n] -> y[n]
/// @threads n
__global__ void by_setting(size_t n, const float* x, float* y) {
  if (THREAD < n) y[THREAD] = x[(THREAD + 1) * (divisor - 1) % n - !divisor * n];
}

/// @call table, n -> y[n]
/// @threads n
__global__ void shapeless(size_t n, const float* table, float* y) {
  if (THREAD < n) y[THREAD] = table[THREAD + (1 << 24)];
}

/// @call x[n] -> y[n]
/// @require n % 2 == 0 and n % 4 == 1
/// @threads n
__global__ void impossible(size_t n, const float* x, float* y) {}

/// @call x[n] -> y[n]
/// @threads n
__global__ void allocates(size_t n, const float* x, float* y) {
  if (THREAD >= n) return;
  volatile float* own = (float*)malloc(4);
  *own = x[THREAD];
  y[THREAD] = *own;
}

__global__ void bare(float* y) { *y = 1; }
