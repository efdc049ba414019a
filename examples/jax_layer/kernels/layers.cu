__device__ size_t thread_index() { return size_t(blockIdx.x) * blockDim.x + threadIdx.x; }

__device__ float warp_sum(float value) {
  for (int lanes = 16; lanes; lanes /= 2) value += __shfl_xor_sync(~0u, value, lanes);
  return value;
}

/// silu(gate) * up
///
/// @call gate[*n], up[*n] -> y[*n]
/// @threads n
/// @backward swiglu_back
__global__ void swiglu(size_t n, const float* gate, const float* up, float* y) {
  size_t i = thread_index();
  if (i < n) y[i] = gate[i] / (1 + expf(-gate[i])) * up[i];
}

/// @call dy[*n], gate[*n], up[*n] -> dgate[*n], dup[*n]
/// @threads n
__global__ void swiglu_back(size_t n, const float* dy, const float* gate, const float* up,
                            float* dgate, float* dup) {
  size_t i = thread_index();
  if (i >= n) return;
  float sigmoid = 1 / (1 + expf(-gate[i])), silu = gate[i] * sigmoid;
  dgate[i] = dy[i] * up[i] * (sigmoid + silu * (1 - sigmoid));
  dup[i] = dy[i] * silu;
}

/// Scales each row of x to unit root mean square, and then by weight. One warp handles each row.
///
/// @call x[*rows, cols], weight[cols], eps = 1e-5 -> y[*rows, cols]
/// @scratch scale[*rows]
/// @grid rows
/// @block 32
/// @backward rms_norm_back
__global__ void rms_norm(int cols, const float* x, const float* weight, float eps, float* y,
                         float* scale) {
  x += size_t(blockIdx.x) * cols, y += size_t(blockIdx.x) * cols;
  float squares = 0;
  for (int c = threadIdx.x; c < cols; c += 32) squares += x[c] * x[c];
  float s = rsqrtf(warp_sum(squares) / cols + eps);
  for (int c = threadIdx.x; c < cols; c += 32) y[c] = x[c] * s * weight[c];
  if (threadIdx.x == 0) scale[blockIdx.x] = s;
}

/// @call dy[*rows, cols], x[*rows, cols], weight[cols], scale[*rows]
///     -> dx[*rows, cols], dweight[cols] = 0
/// @grid rows
/// @block 32
__global__ void rms_norm_back(int cols, const float* dy, const float* x, const float* weight,
                              const float* scale, float* dx, float* dweight) {
  size_t row = size_t(blockIdx.x) * cols;
  dy += row, x += row, dx += row;
  float s = scale[blockIdx.x], dot = 0;
  for (int c = threadIdx.x; c < cols; c += 32) dot += dy[c] * weight[c] * x[c];
  dot = warp_sum(dot);
  for (int c = threadIdx.x; c < cols; c += 32) {
    dx[c] = s * (dy[c] * weight[c] - x[c] * s * s * dot / cols);
    atomicAdd(dweight + c, dy[c] * x[c] * s);
  }
}
