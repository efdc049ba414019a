// How the forward kernels assign rows to teams, when the rows are kept in registers.
//
// Each `*_rows` function calls body(row, the operand x) for the rows of this thread's team.
#pragma once

#include "row.cuh"

// The elements that a thread of a block holds: 32 of the 64 registers that it may have.
template <class T>
constexpr int held_in_block = sizeof(T) == 8 ? 16 : 32;

// The packs that a lane can hold.
constexpr int LANE_PACKS = 4;

// `stacked_rows` is faster for rows of up to this many packs, if no lane is left idle.
template <class T>
constexpr int most_stacked = is_narrow<T> ? 8 : 32;

template <class T, class Body>
__device__ auto holding(const T* x, Body body) {
  return [=](const auto& row, int64_t start) { body(row, row.hold(advanced(x, start))); };
}

// Rows of any length, in any launch.
template <class T, class Body>
__device__ void any_rows(int64_t rows, int64_t cols, const T* x, T* out, Body body) {
  constexpr int THREADS_AT_ONCE = 1 << 17;  // about what the largest GPUs run
  const Team team = Team::of_blocks();
  if (team.size() > 512) {  // Few other teams share its multiprocessors.
    const int64_t later = team.number() + THREADS_AT_ONCE / team.size();
    prefetch_row<held_in_block<T>>(team, x, later, rows, cols);
  }
  each_row<held_in_block<T>>(team, rows, cols, out, holding(x, body));
}

// Aligned rows so short that a lane gets one pack. That is too little to keep memory busy,
// so each team loads LANE_PACKS rows before it starts on the first.
template <int N, class T, class Body>
__device__ void stacked_rows(int64_t rows, int cols, const T* x, T* out, Body body) {
  Team team = Team::of_lanes();
  const int64_t top = int64_t(blockIdx.x) * blockDim.y * LANE_PACKS;
  const int height = min(int64_t(blockDim.y * LANE_PACKS), rows - top);
  x = advanced(x, top * cols), out = advanced(out, top * cols);
  auto number = [](int k) -> int { return k * blockDim.y + threadIdx.y; };
  auto row = [&](int k) {
    return Row<T, N, 1, false>(team, number(k) < height ? cols : 0, out + number(k) * cols);
  };
  decltype(row(0).hold(x)) held[LANE_PACKS];
#pragma unroll
  for (int k = 0; k < LANE_PACKS; ++k) held[k] = row(k).hold(x + number(k) * cols);
#pragma unroll
  for (int k = 0; k < LANE_PACKS; ++k) body(row(k), held[k]);
}

// Rows that some lanes of a warp hold. A ragged row needs 8 lanes or more, for its loose
// elements. An empty slot costs nearly as much as a full one, so a row that needs fewer
// slots has a branch of its own.
template <int N, class T, class Body, class... Vectors>
__device__ void lane_rows(int64_t rows, int cols, const T* x, T* out, Body body,
                          Vectors... vectors) {
  constexpr int LOOSE = N / 4;
  const Team team = Team::of_lanes();
  const int packs = unsigned(cols) / N;
  const auto work = holding(x, body);
  if (cols % N == 0 && aligned<N>(x, out, vectors...)) {
    if (packs <= team.size())
      stacked_rows<N>(rows, cols, x, out, body);
    else
      one_row<Row<T, N, LANE_PACKS, false>>(team, rows, cols, out, work);
  } else if (packs <= team.size() * LANE_PACKS / 2) {
    one_row<Row<T, N, LANE_PACKS / 2, true, LOOSE>>(team, rows, cols, out, work);
  } else {
    one_row<Row<T, N, LANE_PACKS, true, LOOSE>>(team, rows, cols, out, work);
  }
}
