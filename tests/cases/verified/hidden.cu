// Each kernel has one fault that only some calls show. -DMENDED=1 removes it.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cassert>
#include <cstdint>
#include <cuda/std/mdspan>
#include <cuda/std/span>
#ifndef MENDED
#define MENDED 0
#endif
#define THREAD (blockIdx.x * size_t(blockDim.x) + threadIdx.x)
using namespace cuda::std;

struct Params { const float* x; float* y; size_t n; };
struct Affine { float gain, bias; };
struct Particle { float position; int count; };
enum class Mode { Copy, Negate, Shift };

/// @call x[n] -> y[n]
/// @threads n
__global__ void by_fields(Params p) {
  if (THREAD < p.n + !MENDED) p.y[THREAD] = p.x[THREAD];
}

/// @call x[n], affine -> y[n]
/// @threads n
__global__ void whole_struct(size_t n, const float* x, Affine affine, float* y) {
  if (THREAD < n && (MENDED || THREAD != 40)) y[THREAD] = affine.gain * x[THREAD] + affine.bias;
}

/// @call particles[count]
/// @let n = count
/// @threads n
__global__ void records(size_t n, Particle* particles) {
  if (THREAD < n) particles[MENDED ? THREAD : THREAD / 2].count += 1 + THREAD;
}

/// @call x[n] -> y[n]
/// @threads n
__global__ void spans(span<const float> x, span<float> y) {
  if (THREAD < x.size()) y[THREAD] = x.data()[x.size() - THREAD - MENDED];
}

/// @call m[rows, cols] -> sums[rows]
/// @threads rows
__global__ void strided_view(mdspan<const float, dextents<int64_t, 2>, layout_stride> m, float* sums) {
  if (THREAD >= m.extent(0)) return;
  float sum = 0;
  for (int64_t c = 0; c < m.extent(1); c++)
    sum += MENDED ? m(THREAD, c) : m.data_handle()[THREAD * m.extent(1) + c];
  sums[THREAD] = sum;
}

/// @call x[rows, cols] -> y[rows, cols]
/// @let pitch = x.stride(0)
/// @require cols <= 64
/// @grid rows
/// @block 64
__global__ void pitched(size_t cols, const float* x, int64_t pitch, float* y) {
  if (threadIdx.x < cols)
    y[blockIdx.x * (MENDED ? cols : pitch) + threadIdx.x] = x[blockIdx.x * pitch + threadIdx.x];
}

/// @call x[n]
/// @threads n
__global__ void written_input(size_t n, float* x) {
  if (THREAD + 1 < n) x[THREAD] += MENDED ? 1 : x[THREAD + 1];
}

/// @call x[n] -> y[n]
/// @scratch copy[n]
/// @threads n
__global__ void stale_scratch(size_t n, const float* x, volatile float* copy, float* y) {
  if (THREAD >= n) return;
  if (MENDED || THREAD) copy[THREAD] = x[THREAD];
  y[THREAD] = copy[THREAD];
}

/// @call x[n] -> y[n]
/// @threads n
__global__ void stale_local(size_t n, const float* x, float* y) {
  if (THREAD >= n) return;
  volatile float table[8];
  for (int k = 0; k < 7 + MENDED; k++) table[k] = x[THREAD] * k;
  y[THREAD] = table[THREAD % 8];
}

/// @call x[n] -> y[n]
/// @threads n
template <class To>
__global__ void convert(size_t n, const float* x, To* y) {
  if (THREAD < n - (!MENDED && sizeof(To) == 8)) y[THREAD] = To(x[THREAD]);
}
template __global__ void convert(size_t, const float*, int*);
template __global__ void convert(size_t, const float*, double*);

/// @call x[n] -> y[n]: x.dtype
/// @require x.dtype in ("float32", "float16")
/// @let is_half = x.dtype == "float16"
/// @threads n
__global__ void untyped(size_t n, bool is_half, const void* x, void* y) {
  if (THREAD >= n) return;
  if (MENDED && is_half) ((half*)y)[THREAD] = ((const half*)x)[THREAD];
  else ((float*)y)[THREAD] = ((const float*)x)[THREAD];
}

/// @call x[n], mode -> y[n]
/// @threads n
__global__ void by_mode(size_t n, const float* x, Mode mode, float* y) {
  if (THREAD >= n) return;
  if (mode == Mode::Shift) y[THREAD] = MENDED && !THREAD ? 0 : x[THREAD - 1];
  else y[THREAD] = mode == Mode::Negate ? -x[THREAD] : x[THREAD];
}

/// @call x[n] -> y[n]
/// @require n % 4096 == 0
/// @grid n / 4096
/// @block 256
__global__ void whole_tiles(const float* x, float* y) {
  const size_t start = blockIdx.x * size_t(MENDED ? 4096 : 4095);
  for (int i = threadIdx.x; i < 4096; i += 256) y[start + i] = x[start + i];
}

/// @call qkv[rows, cols], q[rows, d] -> v[rows, d]
/// @require cols == 3 * d and d <= 64
/// @grid rows
/// @block 64
__global__ void packed(size_t cols, size_t d, const float* qkv, const float* q, float* v) {
  const size_t row = blockIdx.x, c = threadIdx.x;
  if (c < d) v[row * d + c] = q[row * d + c] + qkv[row * cols + (3 - MENDED) * d + c];
}

/// @call x[rows, cols] -> y[rows, cols]
/// @require rows == cols and rows % 32 == 0
/// @grid cols / 32, rows / 32
/// @block 32, 32
__global__ void square(size_t cols, const float* x, float* y) {
  const size_t i = (blockIdx.y * 32 + threadIdx.y) * cols + blockIdx.x * 32 + threadIdx.x;
  y[i] = x[MENDED ? int64_t(i) : int(i)];
}

