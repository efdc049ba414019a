// Kernels that normalise each row of a matrix.
//
// Each has a member <T> for any row, which gives it a block or a cluster. Its members
// <T, N> give a short row some lanes of a warp, in packs of N; N = 1 is for rows that
// are shorter than two packs, and not one pack. A call takes the first whose @require
// holds.
//
// A block of a cluster is fastest with one SHARE of a row, and can hold two. Few rows are
// spread more widely, to use more of the GPU.
#include "row.cuh"
#include "row_gradients.cuh"

// The elements that a thread of a block holds: 32 of the 64 registers that it may have.
template <class T>
constexpr int held_in_block = sizeof(T) == 8 ? 16 : 32;

// Those that a lane can hold of a short row, and those with which it is fastest.
template <int N>
constexpr int held_in_lane = N == 1 ? 4 : 16;
template <int N>
constexpr int best_in_lane = N == 4 ? 12 : held_in_lane<N>;

template <class T, class Body>
__device__ void any_rows(int64_t rows, int64_t cols, const T* x, T* out, Body body) {
  constexpr int THREADS_AT_ONCE = 1 << 17;  // about what the largest GPUs run
  const Team team = Team::of_blocks();
  if (team.size() > 512) {  // Few other teams share its multiprocessors.
    const int64_t later = team.number() + THREADS_AT_ONCE / team.size();
    prefetch_row<held_in_block<T>>(team, x, later, rows, cols);
  }
  each_row<held_in_block<T>>(team, rows, cols, out, body);
}

template <int N, class T, class Body>
__device__ void short_rows(int64_t rows, int64_t cols, T* out, Body body) {
  held_row<N, held_in_lane<N>>(Team::of_lanes(), rows, cols, out, body);
}

// Its error grows with |x|, but so does that of the subtraction before it. Unlike __expf,
// it spends nothing on subnormal results.
__device__ inline float quick_exp(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504f));
  return x;
}
__device__ __noinline__ inline double quick_exp(double x) { return exp(x); }

template <class T, class W = Wide<T>>
__device__ auto softmax_of(const T* in) {
  return [=](const auto& row, int64_t start) {
    const auto x = row.hold(in + start);
    const W top = row.reduce(
        W(-INFINITY), [](W a, W b) { return fmax(a, b); }, [](W x) { return x; }, x);
    const auto e = row.derive([=](W x) { return quick_exp(x - top); }, x);
    const W scale = 1 / row.sum([](W e) { return e; }, e);
    row.write([=](W e) { return e * scale; }, e);
  };
}

template <class T, class W>
__device__ auto layer_norm_of(const T* in, const T* weight, const T* bias, W eps) {
  return [=](const auto& row, int64_t start) {
    const auto x = row.hold(in + start);
    const W mean = row.mean([](W x) { return x; }, x);
    // A second pass costs little here, and cannot cancel as E[x^2] - mean^2 does.
    const auto centred = row.derive([=](W x) { return x - mean; }, x);
    const W scale = rsqrt(row.mean([](W c) { return c * c; }, centred) + eps);
    row.write([=](W c, W w, W b) { return c * scale * w + b; }, centred,
              row.optional(weight, 1), row.optional(bias, 0));
  };
}

template <class T, class W>
__device__ auto rms_norm_of(const T* in, const T* weight, W eps) {
  return [=](const auto& row, int64_t start) {
    const auto x = row.hold(in + start);
    const W scale = rsqrt(row.mean([](W x) { return x * x; }, x) + eps);
    row.write([=](W x, W w) { return x * scale * w; }, x, row.optional(weight, 1));
  };
}

/// Each row of out = exp(x) / sum(exp(x)), without overflow.
///
/// @call x[*rows, cols] -> out[*rows, cols]
/// @inplace x -> out
/// @tune SHARE in (16384, 8192, 32768)
/// @let shares = cdiv(cols, SHARE if rows > 32 else SHARE / 4)
/// @let blocks = 1 if shares <= 2 or not HAS_CLUSTERS else
///     min(max(shares, 4) if shares <= 8 else cdiv(shares, 2), 8, MAX_CLUSTER_BLOCKS)
/// @grid min(rows, 1 << 27) * blocks
/// @block min(cdiv(cols, WARP * blocks * cpp("held_in_block<T>")), 32) * WARP
/// @cluster blocks
/// @backward softmax_backward
template <class T>
__global__ void __launch_bounds__(1024, 1)
    softmax(int64_t rows, int64_t cols, const T* x, T* out) {
  any_rows(rows, cols, x, out, softmax_of(x));
}

