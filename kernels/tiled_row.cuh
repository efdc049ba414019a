// Short rows of a matrix that are kept side by side in shared memory.
//
// Much of a short ragged row is loose elements, which are slow to move. But a block's rows
// are contiguous, so it moves them as one tile, with loose elements only at the two ends.
#pragma once

#include "early_loads.cuh"
#include "passes.cuh"

// From this length on, a ragged row is faster in registers.
template <class T>
constexpr int shortest_ragged = is_narrow<T> ? 104 : 48;

// The most elements of a row that one lane should get. If the row's length is a multiple
// of 4, the contracts halve this, because such rows have more bank conflicts.
template <class T>
constexpr int run_in_tile = is_narrow<T> ? 104 : 17;

// One row of a tile. Each lane takes a run of its elements, and overwrites them with the
// results.
template <class T>
class TiledRow : public Passes<TiledRow<T>, T, int> {
 public:
  __device__ TiledRow(Team& team, int length, T* row)
      : Passes<TiledRow, T, int>(team, length, row) {
    const int run = (length + team.size() - 1) >> (__ffs(team.size()) - 1);
    first = team.rank() * run, end = min(first + run, length);
  }

  __device__ auto held() const {
    return [row = this->out](Slot slot) { return Pack<T, 1>{row[slot.index]}; };
  }

  template <bool MAY_BE_NULL>
  __device__ auto read(Vector<T, MAY_BE_NULL> vector) const {
    return [=](Slot slot) {
      return Pack<T, 1>{vector.is_null() ? T(vector.otherwise)
                                         : __ldg(vector.values + slot.column)};
    };
  }

  // Calls visit(place) for this lane's share.
  template <class F>
  __device__ void each(F visit) const {
    constexpr int DEPTH = 4;
    int column = first;
#pragma unroll 1
    for (; column + DEPTH <= end; column += DEPTH) {
#pragma unroll
      for (int k = 0; k < DEPTH; ++k) visit(Slot{column + k, column + k});
    }
#pragma unroll 1
    for (; column < end; ++column) visit(Slot{column, column});
  }

 private:
  int first, end;
};

// Calls body(row, the operand x) for one row in each team of lanes. The block needs shared
// memory for its rows, and for one more pack.
template <class T, class Body>
__device__ void tiled_rows(int64_t rows, int cols, const T* x, T* out, Body body) {
  constexpr int N = pack_size<T*>();
  extern __shared__ uint4 memory[];
  const int64_t top = int64_t(blockIdx.x) * blockDim.y;
  const int height = min(int64_t(blockDim.y), rows - top);
  x = advanced(x, top * cols), out = advanced(out, top * cols);
  const Split<N, int> split(height * cols, out);
  T* const tile = reinterpret_cast<T*>(memory) + -split.head % unsigned(N);

  const int rank = threadIdx.y * blockDim.x + threadIdx.x;
  auto each_pack = [&](auto visit) {
    const int end = split.pack_at(split.packs), step = blockDim.x * blockDim.y * N;
#pragma unroll 1
    for (int at = split.pack_at(rank); at < end; at += step) visit(at);
  };
  auto pack_of = [](T* array, int at) { return reinterpret_cast<uint4*>(array + at); };

  if (split.suits(x))
    each_pack([&](int at) { start_copy(pack_of(tile, at), x + at); });
  else
    each_pack([&](int at) { *pack_of(tile, at) = load<N>(x, at, false).bits; });
  const int loose = split.loose_at(rank);
  if (rank < split.loose) tile[loose] = x[loose];
  finish_copies();
  __syncthreads();

  Team team = Team::of_lanes();
  const TiledRow<T> row(team, threadIdx.y < height ? cols : 0, tile + threadIdx.y * cols);
  body(row, row.held());
  __syncthreads();

  each_pack([&](int at) { *pack_of(out, at) = *pack_of(tile, at); });
  if (rank < split.loose) out[loose] = tile[loose];
}
