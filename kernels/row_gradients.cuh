// The backward kernels of rows.cu. They work out each row's statistics again, so the
// forward kernels need not save them.
//
// The gradient of a weight or a bias is a sum over all rows. Each block or cluster stores
// its part, and a second step adds those up. So the result has the same bits in every run.
#pragma once

#include "row.cuh"

// The elements of each of two arrays that a thread holds.
template <class T>
constexpr int held_of_two = sizeof(T) == 8 ? 8 : 16;

/// @call dout[*rows, cols], out[*rows, cols] -> dx[*rows, cols]
/// @batch rows
/// @let size = cdiv(cols, cpp("held_of_two<T>"))
/// @let blocks = 1 if size <= 1024 or not HAS_CLUSTERS else
///     min(next_pow2(cdiv(size, 1024)), 8, MAX_CLUSTER_BLOCKS)
/// @let width = next_pow2(size) if size <= WARP else
///     min(cdiv(size, WARP * blocks), 32) * WARP
/// @let teams = 128 / width if size <= WARP else 1
/// @grid min(cdiv(rows, teams), 1 << 27) * blocks
/// @block width, teams
/// @cluster blocks
template <class T>
__global__ void __launch_bounds__(1024, 1)
    softmax_backward(int64_t rows, int64_t cols, const T* dout, const T* out, T* dx) {
  using W = Wide<T>;
  const Team team = Team::as_launched();
  each_row<held_of_two<T>>(team, rows, cols, dx, [=](const auto& row, int64_t start) {
    const auto d = row.hold(advanced(dout, start)), y = row.hold(advanced(out, start));
    const W along = row.sum([](W d, W y) { return d * y; }, d, y);
    row.write([=](W d, W y) { return y * (d - along); }, d, y);
  });
}

// Two sums that share one reduction.
template <class W>
struct Pair {
  W first, second;

  __device__ Pair operator+(Pair other) const {
    return {first + other.first, second + other.second};
  }
};

// The sum of each column over the rows of a block or a cluster. A thread has the same
// columns in every row, so it needs no atomics. With SLOTS, its sums stay in registers
// until `commit`. Without, it adds straight to `part`, which its first row overwrites.
template <class W, int N, int SLOTS>
struct ColumnSums {
  W* part;
  Pack<W, N> held[SLOTS ? SLOTS : 1] = {};

  __device__ Pack<W, N> get(Slot slot, bool) const { return held[slot.index]; }
  __device__ void set(Slot slot, const Pack<W, N>& sums) { held[slot.index] = sums; }

  __device__ Pack<W, N> get(InMemory<N> place, bool is_first) const {
    return is_first ? Pack<W, N>{} : load<N>(part, place.column).unpacked();
  }
  __device__ void set(InMemory<N> place, const Pack<W, N>& sums) {
    store(part, place.column, sums);
  }

  // The teams of a block meet in shared memory, so that the block writes one part.
  template <class Row>
  __device__ void commit(const Team& team, const Row& row, int cols) const {
    extern __shared__ uint4 memory[];
    W* const shared = reinterpret_cast<W*>(memory);
    const int width = blockDim.x * SLOTS * N;
    const int left = (team.rank() - threadIdx.x) * SLOTS * N;
    __syncthreads();
    row.each_slot([&](Slot slot) {
#pragma unroll
      for (int j = 0; j < N; ++j)
        shared[threadIdx.y * width + slot.column - left + j] = held[slot.index].at[j];
    });
    __syncthreads();
    const int threads = blockDim.x * blockDim.y, end = min(width, cols - left);
#pragma unroll 1
    for (int c = threadIdx.y * blockDim.x + threadIdx.x; c < end; c += threads) {
      W total = 0;
#pragma unroll 1
      for (int y = 0; y < blockDim.y; ++y) total += shared[y * width + c];
      part[left + c] = total;
    }
  }
};

