// Teams: the threads that share a row of a matrix.
#pragma once

#include "block.cuh"
#include "pack.cuh"

// Contracts ask this first, so that `explain` needs no driver for the lowest target.
#if __CUDA_ARCH__ >= 900
#define HAS_CLUSTERS 1
#else
#define HAS_CLUSTERS 0
#endif

// Each of `lanes` neighbours, a power of two, gets op over them all.
template <class T, class Op>
__device__ T butterfly(T value, int lanes, Op op) {
  auto exchange = [&](int step) {
    auto words = bit_cast<Pack<unsigned, sizeof(T) / 4>>(value);
#pragma unroll
    for (unsigned& word : words.at) word = __shfl_xor_sync(~0u, word, step);
    value = op(value, bit_cast<T>(words));
  };
  if (lanes == WARP) {
#pragma unroll
    for (int step = 1; step < WARP; step *= 2) exchange(step);
  } else {
#pragma unroll 1
    for (int step = 1; step < lanes; step *= 2) exchange(step);
  }
  return value;
}

class Team {
 public:
  // blockDim.x lanes of a warp, a power of two. A block has blockDim.y such teams.
  __device__ static Team of_lanes() { return Team(true); }

  // The whole warps along x of each block of a cluster; if it has none, its first thread.
  __device__ static Team of_blocks() { return Team(false); }

  __device__ static Team as_launched() { return Team(blockDim.x <= WARP); }

  __device__ int size() const { return blocks * threads; }
  __device__ int rank() const { return block * threads + threadIdx.x; }

  __device__ bool has_this_thread() const {
    return is_within_warp || (threadIdx.x < threads && threadIdx.y + threadIdx.z == 0);
  }
  __device__ bool has_every_thread() const {
    return is_within_warp || (blockDim.x % WARP == 0 && blockDim.y * blockDim.z == 1);
  }

  // How many threads read neighbouring packs in one instruction.
  __device__ int width() const { return is_within_warp ? threads : WARP; }

  // Which of the grid's teams this is, and how many there are.
  __device__ int64_t number() const { return first_of_block() + within_block(); }
  __device__ int64_t count() const { return int64_t(clusters) * per_block(); }

  // Which of the grid's blocks or clusters this team is in.
  __device__ unsigned group() const { return cluster; }

  // Calls body(where a row starts, its length) for each row of this team. The teams of a
  // warp shuffle together, so one that has no row left gets an empty one.
  template <class Body>
  __device__ void for_each_row(int64_t rows, int64_t cols, Body body) const {
    for (int64_t top = first_of_block(); top < rows; top += count()) {
      const int64_t row = top + within_block();
      body(row * cols, row < rows ? cols : 0);
    }
  }

  // Whether this thread must join a reduction that only some rows need. The teams of a warp
  // shuffle together, and threads outside the team must reach its barriers.
  __device__ bool must_join(bool is_needed) const {
    return is_within_warp ? __any_sync(~0u, is_needed) : is_needed || !has_every_thread();
  }

  // Every thread gets op over the team. Calls take turns at two buffers, so one barrier
  // both shows this call's values and frees those of the call before.
  template <class T, class Op>
  __device__ T reduce(T value, T identity, Op op) {
    value = butterfly(value, min(threads, WARP), op);
    if (is_within_warp) return value;
    turn = !turn;
    if (threads > WARP) {
      __shared__ T of_warp[2][WARP];
      const int lane = threadIdx.x % WARP;
      if (lane == 0 && has_this_thread()) of_warp[turn][threadIdx.x / WARP] = value;
      __syncthreads();
      value = butterfly(lane < threads / WARP ? of_warp[turn][lane] : identity, WARP, op);
    }
#if HAS_CLUSTERS
    if (blocks > 1) value = across_blocks(value, op);
#endif
    return value;
  }

 private:
  __device__ explicit Team(bool is_within_warp) : is_within_warp(is_within_warp) {
    threads = is_within_warp ? blockDim.x : max(int(blockDim.x) & -WARP, 1);
#if HAS_CLUSTERS
    if (is_within_warp) return;
    blocks = __clusterDim().x, block = __clusterRelativeBlockIdx().x;
    cluster = __clusterIdx().x, clusters = __clusterGridDimInClusters().x;
    if (blocks == 1) return;
    // A block must have started before another writes to it.
    __cluster_barrier_arrive_relaxed();
    __cluster_barrier_wait();
#endif
  }

  __device__ int per_block() const { return is_within_warp ? blockDim.y : 1; }
  __device__ int within_block() const { return is_within_warp ? threadIdx.y : 0; }
  __device__ int64_t first_of_block() const { return int64_t(cluster) * per_block(); }

#if HAS_CLUSTERS
  // Each block writes its value into all the others, so none is read after it has ended.
  template <class T, class Op>
  __device__ T across_blocks(T value, Op op) const {
    __shared__ T of_block[2][16];  // as many as a launch can ask for
    if (threadIdx.x < WARP) {
#pragma unroll 1
      for (int other = threadIdx.x; other < blocks && has_this_thread(); other += threads)
        static_cast<T*>(__cluster_map_shared_rank(of_block[turn], other))[block] = value;
      __cluster_barrier_arrive();
    } else {
      __cluster_barrier_arrive_relaxed();  // This warp has no write to wait for.
    }
    __cluster_barrier_wait();
    value = of_block[turn][0];
#pragma unroll 1
    for (int other = 1; other < blocks; ++other) value = op(value, of_block[turn][other]);
    return value;
  }
#endif

  bool is_within_warp, turn = false;
  int threads, blocks = 1, block = 0;  // It has `threads` in each of its `blocks`.
  unsigned cluster = blockIdx.x, clusters = gridDim.x;
};
