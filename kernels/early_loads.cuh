// Prefetches and asynchronous copies. They neither stall a thread nor hold its registers.
#pragma once

#include <cstdint>

// Asks the L2 cache for the data at an address.
__device__ inline void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

// Prefetches `count` elements of x from `start` on, but none past x's `size`. `threads`
// threads share the work, and this one is number `rank`.
template <class T>
__device__ void prefetch_run(const T* x, int64_t size, int64_t start, int count, int rank,
                             int threads) {
  constexpr int EACH = 64 / sizeof(T);
  if (start >= size) return;
  count = min(int64_t(count), size - start);
#pragma unroll 1
  for (int i = rank * EACH; i < count; i += threads * EACH) prefetch(x + start + i);
}

// Copies 16 aligned bytes to shared memory. This thread sees them after `finish_copies`.
// Other threads need a barrier as well.
__device__ inline void start_copy(uint4* to, const void* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
               :
               : "r"(unsigned(__cvta_generic_to_shared(to))),
                 "l"(__cvta_generic_to_global(from))
               : "memory");
#else
  *to = *static_cast<const uint4*>(from);
#endif
}

__device__ inline void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" : : : "memory");
#endif
}