// All the gradients of a norm, from one reading of dout and x. An RMS norm is a layer norm
// that does not centre its rows.
template <bool CENTRED, int N, int HELD, class T, class W>
__device__ void norm_gradients(int64_t rows, int64_t cols, const T* dout, const T* in,
                               const T* weight, W eps, T* dx, W* weight_parts,
                               W* bias_parts) {
  using Row = Row<T, N, HELD / N, false>;
  Team team = Team::as_launched();
  const int64_t part = team.group() * cols;
  ColumnSums<W, N, HELD / N> scaled{weight_parts + part}, plain{bias_parts + part};
  const Row any(team, cols, dx);
  const auto w = any.hold(Vector<T>{weight, 1});
  const W each = 1 / W(cols);
  int64_t next = team.number();

  team.for_each_row(rows, cols, [&](int64_t start, int64_t length) {
    T* const to = advanced(dx, start);
    const Row row(team, length, to);
    const auto d = row.hold(advanced(dout, start)), x = row.hold(advanced(in, start));
    const bool is_first = next == team.number();
    next += team.count();
    prefetch_row<HELD>(team, dout, next, rows, cols);
    prefetch_row<HELD>(team, in, next, rows, cols);

    auto plain_terms = [](W d, W w, W x) { return Pair<W>{x, d * w}; };
    const auto sums = CENTRED ? row.sum(plain_terms, d, w, x) : Pair<W>{};
    const W mean = sums.first / W(cols), level = sums.second * each;
    const auto centred = row.derive([=](W x) { return CENTRED ? x - mean : x; }, x);
    const auto moments =
        row.sum([](W d, W w, W c) { return Pair<W>{c * c, d * w * c}; }, d, w, centred);
    W variance = moments.first * each, along = moments.second * each, error = 0;
    if constexpr (CENTRED) {
      error = row.error_of_mean(mean, variance + eps, centred);
      variance = greater(variance - error * error, W(0)), along -= error * level;
    }
    const W scale = rsqrt(variance + eps), slope = along * scale * scale;

    auto of_x = [=](W d, W w, W c) {
      return scale * (d * w - level - (c - error) * slope);
    };
    auto of_weight = [=](W sum, W d, W c) { return sum + d * (c - error) * scale; };
    auto of_bias = [](W sum, W d) { return sum + d; };
    row.each([&](auto place) {
      // Every load comes before the first store, so that they are in flight together.
      const auto ds = d(place);
      const auto cs = centred(place);
      const auto weight_sums = scaled.get(place, is_first);
      const auto bias_sums = plain.get(place, is_first || !CENTRED);
      store(to, place.column, apply(of_x, ds, w(place), cs));
      scaled.set(place, apply(of_weight, weight_sums, ds, cs));
      if constexpr (CENTRED) plain.set(place, apply(of_bias, bias_sums, ds));
    });
  });
  if constexpr (HELD > 0) scaled.commit(team, any, cols);
  if constexpr (HELD > 0 && CENTRED) plain.commit(team, any, cols);
}

// The next two kernels have three kinds of member. N > 1 takes aligned rows, N = 1 takes
// ragged ones, and HELD = 0 keeps nothing in registers, so it takes any length.
//
// The grid has only as many blocks as the GPU runs at once, so there are few parts to add
// up. Large clusters leave some multiprocessors unused, so for those the driver is asked
// how many blocks fit.

/// @call dout[*rows, cols], x[*rows, cols], weight[cols] = None, eps = 1e-5
///     -> dx[*rows, cols], weight_parts[parts, cols], bias_parts[parts, cols]
/// @let bytes = N * sizeof(T)
/// @require cols % N == 0 and aligned(dout, bytes) and aligned(x, bytes)
///     and aligned(weight, bytes) and aligned(dx, bytes)
/// @let size = max(cdiv(cols, HELD if HELD else 16), 1)
/// @let most = min(8, MAX_CLUSTER_BLOCKS) if HAS_CLUSTERS and size > 512 else 1
/// @let blocks = min(next_pow2(cdiv(size, 512)), most)
/// @require size <= 512 * blocks or HELD == 0
/// @let width = 512 if HELD == 0 else
///     next_pow2(size) if size <= WARP else cdiv(size, WARP * blocks) * WARP
/// @let teams = 256 / width if width <= WARP else 1
/// @let at_once = MAX_BLOCKS if blocks >= 4 else
///     SMS * ((512 if N > 1 else 1024) / (width * teams))
/// @let parts = min(cdiv(rows, teams), max(at_once / blocks, 1))
/// @grid parts * blocks
/// @block width, teams
/// @cluster blocks
/// @shared width * teams * HELD * cpp("sizeof(Wide<T>)")
template <class T, int N, int HELD>
__global__ void __launch_bounds__(512, N > 1 ? 1 : 2)
    layer_norm_parts(int64_t rows, int64_t cols, const T* dout, const T* x,
                     const T* weight, Wide<T> eps, T* dx, Wide<T>* weight_parts,
                     Wide<T>* bias_parts) {
  norm_gradients<true, N, HELD>(rows, cols, dout, x, weight, eps, dx, weight_parts,
                                bias_parts);
}

