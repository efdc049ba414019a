// Comparisons of two arrays, or of an array and a scalar.
// With a NaN on either side, only `ne` holds.
#include "map.cuh"

// A scalar is rounded to the array's type, so an array filled with 0.1 equals 0.1.
#define INSTANCES(T, name)                                           \
  template __global__ void name(int64_t, const T*, const T*, bool*); \
  template __global__ void name(int64_t, const T*, T, bool*);        \
  template __global__ void name(int64_t, T, const T*, bool*);

/// @call x[*n], y[*n] -> out[*n]
/// @batch n
/// @threads cdiv(n, 16)
#define COMPARISON(name, relation)                                  \
  template <class X, class Y>                                       \
  __global__ void name(int64_t n, X x, Y y, bool* out) {            \
    map(n, out, [](auto x, auto y) { return x relation y; }, x, y); \
  }                                                                 \
  NUMBERS(INSTANCES, name)

/// out = x == y, as bool. Either may be a scalar.
COMPARISON(eq, ==)

/// out = x != y, as bool. Either may be a scalar.
COMPARISON(ne, !=)

/// out = x < y, as bool. Either may be a scalar.
COMPARISON(lt, <)

/// out = x <= y, as bool. Either may be a scalar.
COMPARISON(le, <=)

/// out = x > y, as bool. Either may be a scalar.
COMPARISON(gt, >)

/// out = x >= y, as bool. Either may be a scalar.
COMPARISON(ge, >=)
