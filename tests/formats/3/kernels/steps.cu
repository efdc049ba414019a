// A function for each thing that format 3 added to contracts.
#define AT (blockIdx.x * blockDim.x + threadIdx.x)

/// @call x[*n] -> y[*n], slope[*n] = None
/// @threads n
/// @batch n
/// @autocast float32
/// @inplace x -> y
/// @backward cube_back
template <class T>
__global__ void cube(int n, const T* x, T* y, T* slope) {
  if (AT >= n) return;
  const T value = x[AT];
  y[AT] = value * value * value;
  if (slope) slope[AT] = 3 * value * value;
}

/// @call dy[*n], slope[*n] -> dx[*n] = dy
/// @threads n
template <class T>
__global__ void cube_back(int n, const T* slope, T* dx) {
  if (AT < n) dx[AT] *= slope[AT];
}

/// @call pair[2, n], by = n ** -0.5 -> y[n]
/// @assume pair > 0
/// @let second = pair[1]
/// @let plus = ceil(log2(n)) + floor(exp(1))
/// @threads n
__global__ void lower(int n, const float* second, float by, int plus, float* y) {
  if (AT < n) y[AT] = second[AT] * by + plus;
}

/// @call x[n] -> total[] = 0
/// @threads n
/// @deterministic sum_in_order
__global__ void sum(int n, const float* x, float* total) {
  if (AT < n) atomicAdd(total, x[AT]);
}

/// @call x[n] -> total[]
/// @threads 1
__global__ void sum_in_order(int n, const float* x, float* total) {
  if (AT) return;
  *total = 0;
  for (int i = 0; i < n; ++i) *total += x[i];
}

/// @function sum_of_cubes
/// @call pair[2, n] -> total[], first[n]
/// @run lowered = lower(pair, by=n / 2)
/// @run cubes, slope = cube(lowered)
/// @run total = sum(cubes)
/// @run first = pair[0]
