// Kernels that normalise each row of a matrix.
//
// A pack is 16 bytes of a row, and a team is the threads that share a row. A row is ragged
// if it does not start and end on a pack's boundary. The elements outside its whole packs
// are loose. The narrow types are half and bf16.
//
// A call takes the first of these members whose @require holds. pyproject.toml sets that
// order.
//
// 1. <T, 1> passes very short ragged rows through shared memory, a tile at a time.
// 2. <T, N> gives a short row to some lanes of a warp, which hold it in packs of N.
// 3. <T, Staged> keeps a longer row in the shared memory of a block or a cluster. It needs
//    a GPU that has clusters.
// 4. <T> takes any row in any launch, and holds it in registers if it fits.
//
// The contracts use these names. Their numbers were the fastest on an H200.
//
//   SHARE   how much of a row each block of a cluster should get: bytes in <T, Staged>,
//           and elements in <T>
//   few     whether there are so few rows that each needs more threads, to fill the GPU
//   each    how many packs a thread should get
//   whole   whether all arrays are aligned and no row is ragged. It must agree with the
//           test in `lane_rows`, because the grid depends on it.
//   stacks  whether a lane should take one pack from each of several rows
//   ahead   how many bytes past the start of its own row a block prefetches
#include "held_rows.cuh"
#include "row_gradients.cuh"
#include "staged_row.cuh"
#include "tiled_row.cuh"

struct Staged;  // only a tag, which names member 3

// The most bytes of a row that a block stages. Every GPU with clusters allows 99 KiB.
constexpr int MOST_STAGED = 96 << 10;

// The launch bound of a staged kernel. Two blocks of 768 threads leave each thread 40
// registers, so three blocks of 512 fit on a multiprocessor too. Narrow elements need more
// registers to be realigned, and one block of 1024 allows 64.
template <class T>
constexpr int staged_threads = is_narrow<T> || !HAS_CLUSTERS ? 1024 : 768;

template <int N, class T, class Body, class... Vectors>
__device__ void short_rows(int64_t rows, int cols, const T* x, T* out, Body body,
                           Vectors... vectors) {
  if constexpr (N == 1)
    tiled_rows(rows, cols, x, out, body);
  else
    lane_rows<N>(rows, cols, x, out, body, vectors...);
}

// exp(x), by the hardware. Its error grows with |x|, as does the rounding of softmax's
// x - top. It flushes subnormal results to zero, which saves instructions over __expf.
__device__ inline float quick_exp(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504f));
  return x;
}
__device__ __noinline__ inline double quick_exp(double x) { return exp(x); }

template <class T, class W = Wide<T>>
__device__ auto softmax_of() {
  return [](const auto& row, const auto& x) {
    const W top = row.reduce(
        W(-INFINITY), [](W a, W b) { return fmax(a, b); }, [](W x) { return x; }, x);
    const auto e = row.derive([=](W x) { return quick_exp(x - top); }, x);
    const W scale = 1 / row.sum([](W e) { return e; }, e);
    row.write([=](W e) { return e * scale; }, e);
  };
}

template <class T, class W>
__device__ auto layer_norm_of(const T* weight, const T* bias, W eps) {
  return [=](const auto& row, const auto& x) {
    const W mean = row.mean([](W x) { return x; }, x);
    // A second pass costs little here, and cannot cancel as E[x^2] - mean^2 does.
    const auto centred = row.derive([=](W x) { return x - mean; }, x);
    const W square = row.mean([](W c) { return c * c; }, centred);
    const W error = row.error_of_mean(mean, square + eps, centred);
    const W variance = square - error * error;
    const bool is_constant = error != 0 && variance <= 0;
    const W scale = is_constant ? 0 : rsqrt(variance + eps), shift = -error * scale;
    row.write_with([=](W c, W w, W b) { return fma(c, scale, shift) * w + b; }, centred,
                   Vector<T>{weight, 1}, Vector<T>{bias, 0});
  };
}

