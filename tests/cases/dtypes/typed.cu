#include <cuda_fp16.h>

struct Point { float x, y, z; };
struct Item { float weight; int id; };
struct Counts { const unsigned* each; };
enum class Small : signed char { One = 1 };

/// @call points[n, 3] -> y[n, 3]
/// @threads n
__global__ void of_structs(int n, const Point* points, Point* y) {}

/// @call points[n, 12]: uint8 -> y[n]
/// @threads n
__global__ void of_bytes(int n, const Point* points, float* y) {}

/// @call items[count] -> y[count]
/// @let n = count
/// @threads n
__global__ void of_items(int n, const Item* items, float* y) {}

/// @call items[n, 2]: int32 -> y[n]
/// @threads n
__global__ void of_words(int n, const Item* items, float* y) {}

/// @call x[n] -> y[n]
/// @threads n
__global__ void of_ints(int n, const int* x, int* y) {}

/// @call x[n] -> y[n]
/// @threads n
__global__ void of_unsigned(int n, const unsigned* x, unsigned* y) {}

/// @call x[n]: uint32, z[n]: int32 -> y[n]: uint32
/// @threads n
__global__ void stated(int n, const int* x, const unsigned* z, int* y) {}

/// @call x[n] -> y[n]
/// @threads n
__global__ void of_enums(int n, const Small* x, float* y) {}

/// @call x[n, 1] -> y[n]
/// @threads n
__global__ void of_bits(int n, const __half_raw* x, float* y) {}

/// @call counts -> y[n]
/// @threads n
__global__ void of_field(int n, Counts counts, float* y) {}
