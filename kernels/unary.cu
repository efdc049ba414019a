// Functions of one array.
#include "map.cuh"

#define INSTANCE(T, name) template __global__ void name(int64_t, const T*, T*);

/// In `expression`, x is one element, as a Wide<T>.
///
/// @call x[*n] -> out[*n]
/// @inplace x -> out
/// @batch n
/// @threads cdiv(n, 16)
/// @backward *_backward
#define UNARY(name, TYPES, expression)                    \
  template <class T>                                      \
  __global__ void name(int64_t n, const T* x, T* out) {   \
    map(n, out, [](Wide<T> x) { return expression; }, x); \
  }                                                       \
  TYPES(INSTANCE, name)

/// The same, for a function that torch's autocast runs in float32.
///
/// @call x[*n] -> out[*n]
/// @inplace x -> out
/// @batch n
/// @autocast float32
/// @threads cdiv(n, 16)
/// @backward *_backward
#define WIDE_UNARY(name, TYPES, expression) UNARY(name, TYPES, expression)

#define BACKWARD_INSTANCE(T, name) \
  template __global__ void name(int64_t, const T*, const T*, T*);

/// In `expression`, d is the gradient of one element of the result.
///
/// @call dout[*n], x[*n] -> dx[*n]
/// @batch n
/// @threads cdiv(n, 16)
#define BACKWARD(name, expression)                                                 \
  template <class T>                                                               \
  __global__ void name##_backward(int64_t n, const T* dout, const T* x, T* dx) {   \
    using W = Wide<T>;                                                             \
    map(n, dx, [](W d, W x) -> W { return expression; }, dout, x);                 \
  }                                                                                \
  FLOATS(BACKWARD_INSTANCE, name##_backward)

constexpr double SQRT_HALF = 0.70710678118654752440;
constexpr double NORMAL_PEAK = 0.39894228040143267794;  // 1 / sqrt(2 pi)
constexpr double LN_2 = 0.69314718055994530942;

template <class W>
__device__ W logistic(W x) {
  return 1 / (1 + exp(-x));
}

// logistic(x) * (1 - logistic(x)), which would cancel for large x.
template <class W>
__device__ W logistic_slope(W x) {
  const W e = exp(-abs(x));
  return e / ((1 + e) * (1 + e));
}

/// out = |x|.
UNARY(abs, NUMBERS, abs(x))
BACKWARD(abs, d * ((x > 0) - (x < 0)))

/// out = -x.
UNARY(neg, NUMBERS, -x)
BACKWARD(neg, -d)

/// out = -1, 0 or 1, as x is negative, zero or positive. NaN stays NaN.
UNARY(sign, NUMBERS, x > 0 ? 1 : x < 0 ? -1 : x)
BACKWARD(sign, 0)

/// out = x, rounded up.
UNARY(ceil, FLOATS, ceil(x))
BACKWARD(ceil, 0)

/// out = x, rounded down.
UNARY(floor, FLOATS, floor(x))
BACKWARD(floor, 0)

/// out = x * x.
WIDE_UNARY(square, NUMBERS, x * x)
BACKWARD(square, d * 2 * x)

/// out = x * x * x.
WIDE_UNARY(cube, NUMBERS, x * x * x)
BACKWARD(cube, d * 3 * x * x)

/// out = sqrt(x).
UNARY(sqrt, FLOATS, sqrt(x))
BACKWARD(sqrt, d / (2 * sqrt(x)))

/// out = 1 / sqrt(x).
WIDE_UNARY(rsqrt, FLOATS, rsqrt(x))
BACKWARD(rsqrt, d * rsqrt(x) / (-2 * x))

/// out = 1 / x.
WIDE_UNARY(reciprocal, FLOATS, 1 / x)
BACKWARD(reciprocal, -d / (x * x))

/// out = exp(x).
WIDE_UNARY(exp, FLOATS, exp(x))
BACKWARD(exp, d * exp(x))

/// out = exp(x) - 1, accurate near 0.
WIDE_UNARY(expm1, FLOATS, expm1(x))
BACKWARD(expm1, d * exp(x))

/// out = the natural logarithm of x.
WIDE_UNARY(log, FLOATS, log(x))
BACKWARD(log, d / x)

/// out = log2(x).
WIDE_UNARY(log2, FLOATS, log2(x))
BACKWARD(log2, d / (x * W(LN_2)))

/// out = log(1 + x), accurate near 0.
WIDE_UNARY(log1p, FLOATS, log1p(x))
BACKWARD(log1p, d / (1 + x))

/// out = sin(x), of radians.
UNARY(sin, FLOATS, sin(x))
BACKWARD(sin, d * cos(x))

/// out = cos(x), of radians.
UNARY(cos, FLOATS, cos(x))
BACKWARD(cos, -d * sin(x))

/// out = tanh(x).
UNARY(tanh, FLOATS, tanh(x))
BACKWARD(tanh, d * 4 * logistic_slope(2 * x))

/// out = 1 / (1 + exp(-x)).
UNARY(sigmoid, FLOATS, logistic(x))
BACKWARD(sigmoid, d * logistic_slope(x))

/// out = log(1 + exp(x)), without overflow.
WIDE_UNARY(softplus, FLOATS, (x > 0 ? x : 0) + log1p(exp(-abs(x))))
BACKWARD(softplus, d * logistic(x))

/// out = max(x, 0). NaN stays NaN.
UNARY(relu, NUMBERS, x < 0 ? 0 : x)
BACKWARD(relu, x <= 0 ? 0 : d)

/// out = x / 2 * (1 + erf(x / sqrt(2))), the exact GELU.
UNARY(gelu, FLOATS, x / 2 * (1 + erf(x * Wide<T>(SQRT_HALF))))
BACKWARD(gelu, d * (normcdf(x) + x * W(NORMAL_PEAK) * exp(-x * x / 2)))

/// out = x * sigmoid(x).
UNARY(silu, FLOATS, x / (1 + exp(-x)))
BACKWARD(silu, d * (logistic(x) + x * logistic_slope(x)))