template <class T, class W>
__device__ auto rms_norm_of(const T* weight, W eps) {
  return [=](const auto& row, const auto& x) {
    const W scale = rsqrt(row.mean([](W x) { return x * x; }, x) + eps);
    row.write_with([=](W x, W w) { return x * scale * w; }, x, Vector<T>{weight, 1});
  };
}

/// Each row of out = exp(x) / sum(exp(x)), without overflow.
///
/// @call x[*rows, cols] -> out[*rows, cols]
/// @inplace x -> out
/// @batch rows
/// @autocast float32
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
  any_rows(rows, cols, x, out, softmax_of<T>());
}

/// @call x[*rows, cols] -> out[*rows, cols]
/// @inplace x -> out
/// @batch rows
/// @autocast float32
/// @tune THREADS in (64, 128, 256)
/// @let packs = cols * sizeof(T) / 16
/// @let whole = cols * sizeof(T) % 16 == 0 and aligned(x, 16) and aligned(out, 16)
/// @require cols < cpp("shortest_ragged<T>") and cols * sizeof(T) % 16 != 0 if N == 1
///     else packs < WARP * LANE_PACKS
/// @let run = cpp("run_in_tile<T>") / (2 if cols % 4 == 0 else 1)
/// @let stacks = packs <= 4 or packs == next_pow2(packs) <= cpp("most_stacked<T>")
/// @let lanes = next_pow2(cdiv(cols, run)) if N == 1 else
///     next_pow2(packs) if whole and stacks else
///     max(next_pow2(cdiv(packs, LANE_PACKS)), 2 if whole else 8)
/// @let teams = (2 if N == 1 else 1) * THREADS / lanes
/// @grid cdiv(rows, teams * (LANE_PACKS if whole and packs <= lanes else 1))
/// @block lanes, teams
/// @shared teams * cols * sizeof(T) + 16 if N == 1 else 0
/// @backward softmax_backward
template <class T, int N>
__global__ void __launch_bounds__(N == 1 ? 512 : 256, N == 1 ? 0 : 4)
    softmax(int64_t rows, int64_t cols, const T* x, T* out) {
  short_rows<N>(rows, cols, x, out, softmax_of<T>());
}

/// @call x[*rows, cols] -> out[*rows, cols]
/// @inplace x -> out
/// @batch rows
/// @autocast float32
/// @tune SHARE in (73728, 36864)
/// @let bytes = cols * sizeof(T)
/// @require HAS_CLUSTERS and 1024 <= bytes <= 16 * MOST_STAGED and rows < 1 << 27
/// @let few = rows <= 32
/// @let blocks = 1 if bytes <= (32 if few else 80) << 10 else
///     min(next_pow2(cdiv(bytes, SHARE / 4 if few else SHARE)),
///         16 if bytes > (256 if few else 640) << 10 else 8, MAX_CLUSTER_BLOCKS)
/// @let each = 2 if few else 16 if blocks > 1 else
///     4 if sizeof(T) > 2 or bytes <= 16 << 10 else 6
/// @let warps = (bytes / 16 / blocks + each * WARP / 2) / (each * WARP)
/// @let threads = min(max(warps, 1) * WARP, 768 if sizeof(T) > 2 else 512)
/// @let staged = cdiv(bytes / 16, threads * blocks) * threads * 16
/// @require staged <= MOST_STAGED
/// @let ahead = SMS << 15
/// @grid rows * blocks
/// @block threads
/// @cluster blocks
/// @shared staged
/// @backward softmax_backward
template <class T, class Tag>
__global__ void __launch_bounds__(staged_threads<T>, staged_threads<T> == 768 ? 2 : 1)
    softmax(int64_t rows, int64_t cols, int ahead, const T* x, T* out) {
  staged_rows(rows, cols, ahead, x, out, softmax_of<T>());
}

