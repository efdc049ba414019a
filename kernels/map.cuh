// The loop behind every elementwise kernel.
#pragma once

#include "pack.cuh"

__device__ inline int64_t grid_thread() {
  return int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
}

__device__ inline int64_t grid_threads() { return int64_t(gridDim.x) * blockDim.x; }

// out[i] = f(in[i]...) for i < n, on any grid. `out` may be one of the inputs.
//
// The kernels ask for a thread per 16 elements. With more threads, the setup below
// slows functions such as sin on bf16; with fewer, the cheap ones lose bandwidth. Other
// warps hide the latency of a load, so the loops are not unrolled.
template <class Out, class F, class... In>
__device__ void map(int64_t n, Out* out, F f, In... in) {
  constexpr int N = pack_size<Out*, In...>();
  const int64_t packs = aligned<N>(out, in...) ? n / N : 0;
#pragma unroll 1
  for (int64_t i = grid_thread(); i < packs; i += grid_threads())
    store(out, i, apply<N>(f, load<N>(in, i)...));
  // The tail, or all of it when an array is unaligned.
#pragma unroll 1
  for (int64_t i = packs * N + grid_thread(); i < n; i += grid_threads())
    store(out, i, apply<1>(f, load<1>(in, i)...));
}
