// The corners of functions of steps, and of the forms that came with them.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define THREAD (blockIdx.x * size_t(blockDim.x) + threadIdx.x)
constexpr int PARTS = 4;

/// @call x[*n] -> y[*n], slope[*n] = None
/// @threads n
/// @batch n
/// @backward cube_back
__global__ void cube(size_t n, const double* x, double* y, double* slope) {
  if (THREAD >= n) return;
  y[THREAD] = x[THREAD] * x[THREAD] * x[THREAD];
  if (slope) slope[THREAD] = 3 * x[THREAD] * x[THREAD];
}

/// @call dy[*n], slope[*n] -> dx[*n] = dy
/// @threads n
/// @batch n
__global__ void cube_back(size_t n, const double* slope, double* dx) {
  if (THREAD < n) dx[THREAD] *= slope[THREAD];
}

/// @call y[*n], x[*n], a = 1.0
/// @threads n
/// @batch n
/// @backward axpy_back
__global__ void axpy(size_t n, double a, const double* x, double* y) {
  if (THREAD < n) y[THREAD] += a * x[THREAD];
}

/// @function axpy_back
/// @call dy[*n], a -> grad_y[*n], dx[*n] = None
/// @run grad_y = dy
/// @run dx = times(dy, a)

/// @call x[*n], by -> y[*n]
/// @threads n
__global__ void times(size_t n, double by, const double* x, double* y) {
  if (THREAD < n) y[THREAD] = by * x[THREAD];
}

/// Turns logits into their exponentials, which are then the slope of the loss.
/// @call logits[n] -> loss[] = 0
/// @threads n
/// @backward classify_back
__global__ void classify(size_t n, double* logits, double* loss) {
  if (THREAD < n) atomicAdd(loss, logits[THREAD] = exp(logits[THREAD]));
}

/// @call dloss[], logits[n] -> grad_logits[n]
/// @threads n
__global__ void classify_back(size_t n, const double* dloss, const double* logits,
                              double* grad_logits) {
  if (THREAD < n) grad_logits[THREAD] = *dloss * logits[THREAD];
}

/// Gives (x[0] * gain)^3 + x[1] * gain, through a step that writes in place.
/// @function mixed
/// @call x[2, n], gain = n ** -0.5 -> y[n], slope[n] = None
/// @run first = times(x[0], gain)
/// @run cubed, slope = cube(first)
/// @run same = cubed
/// @run axpy(same, x[1], a=gain)
/// @run y = cubed

/// Its backward takes a scratch array.
/// @function twice_cubed
/// @call x[*n] -> y[*n]
/// @batch n
/// @run cubed, slope = cube(x)
/// @run y = times(cubed, 2)
/// @backward twice_cubed_back

/// @function twice_cubed_back
/// @call dy[*n], slope[*n] -> dx[*n]
/// @run half = cube_back(dy, slope)
/// @run dx = times(half, 2)

/// Its second step reads x again, after the first has written y.
/// @function thrice
/// @call x[n] -> y[n]
/// @run y = times(x, 2)
/// @run axpy(y, x)

/// @function pick
/// @call x[n], index -> y[]
/// @run doubled = times(x, 2)
/// @run y = doubled[index]

/// @function chain
/// @call x[n] -> y[n]
/// @run a = times(x, 2)
/// @run b = times(a, 2)
/// @run c = times(b, 2)
/// @run y = times(c, 2)

/// @call x[n] -> total[] = 0
/// @threads n
/// @batch n
/// @deterministic sum_in_order
/// @backward sum_back
__global__ void sum(size_t n, const double* x, double* total) {
  if (THREAD < n) atomicAdd(total, x[THREAD]);
}

/// @call dtotal[], x[n] -> dx[n]
/// @threads n
/// @batch n
__global__ void sum_back(size_t n, const double* dtotal, double* dx) {
  if (THREAD < n) dx[THREAD] = *dtotal;
}

/// @call x[n], count -> parts[count]
/// @require count > 0
/// @threads count
/// @tune BLOCK in (32, 64)
/// @block BLOCK
__global__ void partial(size_t n, size_t count, const double* x, double* parts) {
  if (THREAD >= count) return;
  parts[THREAD] = 0;
  for (size_t i = THREAD; i < n; i += count) parts[THREAD] += x[i];
}

