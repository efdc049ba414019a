#define EACH int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n)

/// @call x[n] -> out[n]
/// @threads n
__global__ void reversed(int n, const float* x, float* out) { EACH out[i] = x[n - 1 - i]; }

/// @call x[*n], y[*n] -> out[*n]
/// @inplace x -> out, y -> out
/// @threads n
__global__ void add(int n, const float* x, const float* y, float* out) {
  EACH out[i] = x[i] + y[i];
}

/// @call x[n] -> out[n] = 0
/// @inplace x -> out
/// @threads n
__global__ void onto_zeros(int n, const float* x, float* out) { EACH out[i] += x[i]; }

/// @call a[n], b[n]
/// @threads n
__global__ void both(int n, float* a, float* b) { EACH a[i] += 1, b[i] += 2; }

/// @call q[n], k[n]
/// @let q_step = q.stride(0)
/// @let k_step = k.stride(0)
/// @threads n
__global__ void stepped(int n, const float* q, int q_step, float* k, int k_step) {
  EACH k[i * k_step] = q[i * q_step];
}

struct Ends { const float* from; float* to; };

/// @call ends, n
/// @threads n
__global__ void held(Ends ends, int n) { EACH ends.to[i] = ends.from[n - 1 - i]; }

/// @call ends -> out[n]
/// @threads n
__global__ void beside(Ends ends, int n, float* out) { EACH out[i] = ends.to[i] = 1; }

/// @call a[n], b[n] -> out[n]
/// @threads n
__global__ void careless(int n, float* a, float* b, float* out) { EACH out[i] = a[i] + b[i]; }
