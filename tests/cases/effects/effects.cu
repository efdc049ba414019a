// No pointer is const, as in many public kernels. Those named `w...` may be written.
#include <cuda_fp16.h>

#define KERNEL extern "C" __global__ void

__device__ __noinline__ float load(float* from, int i) { return from[i]; }
__device__ __noinline__ void store(float* to, float value) { to[threadIdx.x] = value; }
__device__ __noinline__ float* second(float*, float* b) { return b + 1; }

struct Pair { float *r, *w; int n[4]; };

KERNEL plain(float* r, float* w, float* r_unused) { w[threadIdx.x] = r[threadIdx.x]; }
KERNEL calls(float* r, float* w) { store(w, load(r, 3)); }
KERNEL returned(float* r, float* w) { *second(r, w) = 1; }
KERNEL chosen(float* w1, float* w2, float* r) { *(*r > 0 ? w1 : w2) = 1; }
KERNEL walks(float* r, float* r_end, float* w) { while (r != r_end) *w++ = *r++; }
KERNEL indexed(long long* r, float* w) { w[r[threadIdx.x]] = 1; }
KERNEL aligned(float* r, float* w) { w[(size_t)r & 15] = *r; }
KERNEL escapes(float* w_later, float** w) { *w = w_later; }
KERNEL atomic(int* r, int* w) { atomicMax(w, *r); }
KERNEL vectors(float4* r, float4* w) { w[threadIdx.x] = r[threadIdx.x]; }
KERNEL in_assembly(float* r, float* w) {
  asm volatile("{ .reg .f32 t; ld.global.f32 t, [%0]; st.global.f32 [%1], t; }" ::"l"(r), "l"(w));
}
KERNEL fields(Pair p) { p.w[p.n[0]] = p.r[p.n[1]]; }
KERNEL prints(float* r) { printf("%s %f\n", "value", *r); }

__device__ int counter, other;
__device__ float gain;
__constant__ size_t start;
__device__ float* log_to;
__device__ const float* table;
__device__ int* to_other = &other;
__device__ __noinline__ int next() { return counter++; }

KERNEL ordered_writer(int* w) { *w = next(); }
KERNEL ordered_reader(int* w) { *w = counter; }
KERNEL ordered_static(int* w) { static int calls; *w = atomicAdd(&calls, 1); }
KERNEL ordered_through(float* r) { log_to[threadIdx.x] = *r; }
KERNEL ordered_through_initialiser() { *to_other = 1; }
KERNEL ordered_reader_of_that(int* w) { *w = other; }
KERNEL set_by_host(float* w) { w[start] = gain * sinf(table[threadIdx.x]); }

KERNEL adds_float(float* w) { atomicAdd(w, 1.f); }
KERNEL adds_double(double* w, double* r) { *r ? atomicAdd(w, *r) : 0; }
KERNEL adds_half(half* w, half* r) { atomicAdd(w, *r); }
KERNEL adds_by_swapping(int* w, float value) {
  for (int seen = *w, expected = ~seen; seen != expected;)
    expected = seen, seen = atomicCAS(w, seen, __float_as_int(__int_as_float(seen) + value));
}
KERNEL greatest_by_swapping(int* w, float a, float b) {
  for (int seen = *w, expected = ~seen; seen != expected;)
    expected = seen, seen = atomicCAS(w, seen, __float_as_int(fmaxf(__int_as_float(seen), a + b)));
}
KERNEL counts(int* w) { atomicAdd(w, 1); }
