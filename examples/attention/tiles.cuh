// Matrix products on tensor cores. Each warp keeps a strip of 16 rows in its registers, and
// multiplies it by tiles that the whole block streams through shared memory.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

constexpr int THREADS = 128, BLOCK_ROWS = THREADS / 32 * 16;

// In mma's layout, a thread holds pairs of adjacent elements from two rows of its warp's strip.
// Those rows are its sides, 0 and 1. `row_of` counts from the block's first row.
__device__ inline int row_of(int side) {
  return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + side * 8;
}
__device__ inline int col_of(int pair) { return pair / 2 * 8 + threadIdx.x % 4 * 2; }

// Four threads share each row.
__device__ inline float row_max(float x) {
  x = fmaxf(x, __shfl_xor_sync(~0u, x, 1));
  return fmaxf(x, __shfl_xor_sync(~0u, x, 2));
}
__device__ inline float row_sum(float x) {
  x += __shfl_xor_sync(~0u, x, 1);
  return x + __shfl_xor_sync(~0u, x, 2);
}

// A strip of 16-bit numbers, which is the left side of a product.
template <class T, int COLS>
struct Strip {
  unsigned pairs[COLS / 4];
};

// A strip of floats, which is the result of a product.
template <int COLS>
struct Sums {
  float at[COLS / 2] = {};

  // Calls f(i, side, col) for each element `at[i]` of this thread.
  template <class F>
  __device__ static void each(F f) {
#pragma unroll
    for (int i = 0; i < COLS / 2; i++) f(i, i / 2 % 2, col_of(i / 2) + i % 2);
  }
};

template <class T, int COLS>
__device__ Strip<T, COLS> rounded(const Sums<COLS>& sums) {
  Strip<T, COLS> strip;
#pragma unroll
  for (int i = 0; i < COLS / 4; i++) {
    const float2 pair = {sums.at[2 * i], sums.at[2 * i + 1]};
    if constexpr (std::is_same_v<T, half>) {
      const half2 both = __float22half2_rn(pair);
      strip.pairs[i] = reinterpret_cast<const unsigned&>(both);
    } else {
      const __nv_bfloat162 both = __float22bfloat162_rn(pair);
      strip.pairs[i] = reinterpret_cast<const unsigned&>(both);
    }
  }
  return strip;
}

// Loads the block's rows, from `top` on, of a matrix [n, D]. Rows past its end are zero.
template <int D, class T>
__device__ Strip<T, D> load(const T* matrix, int top, int n) {
  Strip<T, D> strip;
#pragma unroll
  for (int i = 0; i < D / 4; i++) {
    const int row = top + row_of(i % 2);
    strip.pairs[i] = row < n ? *(const unsigned*)(matrix + row * D + col_of(i)) : 0;
  }
  return strip;
}

template <int D, class T>
__device__ void store(T* matrix, int top, int n, const Sums<D>& sums) {
  const Strip<T, D> strip = rounded<T>(sums);
#pragma unroll
  for (int i = 0; i < D / 4; i++) {
    const int row = top + row_of(i % 2);
    if (row < n) *(unsigned*)(matrix + row * D + col_of(i)) = strip.pairs[i];
  }
}

// Longer rows make shorter tiles, so that registers and shared memory suffice.
template <int D>
constexpr int TILE_ROWS = 4096 / D;

template <class T, int D>
struct alignas(16) Tile {
  T at[TILE_ROWS<D>][D + 8];  // The padding spares ldmatrix any bank conflict.

  __device__ unsigned address(int row, int col) const {
    return __cvta_generic_to_shared(&at[row][col]);
  }

  // Starts to copy the rows from `top` on of a matrix [n, D]. Rows past its end become zero.
  __device__ void request(const T* matrix, int top, int n) {
#pragma unroll
    for (int first = 0; first < TILE_ROWS<D>; first += THREADS * 8 / D) {
      const int row = first + threadIdx.x * 8 / D, col = threadIdx.x * 8 % D;
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address(row, col)),
                   "l"(matrix + min(top + row, n - 1) * D + col), "r"(top + row < n ? 16 : 0)
                   : "memory");
    }
  }
};

// Calls f(tile of a, tile of b, their first row) for the rows from `begin` to `end`. Each call
// overlaps the copy of the next two tiles.
template <int D, class T, class F>
__device__ void each_tile(const T* a, const T* b, int begin, int end, F f) {
  __shared__ Tile<T, D> a_tiles[2], b_tiles[2];
  auto request = [&](int stage, int top) {
    if (top < end) a_tiles[stage].request(a, top, end), b_tiles[stage].request(b, top, end);
  };
  request(0, begin);
  for (int top = begin, stage = 0; top < end; top += TILE_ROWS<D>, stage ^= 1) {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();  // This stage has arrived, and no warp still reads the other.
    request(stage ^ 1, top + TILE_ROWS<D>);
    f(a_tiles[stage], b_tiles[stage], top);
  }
}

// sums[16, 8] += a[16, 16] @ b[16, 8]
template <class T>
__device__ void mma(float* sums, const unsigned* a, const unsigned* b) {
#define MMA(type) \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32" \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (std::is_same_v<T, half>) MMA("f16");
  else MMA("bf16");
#undef MMA
}

// Loads four matrices of 8 by 8. Each lane gives the address of one of their 32 rows.
#define LDMATRIX(form, b, address) \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3]) : "r"(address) : "memory")

// strip @ tile.T
template <class T, int D>
__device__ Sums<TILE_ROWS<D>> dots(const Strip<T, D>& strip, const Tile<T, D>& tile) {
  Sums<TILE_ROWS<D>> sums;
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int col = 0; col < D; col += 16)
#pragma unroll
    for (int row = 0; row < TILE_ROWS<D>; row += 16) {
      unsigned b[4];
      LDMATRIX("", b, tile.address(row + lane / 16 * 8 + lane % 8, col + (lane & 8)));
      mma<T>(sums.at + row / 2, strip.pairs + col / 4, b);
      mma<T>(sums.at + row / 2 + 4, strip.pairs + col / 4, b + 2);
    }
  return sums;
}

// sums += weights @ tile
template <class T, int D>
__device__ void add_product(Sums<D>& sums, const Sums<TILE_ROWS<D>>& weights,
                            const Tile<T, D>& tile) {
  const auto strip = rounded<T>(weights);
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int row = 0; row < TILE_ROWS<D>; row += 16)
#pragma unroll
    for (int col = 0; col < D; col += 16) {
      unsigned b[4];
      LDMATRIX(".trans", b, tile.address(row + lane % 16, col + lane / 16 * 8));
      mma<T>(sums.at + col / 2, strip.pairs + row / 4, b);
      mma<T>(sums.at + col / 2 + 4, strip.pairs + row / 4, b + 2);
    }
}
