#include <cuda/std/span>

struct Point { float x, y, z; };
__device__ int calls;

/// @call x[n] -> y[n]
/// @tune BLOCK in (64, 128), SPREAD in (1, 2)
/// @grid cdiv(n, BLOCK) * SPREAD
/// @block BLOCK
template <int BLOCK>
__global__ void copy(int n, const float* x, float* y) {
  int i = blockIdx.x * BLOCK + threadIdx.x;
  if (i < n) y[i] = x[i];
}
template __global__ void copy<64>(int, const float*, float*);

/// @call points[n, 3], ids[n] -> total[] = 0
/// @threads n
__global__ void gather(int n, const Point* points, cuda::std::span<const int> ids, float* total) {
  if (threadIdx.x < n) atomicAdd(total, points[ids[threadIdx.x]].x + calls++);
}

extern "C" __global__ void move(float* from, float* to) { *to = *from; }
