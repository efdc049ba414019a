// Arithmetic on two arrays, or on an array and a scalar: name(n, x, y, out).
// `out` may be x or y.
#include "map.cuh"

// Beside half or bf16 a scalar stays a float, so that only the result is rounded.
#define INSTANCES(T, name)                                        \
  template __global__ void name(int64_t, const T*, const T*, T*); \
  template __global__ void name(int64_t, const T*, Wide<T>, T*);  \
  template __global__ void name(int64_t, Wide<T>, const T*, T*);

// In `expression`, x and y are one element each, as Wide<T>.
#define BINARY(name, TYPES, expression)                                 \
  template <class X, class Y, class T>                                  \
  __global__ void name(int64_t n, X x, Y y, T* out) {                   \
    map(n, out, [](Wide<T> x, Wide<T> y) { return expression; }, x, y); \
  }                                                                     \
  TYPES(INSTANCES, name)

// Correctly rounded division branches for each element, and falls behind memory at two
// bytes apiece. div.full is within 2 ulp of float, far below what half and bf16 keep.
template <class T>
__device__ Wide<T> divide(Wide<T> x, Wide<T> y) {
  if constexpr (is_narrow<T>) {
    float quotient;
    asm("div.full.f32 %0, %1, %2;" : "=f"(quotient) : "f"(x), "f"(y));
    return quotient;
  } else {
    return x / y;
  }
}

/// out = x + y. Either may be a scalar. Launch with forall(n // 16 + 1).
BINARY(add, NUMBERS, x + y)

/// out = x - y. Either may be a scalar. Launch with forall(n // 16 + 1).
BINARY(sub, NUMBERS, x - y)

/// out = x * y. Either may be a scalar. Launch with forall(n // 16 + 1).
BINARY(mul, NUMBERS, x * y)

/// out = x / y. Either may be a scalar. Launch with forall(n // 16 + 1).
BINARY(div, FLOATS, divide<T>(x, y))

/// out = x ** y. Either may be a scalar. Launch with forall(n // 16 + 1).
BINARY(pow, FLOATS, pow(x, y))

/// out = the lesser of x and y, or NaN if either is NaN. Either may be a scalar.
/// Launch with forall(n // 16 + 1).
BINARY(min, NUMBERS, lesser(x, y))

/// out = the greater of x and y, or NaN if either is NaN. Either may be a scalar.
/// Launch with forall(n // 16 + 1).
BINARY(max, NUMBERS, greater(x, y))
