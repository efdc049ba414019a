// Functions of one array: name(n, x, out). `out` may be x.
#include "map.cuh"

#define INSTANCE(T, name) template __global__ void name(int64_t, const T*, T*);

// In `expression`, x is one element, as a Wide<T>.
#define UNARY(name, TYPES, expression)                    \
  template <class T>                                      \
  __global__ void name(int64_t n, const T* x, T* out) {   \
    map(n, out, [](Wide<T> x) { return expression; }, x); \
  }                                                       \
  TYPES(INSTANCE, name)

constexpr double SQRT_HALF = 0.70710678118654752440;

/// out = |x|. Launch with forall(n // 16 + 1).
UNARY(abs, NUMBERS, abs(x))

/// out = -x. Launch with forall(n // 16 + 1).
UNARY(neg, NUMBERS, -x)

/// out = -1, 0 or 1, as x is negative, zero or positive. NaN stays NaN.
/// Launch with forall(n // 16 + 1).
UNARY(sign, NUMBERS, x > 0 ? 1 : x < 0 ? -1 : x)

/// out = x, rounded up. Launch with forall(n // 16 + 1).
UNARY(ceil, FLOATS, ceil(x))

/// out = x, rounded down. Launch with forall(n // 16 + 1).
UNARY(floor, FLOATS, floor(x))

/// out = x * x. Launch with forall(n // 16 + 1).
UNARY(square, NUMBERS, x * x)

/// out = x * x * x. Launch with forall(n // 16 + 1).
UNARY(cube, NUMBERS, x * x * x)

/// out = sqrt(x). Launch with forall(n // 16 + 1).
UNARY(sqrt, FLOATS, sqrt(x))

/// out = 1 / sqrt(x). Launch with forall(n // 16 + 1).
UNARY(rsqrt, FLOATS, rsqrt(x))

/// out = 1 / x. Launch with forall(n // 16 + 1).
UNARY(reciprocal, FLOATS, 1 / x)

/// out = exp(x). Launch with forall(n // 16 + 1).
UNARY(exp, FLOATS, exp(x))

/// out = exp(x) - 1, accurate near 0. Launch with forall(n // 16 + 1).
UNARY(expm1, FLOATS, expm1(x))

/// out = the natural logarithm of x. Launch with forall(n // 16 + 1).
UNARY(log, FLOATS, log(x))

/// out = log2(x). Launch with forall(n // 16 + 1).
UNARY(log2, FLOATS, log2(x))

/// out = log(1 + x), accurate near 0. Launch with forall(n // 16 + 1).
UNARY(log1p, FLOATS, log1p(x))

/// out = sin(x), of radians. Launch with forall(n // 16 + 1).
UNARY(sin, FLOATS, sin(x))

/// out = cos(x), of radians. Launch with forall(n // 16 + 1).
UNARY(cos, FLOATS, cos(x))

/// out = tanh(x). Launch with forall(n // 16 + 1).
UNARY(tanh, FLOATS, tanh(x))

/// out = 1 / (1 + exp(-x)). Launch with forall(n // 16 + 1).
UNARY(sigmoid, FLOATS, 1 / (1 + exp(-x)))

/// out = log(1 + exp(x)), without overflow. Launch with forall(n // 16 + 1).
UNARY(softplus, FLOATS, (x > 0 ? x : 0) + log1p(exp(-abs(x))))

/// out = max(x, 0). NaN stays NaN. Launch with forall(n // 16 + 1).
UNARY(relu, NUMBERS, x < 0 ? 0 : x)

/// out = x / 2 * (1 + erf(x / sqrt(2))), the exact GELU.
/// Launch with forall(n // 16 + 1).
UNARY(gelu, FLOATS, x / 2 * (1 + erf(x * Wide<T>(SQRT_HALF))))

/// out = x * sigmoid(x). Launch with forall(n // 16 + 1).
UNARY(silu, FLOATS, x / (1 + exp(-x)))
