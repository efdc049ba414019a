// The backward kernels of rows.cu. They work out each row's statistics again, so the
// forward kernels need keep nothing.
#pragma once

#include "row.cuh"

// The elements of each of two arrays that a thread holds.
template <class T>
constexpr int held_of_two = sizeof(T) == 8 ? 8 : 16;

/// @call dout[*rows, cols], out[*rows, cols] -> dx[*rows, cols]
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
    const auto d = row.hold(dout + start), y = row.hold(out + start);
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

// The sum of each column over a team's rows. A thread has the same slots in every row,
// so their sums stay in its registers until the end.
template <class W, int N, int SLOTS>
struct ColumnSums {
  W* totals;
  Pack<W, N> held[SLOTS ? SLOTS : 1] = {};

  __device__ void add(Slot slot, const Pack<W, N>& terms) {
#pragma unroll
    for (int j = 0; j < N; ++j) held[slot.index].at[j] += terms.at[j];
  }

  __device__ void add(InMemory<N> place, const Pack<W, N>& terms) {
#pragma unroll
    for (int j = 0; j < N; ++j) atomicAdd(totals + place.column + j, terms.at[j]);
  }

  // The teams of a block meet in shared memory, so that the atomics are few and coalesced.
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
      atomicAdd(totals + left + c, total);
    }
  }
};

// All the gradients of a norm, from one reading of dout and x. An RMS norm is a layer norm
// that does not centre its rows.
template <bool CENTRED, int N, int HELD, class T, class W>
__device__ void norm_gradients(int64_t rows, int64_t cols, const T* dout, const T* in,
                               const T* weight, W eps, T* dx, W* dweight, W* dbias) {
  using Row = Row<T, N, HELD / N, false>;
  Team team = Team::as_launched();
  ColumnSums<W, N, HELD / N> scaled{dweight}, plain{dbias};
  const Row any(team, cols, dx);
  const auto w = any.hold(any.optional(weight, 1));
  const W each = 1 / W(cols);
  int64_t next = team.number();

  team.for_each_row(rows, cols, [&](int64_t start, int64_t length) {
    const Row row(team, length, dx + start);
    const auto d = row.hold(dout + start), x = row.hold(in + start);
    next += team.count();
    prefetch_row<HELD>(team, dout, next, rows, cols);
    prefetch_row<HELD>(team, in, next, rows, cols);

    auto plain_terms = [](W d, W w, W x) { return Pair<W>{x, d * w}; };
    const auto sums = CENTRED ? row.sum(plain_terms, d, w, x) : Pair<W>{};
    const W mean = sums.first / W(cols), level = sums.second * each;
    const auto centred = row.derive([=](W x) { return CENTRED ? x - mean : x; }, x);
    const auto moments =
        row.sum([](W d, W w, W c) { return Pair<W>{c * c, d * w * c}; }, d, w, centred);
    const W scale = rsqrt(moments.first * each + eps);
    const W slope = moments.second * each * scale * scale;

    auto of_x = [=](W d, W w, W c) { return scale * (d * w - level - c * slope); };
    auto of_weight = [=](W d, W c) { return d * c * scale; };
    row.each([&](auto place) {
      store(dx + start, place.column, apply(of_x, d(place), w(place), centred(place)));
      scaled.add(place, apply(of_weight, d(place), centred(place)));
      if constexpr (CENTRED) plain.add(place, apply([](W d) { return d; }, d(place)));
    });
  });
  if constexpr (HELD > 0) scaled.commit(team, any, cols);
  if constexpr (HELD > 0 && CENTRED) plain.commit(team, any, cols);
}

// These two have a member for aligned rows, one for others, and one that holds nothing and
// so takes any length. The grid is what the GPU runs at once, so that each team sums the
// columns of many rows. Large clusters leave some multiprocessors unused.

/// @call dout[*rows, cols], x[*rows, cols], weight[cols] = None, eps = 1e-5
///     -> dx[*rows, cols], dweight[cols] = 0, dbias[cols] = 0
/// @let bytes = N * sizeof(T)
/// @require cols % N == 0 and aligned(dout, bytes) and aligned(x, bytes)
///     and aligned(weight, bytes) and aligned(dx, bytes)
/// @let size = cdiv(cols, HELD) if HELD else 512
/// @let blocks = next_pow2(cdiv(size, 512))
/// @require blocks == 1 or HAS_CLUSTERS and blocks <= min(8, MAX_CLUSTER_BLOCKS)
/// @let width = next_pow2(size) if size <= WARP else cdiv(size, WARP * blocks) * WARP
/// @let teams = 256 / width if size <= WARP else 1
/// @let sms = SMS if blocks < 4 else SMS * 7 / 8
/// @let at_once = sms * ((512 if N > 1 else 1024) / (width * teams)) / blocks
/// @grid min(cdiv(rows, teams), max(at_once, 1)) * blocks
/// @block width, teams
/// @cluster blocks
/// @shared width * teams * HELD * cpp("sizeof(Wide<T>)")
template <class T, int N, int HELD>
__global__ void __launch_bounds__(512, N > 1 ? 1 : 2)
    layer_norm_backward(int64_t rows, int64_t cols, const T* dout, const T* x,
                        const T* weight, Wide<T> eps, T* dx, Wide<T>* dweight,
                        Wide<T>* dbias) {
  norm_gradients<true, N, HELD>(rows, cols, dout, x, weight, eps, dx, dweight, dbias);
}

/// @call dout[*rows, cols], x[*rows, cols], weight[cols] = None, eps = 1e-5
///     -> dx[*rows, cols], dweight[cols] = 0
/// @let bytes = N * sizeof(T)
/// @require cols % N == 0 and aligned(dout, bytes) and aligned(x, bytes)
///     and aligned(weight, bytes) and aligned(dx, bytes)
/// @let size = cdiv(cols, HELD) if HELD else 512
/// @let blocks = next_pow2(cdiv(size, 512))
/// @require blocks == 1 or HAS_CLUSTERS and blocks <= min(8, MAX_CLUSTER_BLOCKS)
/// @let width = next_pow2(size) if size <= WARP else cdiv(size, WARP * blocks) * WARP
/// @let teams = 256 / width if size <= WARP else 1
/// @let sms = SMS if blocks < 4 else SMS * 7 / 8
/// @let at_once = sms * ((512 if N > 1 else 1024) / (width * teams)) / blocks
/// @grid min(cdiv(rows, teams), max(at_once, 1)) * blocks
/// @block width, teams
/// @cluster blocks
/// @shared width * teams * HELD * cpp("sizeof(Wide<T>)")
template <class T, int N, int HELD>
__global__ void __launch_bounds__(512, N > 1 ? 1 : 2)
    rms_norm_backward(int64_t rows, int64_t cols, const T* dout, const T* x,
                      const T* weight, Wide<T> eps, T* dx, Wide<T>* dweight) {
  norm_gradients<false, N, HELD>(rows, cols, dout, x, weight, eps, dx, dweight, dweight);
}