/// @call x[*rows, cols] -> out[*rows, cols]
/// @inplace x -> out
/// @tune THREADS in (128, 64, 256)
/// @require cols <= 512 if N > 1 else cols < 16 and cols != 8
/// @let wanted = cdiv(cols, cpp("best_in_lane<N>")) + (1 if cols % N else 0)
/// @let lanes = min(next_pow2(wanted), WARP)
/// @grid cdiv(rows, THREADS / lanes)
/// @block lanes, THREADS / lanes
/// @backward softmax_backward
template <class T, int N>
__global__ void __launch_bounds__(256)
    softmax(int64_t rows, int64_t cols, const T* x, T* out) {
  short_rows<N>(rows, cols, out, softmax_of(x));
}

/// Each row of out = (x - mean) / sqrt(variance + eps) * weight + bias.
///
/// @call x[*rows, cols], weight[cols] = None, bias[cols] = None, eps = 1e-5
///     -> out[*rows, cols]
/// @inplace x -> out
/// @tune SHARE in (16384, 8192, 32768)
/// @let shares = cdiv(cols, SHARE if rows > 32 else SHARE / 4)
/// @let blocks = 1 if shares <= 2 or not HAS_CLUSTERS else
///     min(max(shares, 4) if shares <= 8 else cdiv(shares, 2), 8, MAX_CLUSTER_BLOCKS)
/// @grid min(rows, 1 << 27) * blocks
/// @block min(cdiv(cols, WARP * blocks * cpp("held_in_block<T>")), 32) * WARP
/// @cluster blocks
/// @backward layer_norm_backward
template <class T>
__global__ void __launch_bounds__(1024, 1)
    layer_norm(int64_t rows, int64_t cols, const T* x, const T* weight, const T* bias,
               Wide<T> eps, T* out) {
  any_rows(rows, cols, x, out, layer_norm_of(x, weight, bias, eps));
}

/// @call x[*rows, cols], weight[cols] = None, bias[cols] = None, eps = 1e-5
///     -> out[*rows, cols]
/// @inplace x -> out
/// @tune THREADS in (128, 64, 256)
/// @require cols <= 512
/// @let wanted = cdiv(cols, cpp("best_in_lane<N>")) + (1 if cols % N else 0)
/// @let lanes = min(next_pow2(wanted), WARP)
/// @grid cdiv(rows, THREADS / lanes)
/// @block lanes, THREADS / lanes
/// @backward layer_norm_backward
template <class T, int N>
__global__ void __launch_bounds__(256)
    layer_norm(int64_t rows, int64_t cols, const T* x, const T* weight, const T* bias,
               Wide<T> eps, T* out) {
  short_rows<N>(rows, cols, out, layer_norm_of(x, weight, bias, eps));
}

/// Each row of out = x / sqrt(mean(x * x) + eps) * weight.
///
/// @call x[*rows, cols], weight[cols] = None, eps = 1e-5 -> out[*rows, cols]
/// @inplace x -> out
/// @tune SHARE in (16384, 8192, 32768)
/// @let shares = cdiv(cols, SHARE if rows > 32 else SHARE / 4)
/// @let blocks = 1 if shares <= 2 or not HAS_CLUSTERS else
///     min(max(shares, 4) if shares <= 8 else cdiv(shares, 2), 8, MAX_CLUSTER_BLOCKS)
/// @grid min(rows, 1 << 27) * blocks
/// @block min(cdiv(cols, WARP * blocks * cpp("held_in_block<T>")), 32) * WARP
/// @cluster blocks
/// @backward rms_norm_backward
template <class T>
__global__ void __launch_bounds__(1024, 1)
    rms_norm(int64_t rows, int64_t cols, const T* x, const T* weight, Wide<T> eps,
             T* out) {
  any_rows(rows, cols, x, out, rms_norm_of(x, weight, eps));
}

/// @call x[*rows, cols], weight[cols] = None, eps = 1e-5 -> out[*rows, cols]
/// @inplace x -> out
/// @tune THREADS in (128, 64, 256)
/// @require cols <= 512
/// @let wanted = cdiv(cols, cpp("best_in_lane<N>")) + (1 if cols % N else 0)
/// @let lanes = min(next_pow2(wanted), WARP)
/// @grid cdiv(rows, THREADS / lanes)
/// @block lanes, THREADS / lanes
/// @backward rms_norm_backward
template <class T, int N>
__global__ void __launch_bounds__(256)
    rms_norm(int64_t rows, int64_t cols, const T* x, const T* weight, Wide<T> eps,
             T* out) {
  short_rows<N>(rows, cols, out, rms_norm_of(x, weight, eps));
}
