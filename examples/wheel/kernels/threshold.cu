/// Sets to zero every value that is below `level`.
///
/// @call values[*n], level
/// @threads n
extern "C" __global__ void threshold(size_t n, float level, float* values) {
  size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n && values[i] < level) values[i] = 0;
}
