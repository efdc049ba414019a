// Arithmetic on two arrays, or on an array and a scalar.
#include "map.cuh"

// Beside half or bf16 a scalar stays a float, so that only the result is rounded.
#define INSTANCES(T, name)                                        \
  template __global__ void name(int64_t, const T*, const T*, T*); \
  template __global__ void name(int64_t, const T*, Wide<T>, T*);  \
  template __global__ void name(int64_t, Wide<T>, const T*, T*);

/// In `expression`, x and y are one element each, as Wide<T>.
///
/// @call x[*n], y[*n] -> out[*n]
/// @inplace x -> out, y -> out
/// @batch n
/// @threads cdiv(n, 16)
/// @backward *_dx, *_dy
#define BINARY(name, TYPES, expression)                                 \
  template <class X, class Y, class T>                                  \
  __global__ void name(int64_t n, X x, Y y, T* out) {                   \
    map(n, out, [](Wide<T> x, Wide<T> y) { return expression; }, x, y); \
  }                                                                     \
  TYPES(INSTANCES, name)

/// The same, for a function that torch's autocast runs in float32.
///
/// @call x[*n], y[*n] -> out[*n]
/// @inplace x -> out, y -> out
/// @batch n
/// @autocast float32
/// @threads cdiv(n, 16)
/// @backward *_dx, *_dy
#define WIDE_BINARY(name, TYPES, expression) BINARY(name, TYPES, expression)

// The gradients. In `expression`, d is that of one element of the result.

#define SIGNED_INSTANCE(T, name) template __global__ void name(int64_t, const T*, T*);
#define SIGNED(name, gradient, expression)                           \
  template <class T>                                                 \
  __global__ void name(int64_t n, const T* dout, T* gradient) {      \
    map(n, gradient, [](Wide<T> d) { return expression; }, dout);    \
  }                                                                  \
  FLOATS(SIGNED_INSTANCE, name)

#define GRADIENT_INSTANCE(T, name, X, Y) \
  template __global__ void name(int64_t, const T*, X, Y, T*);
#define DX_INSTANCES(T, name)                    \
  GRADIENT_INSTANCE(T, name, const T*, const T*) \
  GRADIENT_INSTANCE(T, name, const T*, Wide<T>)
#define DY_INSTANCES(T, name)                    \
  GRADIENT_INSTANCE(T, name, const T*, const T*) \
  GRADIENT_INSTANCE(T, name, Wide<T>, const T*)
#define GRADIENT(name, gradient, expression)                                    \
  template <class X, class Y, class T>                                          \
  __global__ void name(int64_t n, const T* dout, X x, Y y, T* gradient) {       \
    using W = Wide<T>;                                                          \
    map(n, gradient, [](W d, W x, W y) -> W { return expression; }, dout, x, y); \
  }

/// @call dout[*n] -> dx[*n]
/// @batch n
/// @threads cdiv(n, 16)
#define SIGNED_DX(name, expression) SIGNED(name##_dx, dx, expression)

/// @call dout[*n] -> dy[*n]
/// @batch n
/// @threads cdiv(n, 16)
#define SIGNED_DY(name, expression) SIGNED(name##_dy, dy, expression)

/// @call dout[*n], x[*n], y[*n] -> dx[*n]
/// @batch n
/// @threads cdiv(n, 16)
#define DX(name, expression) \
  GRADIENT(name##_dx, dx, expression) FLOATS(DX_INSTANCES, name##_dx)

/// @call dout[*n], x[*n], y[*n] -> dy[*n]
/// @batch n
/// @threads cdiv(n, 16)
#define DY(name, expression) \
  GRADIENT(name##_dy, dy, expression) FLOATS(DY_INSTANCES, name##_dy)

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

/// out = x + y. Either may be a scalar.
BINARY(add, NUMBERS, x + y)
SIGNED_DX(add, d)
SIGNED_DY(add, d)

/// out = x - y. Either may be a scalar.
BINARY(sub, NUMBERS, x - y)
SIGNED_DX(sub, d)
SIGNED_DY(sub, -d)

/// out = x * y. Either may be a scalar.
BINARY(mul, NUMBERS, x * y)
DX(mul, d * y)
DY(mul, d * x)

/// out = x / y. Either may be a scalar.
BINARY(div, FLOATS, divide<T>(x, y))
DX(div, d / y)
DY(div, -d * (x / y) / y)

/// out = x ** y. Either may be a scalar.
WIDE_BINARY(pow, FLOATS, pow(x, y))
DX(pow, y == 0 ? 0 : d * y * pow(x, y - 1))
DY(pow, x == 0 && y >= 0 ? 0 : d * pow(x, y) * log(x))

/// out = the lesser of x and y, or NaN if either is NaN. Either may be a scalar.
BINARY(min, NUMBERS, lesser(x, y))
DX(min, x > y ? 0 : x == y ? d / 2 : d)
DY(min, y > x ? 0 : x == y ? d / 2 : d)

/// out = the greater of x and y, or NaN if either is NaN. Either may be a scalar.
BINARY(max, NUMBERS, greater(x, y))
DX(max, x < y ? 0 : x == y ? d / 2 : d)
DY(max, y < x ? 0 : x == y ? d / 2 : d)
