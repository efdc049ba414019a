/// y += a * x. Launch with forall(n).
extern "C" __global__ void saxpy(int n, float a, const float* x, float* y) {
  long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}
