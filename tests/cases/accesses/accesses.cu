// Each kernel is right or wrong by its argument `is_wrong`, or by its launch.
#include <cuda_pipeline_primitives.h>

#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

__global__ void read_at(const float* x, long long at, float* y) { *y = x[at]; }

__global__ void write_at(float* y, long long at) { y[at] = 1; }

__global__ void casts_const_away(const float* x) { *const_cast<float*>(x) = 1; }

__global__ void shared_at(int at, float* y) {
  __shared__ float before[8], tile[8], after[8];
  extern __shared__ float dynamic[];
  before[0] = after[0] = dynamic[0] = tile[0] = *y;
  volatile float* places[] = {before, tile, after, dynamic};
  *y = places[at / 100][at % 100 - 50];
}

__global__ void local_at(int at, float* y) {
  volatile float own[4] = {1, 2, 3, 4};
  *y = own[at];
}

__device__ float* kept;
__global__ void keeps(float* y) { kept = y; }
__global__ void uses_kept(float* y) { *kept = *y; }

__global__ void traps() { __trap(); }

// Races

__global__ void within_a_warp(bool is_wrong, int* y) {
  __shared__ int tile[32];
  tile[threadIdx.x] = threadIdx.x;
  if (!is_wrong) __syncwarp();
  y[threadIdx.x] = tile[threadIdx.x ^ 1];
}

__global__ void across_warps(bool is_wrong, int* y) {
  __shared__ int tile[64];
  tile[threadIdx.x] = threadIdx.x;
  if (is_wrong) __syncwarp();
  else __syncthreads();
  y[threadIdx.x] = tile[threadIdx.x ^ 32];
}

__global__ void across_blocks(bool is_wrong, int* y) {
  y[THREAD] = THREAD + 1;
  __syncthreads();
  y[1024 + THREAD] = y[THREAD ^ (is_wrong ? 64 : 32)];
}

__global__ void other_values(bool is_wrong, int* y) { *y = is_wrong ? THREAD : 7; }

__global__ void neighbouring_bytes(bool is_wrong, int* y) {
  if (is_wrong) y[THREAD / 4] |= 1 << THREAD % 4 * 8;
  else reinterpret_cast<char*>(y)[THREAD] = 1;
}

__global__ void missing_fence(bool is_wrong, int* y) {
  if (threadIdx.x) return;
  y[2 + blockIdx.x] = 1;
  if (!is_wrong) __threadfence();
  if (atomicAdd(y, 1) == gridDim.x - 1) y[1] = __ldcg(y + 2) + __ldcg(y + 3);
}

__global__ void reset_beside_atomics(bool is_wrong, int* y) {
  if (!threadIdx.x) y[blockIdx.x] = 5;
  if (!is_wrong) __syncthreads();
  atomicAdd(y + blockIdx.x, 1);
}

__global__ void missing_wait(bool is_wrong, int* y) {
  __shared__ int tile[64];
  __pipeline_memcpy_async(tile + threadIdx.x, y + 1024 + threadIdx.x, 4);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  if (!is_wrong) __syncthreads();
  y[THREAD] = tile[63 - threadIdx.x];
}

__global__ void compare_and_swap(int* y) {
  int seen = *y, assumed;
  do assumed = seen, seen = atomicCAS(y, assumed, assumed + THREAD);
  while (seen != assumed);
}

__global__ void volatile_warp_sum(int* y) {
  __shared__ volatile int tile[64];
  tile[threadIdx.x] = threadIdx.x;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  for (int step = 32; step; step /= 2) tile[threadIdx.x] += tile[threadIdx.x + step];
  if (!threadIdx.x) *y = tile[0];
}

__global__ void far_apart(int n, int* y) {
  if (THREAD == 0 || THREAD == n) *y = THREAD + 1;
}

// Hangs

__global__ void absent_lane(int* y) {
  if (threadIdx.x % 32 < 16) y[THREAD] = __shfl_sync(~0u, THREAD, 0);
  else asm volatile("bar.sync 1;");
}

__global__ void two_barriers(int* y) {
  if (threadIdx.x < 32) asm volatile("bar.sync 1;");
  else asm volatile("bar.sync 2;");
}

__global__ void spins_and_counts(int* y) {
  int tries = 0;
  while (!*(volatile int*)y) tries++;
  y[1] = tries;
}

__global__ void spins_around_a_barrier(int* y) {
  while (!*(volatile int*)y) __syncthreads();
}

__global__ void long_but_ends(int n, unsigned* y) {
  unsigned state = 1;
  for (int i = 0; i < n; i++) state = state * 5 + (state >> 7);
  *y = state;
}
