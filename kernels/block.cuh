// Reduction across the threads of a block.
#pragma once

constexpr int WARP = 32;

// Lane 0 gets op over the first `lanes` lanes.
template <class T, class Op>
__device__ T warp_reduce(T value, int lanes, Op op) {
  const int lane = threadIdx.x % WARP;
#pragma unroll
  for (int step = WARP / 2; step > 0; step /= 2) {
    const T other = __shfl_down_sync(~0u, value, step);
    if (lane + step < lanes) value = op(value, other);
  }
  return value;
}

// Every thread gets op over the block, whose last warp need not be full.
// Each shared variable is read and written on opposite sides of a barrier, so calls
// can follow one another with none between them.
template <class T, class Op>
__device__ T block_reduce(T value, Op op) {
  __shared__ T of_warp[WARP], of_block;
  const int warp = threadIdx.x / WARP, warps = (blockDim.x + WARP - 1) / WARP;

  value = warp_reduce(value, min(WARP, int(blockDim.x) - warp * WARP), op);
  if (threadIdx.x % WARP == 0) of_warp[warp] = value;
  __syncthreads();
  if (warp == 0) {
    value = warp_reduce(threadIdx.x < warps ? of_warp[threadIdx.x] : value, warps, op);
    if (threadIdx.x == 0) of_block = value;
  }
  __syncthreads();
  return of_block;
}
