// The loop behind every elementwise kernel.
#pragma once

#include "pack.cuh"

__device__ inline int64_t grid_thread() {
  return int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
}

__device__ inline int64_t grid_threads() { return int64_t(gridDim.x) * blockDim.x; }

// out[i] = f(in[i]...) for i < n, on any grid. `out` may be one of the inputs.
//
// Packs are those that are aligned in `out`.
//
// The kernels ask for a thread per 16 elements. With more threads, the setup below
// slows functions such as sin on bf16; with fewer, the cheap ones lose bandwidth. Other
// warps hide the latency of a load, so the loops are not unrolled.
template <class Out, class F, class... In>
__device__ void map(int64_t n, Out* out, F f, In... in) {
  constexpr int N = pack_size<Out*, In...>();
  const Split<N> split(n, out);
  const bool is_aligned = split.suits(in...);
#pragma unroll 1
  for (int64_t i = grid_thread(); i < split.packs; i += grid_threads()) {
    const int64_t at = split.pack_at(i);
    store(out, at, apply(f, load<N>(in, at, is_aligned)...));
  }
#pragma unroll 1
  for (int64_t i = grid_thread(); i < split.loose; i += grid_threads()) {
    const int64_t at = split.loose_at(i);
    store(out, at, apply(f, load<1>(in, at)...));
  }
}