/// @call parts[count] -> total[]
/// @threads 1
__global__ void last(size_t count, const double* parts, double* total) {
  if (THREAD) return;
  *total = 0;
  for (size_t i = 0; i < count; i++) *total += parts[i];
}

/// @function sum_in_order
/// @call x[n] -> total[]
/// @run parts = partial(x, PARTS)
/// @run total = last(parts)

/// @call x[rows, cols] -> y[rows, cols]
/// @require rows % 2 == 0 and rows <= 8
/// @threads rows * cols
/// @batch rows
__global__ void in_pairs(size_t rows, size_t cols, const double* x, double* y) {
  if (THREAD < rows * cols) y[THREAD] = -x[THREAD];
}

/// @function after_pairs
/// @call x[rows, cols], y[rows, cols] -> z[rows, cols]
/// @run axpy(y, x)
/// @run z = in_pairs(y)

/// @call qkv[3, n] -> dqkv[3, n]
/// @let k = qkv[1]
/// @let dq = dqkv[0]
/// @let dk = dqkv[1]
/// @let dv = dqkv[2]
/// @threads n
__global__ void spread_k(size_t n, const float* k, float* dq, float* dk, float* dv) {
  if (THREAD < n) dq[THREAD] = k[THREAD], dk[THREAD] = 2 * k[THREAD], dv[THREAD] = 3 * k[THREAD];
}

/// @call x[n] -> y[5]
/// @let a = 2 ** ceil(log2(n))
/// @let b = floor(n / 2.0) + n ** 2
/// @let c = exp(n / 8.0)
/// @let d = n ** -1
/// @let e = ceil(n)
/// @require n > 0
/// @threads 1
__global__ void powers(int a, int b, double c, double d, int e, double* y) {
  if (!THREAD) y[0] = a, y[1] = b, y[2] = c, y[3] = d, y[4] = e;
}

/// Its float32 instance takes only short rows.
/// @call x[*n] -> y[*n]
/// @require sizeof(T) == 2 or n <= 8
/// @threads n
/// @autocast float32
template <class T>
__global__ void wide(size_t n, const T* x, T* y) {
  if (THREAD < n) y[THREAD] = x[THREAD];
}

/// @call x[*n], gain[] -> y[*n]
/// @threads n
/// @autocast low
/// @backward low_back
template <class T>
__global__ void low(size_t n, const T* x, const float* gain, T* y) {
  if (THREAD < n) y[THREAD] = float(x[THREAD]) * *gain;
}

/// @call dy[*n], gain[] -> dx[*n]
/// @threads n
/// @autocast low
template <class T>
__global__ void low_back(size_t n, const T* dy, const float* gain, T* dx) {
  if (THREAD < n) dx[THREAD] = float(dy[THREAD]) * *gain;
}

/// @function low_twice
/// @call x[*n], gain[] -> y[*n]
/// @run once = low(x, gain)
/// @run y = low(once, gain)

/// @call y[n], x[n]
/// @threads n
template <class T>
__global__ void add_to(size_t n, const T* x, T* y) {
  if (THREAD < n) y[THREAD] = y[THREAD] + x[THREAD];
}

/// This function and the next would give other results on shards.
/// @call x[n] -> found[] = 0
/// @threads n
/// @batch n
__global__ void any_positive(size_t n, const double* x, bool* found) {
  if (THREAD < n && x[THREAD] > 0) *found = true;
}

/// @function shares
/// @call x[n], by = 1 / float(n) -> y[n]
/// @batch n
/// @run y = times(x, by)

/// Its backward takes an optional output by another name, and only aligned pairs.
/// @call x[n] -> y[n], slope[n] = None
/// @let kept = slope
/// @threads n
/// @batch n
/// @backward square_back
__global__ void square(size_t n, const double* x, double* y, double* kept) {
  if (THREAD >= n) return;
  y[THREAD] = x[THREAD] * x[THREAD];
  if (kept) kept[THREAD] = 2 * x[THREAD];
}

/// @call dy[n], kept[n] -> dx[n]
/// @require aligned(dy, 16) and n % 2 == 0
/// @threads n
__global__ void square_back(size_t n, const double* dy, const double* kept, double* dx) {
  if (THREAD < n) dx[THREAD] = dy[THREAD] * kept[THREAD];
}
