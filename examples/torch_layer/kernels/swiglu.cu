__device__ size_t thread_index() { return (size_t)blockIdx.x * blockDim.x + threadIdx.x; }

/// y = silu(gate) * up. One thread for each element.
template <class T>
__global__ void forward(size_t n, const T* gate, const T* up, T* y) {
  size_t i = thread_index();
  if (i < n) y[i] = gate[i] / (1 + exp(-gate[i])) * up[i];
}

/// The gradients of `forward`. One thread for each element.
template <class T>
__global__ void backward(size_t n, const T* gate, const T* up, const T* dy, T* dgate, T* dup) {
  size_t i = thread_index();
  if (i >= n) return;
  T sigmoid = 1 / (1 + exp(-gate[i])), silu = gate[i] * sigmoid;
  dgate[i] = dy[i] * up[i] * (sigmoid + silu * (1 - sigmoid));
  dup[i] = dy[i] * silu;
}
