#include <cuda_fp16.h>

#define TILE 8
enum class Mode : unsigned char { Add = 1, Multiply = 200 };
union Either { int i; float f; };
struct Params { bool flag; float2 range; Mode mode; short taps[2]; const float* source; };
__constant__ float gain;

/// Has one of each kind of type.
extern "C" __global__ void apply(Params p, Either e, __half h, float* y) { *y = gain + p.range.y; }

namespace geo {
template <class T> __global__ void fill(T* y, T value) { *y = value; }
template __global__ void fill(float*, float);
template __global__ void fill(int*, int);
__global__ void scale(int a) {}
__global__ void scale(float b, float c) {}
}  // namespace geo
