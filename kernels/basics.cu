// Kernels that move data and compute nothing.
#include "map.cuh"

/// Sets every element of out to value.
///
/// @call out[*n], value
/// @batch n
/// @threads cdiv(n, 16)
template <class T>
__global__ void fill(int64_t n, T value, T* out) {
  map(n, out, [](auto value) { return value; }, value);
}

/// out = x, converted to `dtype=` or to the dtype of `out=`.
///
/// To a floating type it rounds to nearest. From a floating type to an integer it
/// rounds towards zero, and the result is unspecified where it does not fit.
///
/// @call x[*n] -> out[*n]
/// @inplace x -> out
/// @batch n
/// @threads cdiv(n, 16)
template <class From, class To>
__global__ void cast(int64_t n, const From* x, To* out) {
  map(n, out, [](auto x) { return x; }, x);
}

constexpr int TILE = 64;  // rows and columns that a block transposes at a time

// A tile passes through shared memory, so that both the reads and the writes of global
// memory run along rows.
template <int N, class T, int PITCH>
__device__ void transpose_tiles(int64_t rows, int64_t cols, const T* x, T* out,
                                T (&tile)[TILE][PITCH]) {
  const int64_t down = (rows + TILE - 1) / TILE, across = (cols + TILE - 1) / TILE;
  for (int64_t t = blockIdx.x; t < down * across; t += gridDim.x) {
    const int64_t top = t % down * TILE, left = t / down * TILE;
    const int height = lesser<int64_t>(TILE, rows - top);
    const int width = lesser<int64_t>(TILE, cols - left);

    for (unsigned i = threadIdx.x * N; i < TILE * TILE; i += blockDim.x * N) {
      const int r = i / TILE, c = i % TILE;
      if (r >= height || c >= width) continue;
      const auto pack = load<N>(x + (top + r) * cols + left, c).unpacked();
#pragma unroll
      for (int j = 0; j < N; ++j) tile[r][c + j] = pack.at[j];
    }
    __syncthreads();

    for (unsigned i = threadIdx.x * N; i < TILE * TILE; i += blockDim.x * N) {
      const int c = i / TILE, r = i % TILE;
      if (r >= height || c >= width) continue;
      Pack<T, N> pack;
#pragma unroll
      for (int j = 0; j < N; ++j) pack.at[j] = tile[r + j][c];
      store(out + (left + c) * rows + top, r, pack);
    }
    __syncthreads();
  }
}

/// out = the transpose of x. In a launch, they must not overlap.
///
/// @call x[rows, cols] -> out[cols, rows]
/// @batch rows, cols
/// @grid cdiv(rows, TILE) * cdiv(cols, TILE)
/// @block 256
template <class T>
__global__ void transpose(int64_t rows, int64_t cols, const T* x, T* out) {
  // Padding by a bank spreads each column over the banks.
  __shared__ T tile[TILE][TILE + (sizeof(T) < 4 ? 4 / sizeof(T) : 1)];
  constexpr int N = pack_size<T*>();
  if (aligned<N>(x, out) && rows % N == 0 && cols % N == 0)
    transpose_tiles<N>(rows, cols, x, out, tile);
  else
    transpose_tiles<1>(rows, cols, x, out, tile);
}

#define FILL(T, name) template __global__ void name(int64_t, T, T*);
ALL_TYPES(FILL, fill)

#define TRANSPOSE(T, name) \
  template __global__ void name(int64_t, int64_t, const T*, T*);
ALL_TYPES(TRANSPOSE, transpose)

// Every pair. A macro cannot expand inside itself, so the targets are spelled out.
#define CAST(From, To) template __global__ void cast(int64_t, const From*, To*);
ALL_TYPES(CAST, half)
ALL_TYPES(CAST, bf16)
ALL_TYPES(CAST, float)
ALL_TYPES(CAST, double)
ALL_TYPES(CAST, int32_t)
ALL_TYPES(CAST, int64_t)
ALL_TYPES(CAST, int8_t)
ALL_TYPES(CAST, uint8_t)
ALL_TYPES(CAST, bool)