/// Each row of out = (x - mean) / sqrt(variance + eps) * weight + bias.
///
/// @call x[*rows, cols], weight[cols] = None, bias[cols] = None, eps = 1e-5
///     -> out[*rows, cols]
/// @inplace x -> out
/// @batch rows
/// @autocast float32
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
  any_rows(rows, cols, x, out, layer_norm_of(weight, bias, eps));
}

/// @call x[*rows, cols], weight[cols] = None, bias[cols] = None, eps = 1e-5
///     -> out[*rows, cols]
/// @inplace x -> out
/// @batch rows
/// @autocast float32
/// @tune THREADS in (64, 128, 256)
/// @let packs = cols * sizeof(T) / 16
/// @let whole = cols * sizeof(T) % 16 == 0 and aligned(x, 16) and aligned(out, 16)
///     and aligned(weight, 16) and aligned(bias, 16)
/// @require cols < cpp("shortest_ragged<T>") and cols * sizeof(T) % 16 != 0 if N == 1
///     else packs < (WARP * LANE_PACKS if whole or sizeof(T) > 2 else 65)
/// @let run = cpp("run_in_tile<T>") / (2 if cols % 4 == 0 else 1)
/// @let stacks = packs <= 4 or packs == next_pow2(packs) <= cpp("most_stacked<T>")
/// @let lanes = next_pow2(cdiv(cols, run)) if N == 1 else
///     next_pow2(packs) if whole and stacks else
///     max(next_pow2(cdiv(packs, LANE_PACKS)), 2 if whole else 8)
/// @let teams = (2 if N == 1 else 1) * THREADS / lanes
/// @grid cdiv(rows, teams * (LANE_PACKS if whole and packs <= lanes else 1))
/// @block lanes, teams
/// @shared teams * cols * sizeof(T) + 16 if N == 1 else 0
/// @backward layer_norm_backward
template <class T, int N>
__global__ void __launch_bounds__(N == 1 ? 512 : 256, N == 1 ? 0 : 4)
    layer_norm(int64_t rows, int64_t cols, const T* x, const T* weight, const T* bias,
               Wide<T> eps, T* out) {
  short_rows<N>(rows, cols, x, out, layer_norm_of(weight, bias, eps), weight, bias);
}

/// @call x[*rows, cols], weight[cols] = None, bias[cols] = None, eps = 1e-5
///     -> out[*rows, cols]
/// @inplace x -> out
/// @batch rows
/// @autocast float32
/// @tune SHARE in (57344, 28672)
/// @let bytes = cols * sizeof(T)
/// @require HAS_CLUSTERS and 1024 <= bytes <= 16 * MOST_STAGED and rows < 1 << 27
/// @let few = rows <= 32
/// @let blocks = 1 if bytes <= (32 if few else 80) << 10 else
///     min(next_pow2(cdiv(bytes, SHARE / 4 if few else SHARE)),
///         16 if bytes > (256 if few else 640) << 10 else 8, MAX_CLUSTER_BLOCKS)
/// @let each = 2 if few else (8 if sizeof(T) > 2 else 12) if blocks > 1 else
///     4 if sizeof(T) > 2 else 8 if cols % 8 != 0 else 4 if bytes <= 16 << 10 else 6
/// @let warps = (bytes / 16 / blocks + each * WARP / 2) / (each * WARP)
/// @let threads = min(max(warps, 1) * WARP, 512)
/// @let staged = cdiv(bytes / 16, threads * blocks) * threads * 16
/// @require staged <= MOST_STAGED
/// @let ahead = SMS << 15
/// @grid rows * blocks
/// @block threads
/// @cluster blocks
/// @shared staged
/// @backward layer_norm_backward
template <class T, class Tag>
__global__ void __launch_bounds__(staged_threads<T>, staged_threads<T> == 768 ? 2 : 1)
    layer_norm(int64_t rows, int64_t cols, int ahead, const T* x, const T* weight,
               const T* bias, Wide<T> eps, T* out) {
  staged_rows(rows, cols, ahead, x, out, layer_norm_of(weight, bias, eps), weight, bias);
}

