#include <cuda.h>
#include <cuda_bf16.h>

constexpr int BK = 64;  // A row of a tile is 128 bytes, the width of the swizzle.

// Starts the copy of one box into shared memory. `barrier` counts its bytes as they arrive.
__device__ void load_tile(unsigned to, const CUtensorMap& map, int row, int col, unsigned barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(to), "l"(&map), "r"(col), "r"(row), "r"(barrier)
      : "memory");
}

__device__ void wait_for(unsigned barrier, int phase) {
  for (int done = 0; !done;)
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
                 " selp.b32 %0, 1, 0, p;}" : "=r"(done) : "r"(barrier), "r"(phase) : "memory");
}

// Describes a tile to the tensor cores: groups of 8 rows, 1024 bytes apart, swizzled by 128.
__device__ uint64_t descriptor(unsigned tile) {
  return (tile & 0x3FFFF) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62;
}

// d += a @ b.T, for 64 rows of each and 16 columns, by the 128 threads of a warpgroup.
__device__ void multiply(float (&d)[32], unsigned a, unsigned b) {
#define FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {%0, %1, %2, %3, %4, %5, %6, %7, %8,"
      " %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26,"
      " %27, %28, %29, %30, %31}, %32, %33, 1, 1, 1, 0, 0;"
      : FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28)
      : "l"(descriptor(a)), "l"(descriptor(b)));
}

/// y = x @ w.T. TMA loads STAGES tiles at a time, and reads zeros past the edges.
///
/// @call x[m, k]: bfloat16, w[n, k]: bfloat16 -> y[m, n]
/// @tune BM in (64, 128), BN in (64, 128, 256), STAGES in (2, 3, 4)
/// @let x_map = tensor_map(x, (BM, BK), swizzle=128)
/// @let w_map = tensor_map(w, (BN, BK), swizzle=128)
/// @require n % 2 == 0 and aligned(y, 4)
/// @grid cdiv(n, BN), cdiv(m, BM)
/// @block 2 * BM
/// @shared STAGES * (BM + BN) * BK * 2 + 1024
template <int BM, int BN, int STAGES>
__global__ void __launch_bounds__(2 * BM)
linear(int m, int n, int k, const __grid_constant__ CUtensorMap x_map,
       const __grid_constant__ CUtensorMap w_map, __nv_bfloat16* y) {
  constexpr int ROW = BK * 2, STAGE = (BM + BN) * ROW;  // in bytes
  extern __shared__ char memory[];
  __shared__ uint64_t barriers[STAGES];
  const unsigned tiles = (__cvta_generic_to_shared(memory) + 1023) & ~1023u;
  const unsigned arrived = __cvta_generic_to_shared(barriers);
  const int top = blockIdx.y * BM, left = blockIdx.x * BN, steps = (k + BK - 1) / BK;

  auto request = [&](int step) {
    if (threadIdx.x || step >= steps) return;
    const unsigned tile = tiles + step % STAGES * STAGE, barrier = arrived + step % STAGES * 8;
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "n"(STAGE));
    load_tile(tile, x_map, top, step * BK, barrier);
    load_tile(tile + BM * ROW, w_map, left, step * BK, barrier);
  };
  if (threadIdx.x < STAGES)
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(arrived + threadIdx.x * 8));
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  for (int step = 0; step < STAGES; step++) request(step);

  float sum[BN / 64][32] = {};
  for (int step = 0; step < steps; step++) {
    const unsigned tile = tiles + step % STAGES * STAGE;
    const unsigned x_rows = tile + threadIdx.x / 128 * 64 * ROW, w_rows = tile + BM * ROW;
    wait_for(arrived + step % STAGES * 8, step / STAGES % 2);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int at = 0; at < ROW; at += 32)
#pragma unroll
      for (int j = 0; j < BN / 64; j++) multiply(sum[j], x_rows + at, w_rows + j * 64 * ROW + at);
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
    __syncthreads();
    request(step + STAGES);
  }

  const int lane = threadIdx.x % 32, first_row = top + threadIdx.x / 32 * 16 + lane / 4;
#pragma unroll
  for (int i = 0; i < BN / 2; i += 2) {
    const int row = first_row + i / 2 % 2 * 8, col = left + i / 4 * 8 + lane % 4 * 2;
    const float* pair = &sum[i / 32][i % 32];
    if (row < m && col < n)
      *(__nv_bfloat162*)(y + size_t(row) * n + col) = __floats2bfloat162_rn(pair[0], pair[1]);
  }
}