/// @call dout[*rows, cols], x[*rows, cols], weight[cols] = None, eps = 1e-5
///     -> dx[*rows, cols], weight_parts[parts, cols]
/// @let bytes = N * sizeof(T)
/// @require cols % N == 0 and aligned(dout, bytes) and aligned(x, bytes)
///     and aligned(weight, bytes) and aligned(dx, bytes)
/// @let size = max(cdiv(cols, HELD if HELD else 16), 1)
/// @let most = min(8, MAX_CLUSTER_BLOCKS) if HAS_CLUSTERS and size > 512 else 1
/// @let blocks = min(next_pow2(cdiv(size, 512)), most)
/// @require size <= 512 * blocks or HELD == 0
/// @let width = 512 if HELD == 0 else
///     next_pow2(size) if size <= WARP else cdiv(size, WARP * blocks) * WARP
/// @let teams = 256 / width if width <= WARP else 1
/// @let at_once = MAX_BLOCKS if blocks >= 4 else
///     SMS * ((512 if N > 1 else 1024) / (width * teams))
/// @let parts = min(cdiv(rows, teams), max(at_once / blocks, 1))
/// @grid parts * blocks
/// @block width, teams
/// @cluster blocks
/// @shared width * teams * HELD * cpp("sizeof(Wide<T>)")
template <class T, int N, int HELD>
__global__ void __launch_bounds__(512, N > 1 ? 1 : 2)
    rms_norm_parts(int64_t rows, int64_t cols, const T* dout, const T* x, const T* weight,
                   Wide<T> eps, T* dx, Wide<T>* weight_parts) {
  norm_gradients<false, N, HELD>(rows, cols, dout, x, weight, eps, dx, weight_parts,
                                 weight_parts);
}

// Each block adds up WARP columns. The order depends only on `parts` and blockDim.y.
template <class T, class W>
__device__ void add_parts(int64_t parts, int64_t cols, const W* terms, T* totals) {
  __shared__ W of_warp[WARP][WARP];
  const int64_t column = int64_t(blockIdx.x) * WARP + threadIdx.x;
  W total = 0;
  if (column < cols) {
#pragma unroll 4
    for (int part = threadIdx.y; part < parts; part += blockDim.y)
      total += terms[part * cols + column];
  }
  of_warp[threadIdx.y][threadIdx.x] = total;
  __syncthreads();
  if (threadIdx.y > 0 || column >= cols) return;
  for (int y = 1; y < blockDim.y; ++y) total += of_warp[y][threadIdx.x];
  totals[column] = total;
}

/// @call weight_parts[parts, cols], bias_parts[parts, cols] -> dweight[cols], dbias[cols]
/// @require parts < 1 << 30
/// @grid cdiv(cols, WARP), 2
/// @block WARP, min(parts / 4 + 1, WARP)
template <class T>
__global__ void __launch_bounds__(1024)
    layer_norm_totals(int64_t parts, int64_t cols, const Wide<T>* weight_parts,
                      const Wide<T>* bias_parts, T* dweight, T* dbias) {
  add_parts(parts, cols, blockIdx.y ? bias_parts : weight_parts,
            blockIdx.y ? dbias : dweight);
}

/// @call weight_parts[parts, cols] -> dweight[cols]
/// @require parts < 1 << 30
/// @grid cdiv(cols, WARP)
/// @block WARP, min(parts / 4 + 1, WARP)
template <class T>
__global__ void __launch_bounds__(1024)
    rms_norm_totals(int64_t parts, int64_t cols, const Wide<T>* weight_parts, T* dweight) {
  add_parts(parts, cols, weight_parts, dweight);
}

/// @function layer_norm_backward
/// @call dout[*rows, cols], x[*rows, cols], weight[cols] = None, eps = 1e-5
///     -> dx[*rows, cols]: x.dtype, dweight[cols]: x.dtype, dbias[cols]: x.dtype
/// @batch rows
/// @run dx, weight_parts, bias_parts = layer_norm_parts(dout, x, weight, eps)
/// @run dweight, dbias = layer_norm_totals(weight_parts, bias_parts, dtype=x.dtype)

/// @function rms_norm_backward
/// @call dout[*rows, cols], x[*rows, cols], weight[cols] = None, eps = 1e-5
///     -> dx[*rows, cols]: x.dtype, dweight[cols]: x.dtype
/// @batch rows
/// @run dx, weight_parts = rms_norm_parts(dout, x, weight, eps)
/// @run dweight = rms_norm_totals(weight_parts, dtype=x.dtype)
