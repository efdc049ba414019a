// Scaled addition: once as plainly as it can be written, and once for speed.
#include "map.cuh"

/// y += a * x, in float32.
///
/// @call a, x[*n], y[*n]
/// @inplace x -> y
/// @batch n
/// @threads n
extern "C" __global__ void saxpy(int n, float a, const float* x, float* y) {
  for (int64_t i = grid_thread(); i < n; i += grid_threads()) y[i] += a * x[i];
}

/// y += a * x, in any floating type.
///
/// @call a, x[*n], y[*n]
/// @inplace x -> y
/// @batch n
/// @threads cdiv(n, 16)
template <class T>
__global__ void axpy(int64_t n, Wide<T> a, const T* x, T* y) {
  map(n, y, [a](Wide<T> x, Wide<T> y) { return fma(a, x, y); }, x, y);
}