/// @call x[rows, cols] -> first[rows]
/// @require cols > 0
/// @threads rows
__global__ void narrow_row(size_t rows, size_t cols, const float* x, float* first) {
  const int64_t row = MENDED ? THREAD : int(THREAD);
  if (THREAD < rows) first[THREAD] = x[row * cols];
}

/// @call x[rows, cols] -> first[rows]
/// @require 0 < cols <= 64
/// @grid rows
/// @block 1
__global__ void wrapping_read(unsigned cols, const float* x, float* first) {
  first[blockIdx.x] = x[MENDED ? size_t(blockIdx.x) * cols : blockIdx.x * cols];
}

/// @call x[n]
/// @threads n
__global__ void wrapping_in_place(size_t n, float* x) {
  const size_t i = MENDED ? THREAD : unsigned(THREAD);
  if (i < n) x[i] = 1;
}

/// Only its later blocks leave the cell unwritten.
/// @call x[n] -> y[n]
/// @grid n
/// @block 32
__global__ void stale_cell(const float* x, float* y) {
  __shared__ float cell;
  if (!threadIdx.x && (MENDED || blockIdx.x < 2)) cell = x[blockIdx.x];
  __syncthreads();
  y[blockIdx.x] = cell;
}

/// @call a[m, k], b[k, n] -> c[m, n]
/// @require k > 0
/// @grid cdiv(n, 16), cdiv(m, 16)
/// @block 16, 16
__global__ void narrow_product(int m, int n, int k, const float* a, const float* b, float* c) {
  const int64_t row = blockIdx.y * 16 + threadIdx.y, col = blockIdx.x * 16 + threadIdx.x;
  if (row >= m || col >= n) return;
  float sum = 0;
  for (int64_t i = 0; i < k; i++) sum += a[row * k + i] * b[i * n + col];
  c[(MENDED ? row * n : int(row * n)) + col] = sum;
}

/// @call n -> y[n]
/// @threads n
__global__ void no_input(size_t n, float* y) {
  if (THREAD < n && (MENDED || THREAD != 32)) y[THREAD] = 1;
}

/// Only its path for whole vectors is wrong.
/// @call x[rows, cols] -> y[rows, cols]
/// @threads rows * cols
__global__ void both_round(size_t rows, size_t cols, const float* x, float* y) {
  const bool is_round = (rows | cols) % 16 == 0;
  if (THREAD < rows * cols) y[THREAD] = x[THREAD + (is_round && !MENDED)];
}

/// Nothing in its contract tells of 777.
/// @call x[n] -> y[n]
/// @threads n
__global__ void rare_size(size_t n, const float* x, float* y) {
  if (THREAD >= n) return;
  if (n == 777) __stcs(y + THREAD, __ldcs(x + THREAD + !MENDED));
  else y[THREAD] = x[THREAD];
}

/// @call x[n] -> y[n]
/// @threads n
__global__ void wrapping_index(size_t n, const float* x, float* y) {
  const size_t i = MENDED ? THREAD : blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i];
}

/// @call x[n] -> y[n]
#if MENDED
/// @require n != 33
#endif
/// @threads n
__global__ void asserts(size_t n, const float* x, float* y) {
  assert(n != 33);
  if (THREAD < n) y[THREAD] = x[THREAD];
}

/// @call ids[n], table[vocab] -> y[n]
#if MENDED
/// @assume 0 <= ids < vocab
#endif
/// @require vocab > 0
/// @threads n
__global__ void lookup(size_t n, const int* ids, const float* table, float* y) {
  if (THREAD < n) y[THREAD] = table[ids[THREAD]];
}

/// @call x[n], k -> y[n]
#if MENDED
/// @assume 0 <= k < n
#endif
/// @threads n
__global__ void less_one(size_t n, const float* x, int k, float* y) {
  if (THREAD < n) y[THREAD] = x[THREAD] - x[k];
}

/// @call x[n] -> y[n]
/// @inplace x -> y
/// @threads n
__global__ void not_in_place(size_t n, const volatile float* x, volatile float* y) {
  if (THREAD >= n) return;
  const float first = x[THREAD];
  y[THREAD] = 1;
  y[THREAD] = y[THREAD] + (MENDED ? first : x[THREAD]);
}

/// Only the gradient of w is wrong.
/// @call x[n], w[1] -> y[n]
/// @threads n
/// @backward scaled_back
template <class T>
__global__ void scaled(size_t n, const T* x, const float* w, T* y) {
  if (THREAD < n) y[THREAD] = T(float(x[THREAD]) * *w * *w);
}
template __global__ void scaled(size_t, const nv_bfloat16*, const float*, nv_bfloat16*);
template __global__ void scaled(size_t, const float*, const float*, float*);

/// @call dy[n], x[n], w[1] -> dx[n], dw[1] = 0
/// @threads n
template <class T>
__global__ void scaled_back(size_t n, const T* dy, const T* x, const float* w, T* dx, float* dw) {
  if (THREAD >= n) return;
  dx[THREAD] = T(float(dy[THREAD]) * *w * *w);
  atomicAdd(dw, float(dy[THREAD]) * float(x[THREAD]) * *w * (MENDED || sizeof(T) == 4 ? 2 : 1));
}
template __global__ void scaled_back(size_t, const nv_bfloat16*, const nv_bfloat16*, const float*, nv_bfloat16*, float*);
template __global__ void scaled_back(size_t, const float*, const float*, const float*, float*, float*);
