// What one thread can do: calls, variables, every kind of memory, and the math library.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cassert>
#include <cstdint>
#include <cstdio>

#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __noinline__ int twice(int n) { return 2 * n; }
__device__ __noinline__ int negated(int n) { return -n; }
__device__ int (*table[])(int) = {fibonacci, twice, negated};

struct Shape {
  __device__ virtual int area(int side) const { return side * side; }
};
struct Triangle : Shape {
  __device__ int area(int side) const override { return side * side / 2; }
};
struct Three {
  char small;
  double large;
  int items[5];
};
__device__ __noinline__ Three turned(Three three, int by) {
  three.items[by % 5] += three.small, three.large *= by;
  return three;
}

/// @call x[n] -> called[n], areas[n], passed[n]
/// @threads n
__global__ void calls(int n, const int* x, int* called, int* areas, double* passed) {
  if (THREAD >= n) return;
  int own = x[THREAD];
  called[THREAD] = table[THREAD % 3](own);
  Shape square;
  Triangle triangle;
  Shape* volatile shape = own % 2 ? &triangle : &square;
  areas[THREAD] = shape->area(own);
  Three three = turned({7, 0.5, {1, 2, 3, 4, 5}}, own);
  passed[THREAD] = three.large + three.items[own % 5];
}

__constant__ float weights[3] = {1, 10, 100};
__device__ int launches = 5;
__device__ const char* names[] = {"zero", "one"};
__device__ float* target;

__device__ __noinline__ float through(const float* generic) { return *generic; }

/// Read one value from each kind of memory, through a generic pointer.
/// @call x[64] -> y[64]
/// @grid 1
/// @block 64
/// @shared 256
__global__ void spaces(const float* x, float* y) {
  extern __shared__ float tile[];
  int t = threadIdx.x;
  float own[2] = {float(t), -1};
  tile[t] = 2 * x[t];
  __syncthreads();
  const float* places[] = {x + t, tile + 63 - t, own, weights + t % 3};
  y[t] = through(places[t % 4]) + (__isShared(places[t % 4]) ? 1000 : 0);
  if (!t) launches += names[1][2] == 'e';
  if (target) target[t] = t;
}

__global__ void prints(int n, double real) {
  printf("%d|%5u|%-4x|%lld|%c|%s|%.2s|%.3f|%g|%e|100%%\n", n, 7u, 255, -(1ll << 40), 'q', names[1], "cut", real, real, real);
}

__global__ void asserts(int n) { assert(threadIdx.x < n); }

/// @call x[n] -> y[n, 2]
/// @threads n
__global__ void wide_integers(int n, const uint64_t* x, uint64_t* y) {
  if (THREAD >= n) return;
  unsigned __int128 square = (unsigned __int128)x[THREAD] * x[THREAD] / 1000003 + x[THREAD];
  y[2 * THREAD] = square, y[2 * THREAD + 1] = square >> 64;
}

/// @call x[n] -> y[4, n]
/// @threads n
__global__ void narrow_floats(int n, const float* x, float* y) {
  int i = THREAD;
  if (i >= n) return;
  y[i] = __hfma(half(x[i]), half(3.f), half(1.f));
  y[n + i] = __hmul(nv_bfloat16(x[i]), nv_bfloat16(3.f));
  y[2 * n + i] = float(__nv_fp8_e4m3(x[i]));
  y[3 * n + i] = float(__nv_fp8_e5m2(x[i]));
}

/// @call x[n] -> y[24, n]
/// @threads n
template <class T>
__global__ void library(int n, const T* x, T* y) {
  if (THREAD >= n) return;
  T a = x[THREAD], size = fabs(a);
  T results[] = {exp(a), exp2(a), expm1(a), log(size), log2(size), log1p(size), sin(a * 1000), cos(a),
                 tan(a), tanh(a), sinh(a), atan(a), atan2(a, T(0.5)), asin(a / 16), sqrt(size), rsqrt(size),
                 cbrt(a), pow(size, a), hypot(a, T(3)), fmod(a, T(0.75)), rint(a), erf(a), tgamma(size), 1 / a};
  for (int i = 0; i < 24; i++) y[i * n + THREAD] = results[i];
}
template __global__ void library(int, const float*, float*);
template __global__ void library(int, const double*, double*);