/// Each row of out = x / sqrt(mean(x * x) + eps) * weight.
///
/// @call x[*rows, cols], weight[cols] = None, eps = 1e-5 -> out[*rows, cols]
/// @inplace x -> out
/// @batch rows
/// @autocast float32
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
  any_rows(rows, cols, x, out, rms_norm_of(weight, eps));
}

/// @call x[*rows, cols], weight[cols] = None, eps = 1e-5 -> out[*rows, cols]
/// @inplace x -> out
/// @batch rows
/// @autocast float32
/// @tune THREADS in (64, 128, 256)
/// @let packs = cols * sizeof(T) / 16
/// @let whole = cols * sizeof(T) % 16 == 0 and aligned(x, 16) and aligned(out, 16)
///     and aligned(weight, 16)
/// @require cols < cpp("shortest_ragged<T>") and cols * sizeof(T) % 16 != 0 if N == 1
///     else packs < WARP * LANE_PACKS
/// @let run = cpp("run_in_tile<T>") / (2 if cols % 4 == 0 else 1)
/// @let stacks = packs <= 4 or packs == next_pow2(packs) <= cpp("most_stacked<T>")
/// @let lanes = next_pow2(cdiv(cols, run)) if N == 1 else
///     next_pow2(packs) if whole and stacks else
///     max(next_pow2(cdiv(packs, LANE_PACKS)), 2 if whole else 8)
/// @let teams = (2 if N == 1 else 1) * THREADS / lanes
/// @grid cdiv(rows, teams * (LANE_PACKS if whole and packs <= lanes else 1))
/// @block lanes, teams
/// @shared teams * cols * sizeof(T) + 16 if N == 1 else 0
/// @backward rms_norm_backward
template <class T, int N>
__global__ void __launch_bounds__(N == 1 ? 512 : 256, N == 1 ? 0 : 4)
    rms_norm(int64_t rows, int64_t cols, const T* x, const T* weight, Wide<T> eps,
             T* out) {
  short_rows<N>(rows, cols, x, out, rms_norm_of(weight, eps), weight);
}

/// @call x[*rows, cols], weight[cols] = None, eps = 1e-5 -> out[*rows, cols]
/// @inplace x -> out
/// @batch rows
/// @autocast float32
/// @tune SHARE in (57344, 28672)
/// @let bytes = cols * sizeof(T)
/// @require HAS_CLUSTERS and 1024 <= bytes <= 16 * MOST_STAGED and rows < 1 << 27
/// @let few = rows <= 32
/// @let blocks = 1 if bytes <= (32 if few else 80) << 10 else
///     min(next_pow2(cdiv(bytes, SHARE / 4 if few else SHARE)),
///         16 if bytes > (256 if few else 640) << 10 else 8, MAX_CLUSTER_BLOCKS)
/// @let each = 2 if few else 8 if blocks > 1 else
///     4 if sizeof(T) > 2 or bytes <= 16 << 10 else 6
/// @let warps = (bytes / 16 / blocks + each * WARP / 2) / (each * WARP)
/// @let threads = min(max(warps, 1) * WARP, 768 if sizeof(T) > 2 else 512)
/// @let staged = cdiv(bytes / 16, threads * blocks) * threads * 16
/// @require staged <= MOST_STAGED
/// @let ahead = SMS << 15
/// @grid rows * blocks
/// @block threads
/// @cluster blocks
/// @shared staged
/// @backward rms_norm_backward
template <class T, class Tag>
__global__ void __launch_bounds__(staged_threads<T>, staged_threads<T> == 768 ? 2 : 1)
    rms_norm(int64_t rows, int64_t cols, int ahead, const T* x, const T* weight,
             Wide<T> eps, T* out) {
  staged_rows(rows, cols, ahead, x, out, rms_norm_of(weight, eps), weight);
}
