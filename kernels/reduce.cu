// Reductions of a whole array.
//
// Each block folds its share into out[0] atomically. So one launch is enough and there
// is no workspace, but out[0] needs a starting value: the one in the contract.
//
// The order of atomic additions varies. So the ordered sums store each block's share, and
// add those up in a second launch.
#include <limits>

#include "block.cuh"
#include "map.cuh"

// The type of a result.
template <class T>
using Total = std::conditional_t<std::is_integral_v<T>, int64_t, Wide<T>>;

// *out = op(*out, value). Once *out is a good bound, most blocks write nothing.
template <class A, class Op>
__device__ void commit_by_swapping(A* out, A value, Op op) {
  using Word = Bits<sizeof(A)>;
  Word* const address = reinterpret_cast<Word*>(out);
  Word seen = *const_cast<volatile Word*>(address), expected;
  do {
    expected = seen;
    const Word wanted = bit_cast<Word>(op(bit_cast<A>(expected), value));
    if (wanted != expected) seen = atomicCAS(address, expected, wanted);
  } while (seen != expected);
}

// A reduction has an identity, an operator, and a way to commit a block's result.

template <class A>
struct Sum {
  static constexpr A identity = 0;
  __device__ A operator()(A a, A b) const { return a + b; }
  __device__ void commit(A* out, A value) const {
    using Atomic = std::conditional_t<std::is_integral_v<A>, unsigned long long, A>;
    atomicAdd(reinterpret_cast<Atomic*>(out), Atomic(value));
  }
};

template <class A>
struct SumOfBlock : Sum<A> {
  __device__ void commit(A* parts, A value) const { parts[blockIdx.x] = value; }
};

template <class A>
struct Min {
  using Limits = std::numeric_limits<A>;
  static constexpr A identity =
      Limits::has_infinity ? Limits::infinity() : Limits::max();
  __device__ A operator()(A a, A b) const { return lesser(a, b); }
  __device__ void commit(A* out, A value) const {
    commit_by_swapping(out, value, *this);
  }
};

template <class A>
struct Max {
  using Limits = std::numeric_limits<A>;
  static constexpr A identity =
      Limits::has_infinity ? -Limits::infinity() : Limits::min();
  __device__ A operator()(A a, A b) const { return greater(a, b); }
  __device__ void commit(A* out, A value) const {
    commit_by_swapping(out, value, *this);
  }
};

struct Any {
  static constexpr int identity = 0;
  __device__ int operator()(int a, int b) const { return a | b; }
  __device__ void commit(bool* out, int found) const {
    if (found) *out = true;
  }
};

// op over terms(i), for this thread's share of the i below count.
template <class Op, class F>
__device__ auto fold(int64_t count, Op op, F terms) {
  auto total = Op::identity;
  // Folding a pack by itself first keeps the chain of roundings in `total` short.
  auto take = [&](int64_t i) { total = op(total, fold_pack(terms(i), op)); };

  constexpr int DEPTH = 4;
  const int64_t stride = grid_threads();
  int64_t i = grid_thread();
  // No test stands between these loads, so all of them are in flight together.
#pragma unroll 1
  for (; i + (DEPTH - 1) * stride < count; i += DEPTH * stride) {
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) take(i + k * stride);
  }
#pragma unroll 1
  for (; i < count; i += stride) take(i);
  return total;
}

// Folds term(x[i], others[i]...) for i < n into *out, on any grid.
template <class Op, class Out, class F, class T, class... Others>
__device__ void reduce(int64_t n, Op op, Out* out, F term, const T* x, Others... others) {
  constexpr int N = pack_size<T*>();
  // An ordered sum's packs start at element 0, so that its bits do not depend on addresses.
  constexpr bool IS_ORDERED = std::is_same_v<Op, SumOfBlock<Out>>;
  const Split<N> split(n, IS_ORDERED ? nullptr : x);
  auto fold_packs = [&](bool is_aligned) {
    return fold(split.packs, op, [&](int64_t i) {
      const int64_t at = split.pack_at(i);
      return apply(term, load<N>(x, at, is_aligned || !IS_ORDERED),
                   load<N>(others, at, is_aligned)...);
    });
  };
  const bool is_aligned = split.suits(others...) && (!IS_ORDERED || split.suits(x));
  auto total = is_aligned ? fold_packs(true) : fold_packs(false);
#pragma unroll 1
  for (int64_t i = grid_thread(); i < split.loose; i += grid_threads()) {
    const int64_t at = split.loose_at(i);
    total = op(total, term(Wide<T>(x[at]), Wide<T>(others[at])...));
  }
  total = block_reduce(total, op);
  if (threadIdx.x == 0) op.commit(out, total);
}

/// The sum of x.
///
/// out is float64 for float64, float32 for the other floats, and int64 for integers.
///
/// @call x[*n] -> out[] = 0
/// @batch n
/// @deterministic ordered_sum
/// @grid min(cdiv(n, 4096), 2048)
/// @block 256
/// @backward sum_backward
template <class T>
__global__ void sum(int64_t n, const T* x, Total<T>* out) {
  reduce(n, Sum<Total<T>>(), out, [](Total<T> x) { return x; }, x);
}

/// The sum of x * y.
///
/// out is float64 for float64, float32 for the other floats, and int64 for integers.
///
/// @call x[*n], y[*n] -> out[] = 0
/// @batch n
/// @deterministic ordered_dot
/// @grid min(cdiv(n, 4096), 2048)
/// @block 256
/// @backward dot_dx, dot_dy
template <class T>
__global__ void dot(int64_t n, const T* x, const T* y, Total<T>* out) {
  reduce(n, Sum<Total<T>>(), out, [](Total<T> x, Total<T> y) { return x * y; }, x, y);
}

/// The sum of floats, with the same bits in every run.
///
/// @function ordered_sum
/// @call x[*n] -> out[]
/// @batch n
/// @run parts = sum_parts(x)
/// @run out = sum_totals(parts)
/// @backward sum_backward

/// The sum of x * y for floats, with the same bits in every run.
///
/// @function ordered_dot
/// @call x[*n], y[*n] -> out[]
/// @batch n
/// @run parts = dot_parts(x, y)
/// @run out = sum_totals(parts)
/// @backward dot_dx, dot_dy

/// @call x[*n] -> parts[blocks]
/// @let blocks = min(cdiv(n, 4096), 2048)
/// @grid blocks
/// @block 256
template <class T>
__global__ void sum_parts(int64_t n, const T* x, Wide<T>* parts) {
  reduce(n, SumOfBlock<Wide<T>>(), parts, [](Wide<T> x) { return x; }, x);
}

/// @call x[*n], y[*n] -> parts[blocks]
/// @let blocks = min(cdiv(n, 4096), 2048)
/// @grid blocks
/// @block 256
template <class T>
__global__ void dot_parts(int64_t n, const T* x, const T* y, Wide<T>* parts) {
  reduce(n, SumOfBlock<Wide<T>>(), parts, [](Wide<T> x, Wide<T> y) { return x * y; }, x, y);
}

/// @call parts[n] -> out[]
/// @require n <= 2048
/// @grid 1
/// @block 256
template <class W>
__global__ void sum_totals(int64_t n, const W* parts, W* out) {
  reduce(n, SumOfBlock<W>(), out, [](W part) { return part; }, parts);
}

/// x is not read. It gives dx its shape and dtype.
///
/// @call dout[], x[*n] -> dx[*n]
/// @batch n
/// @threads cdiv(n, 16)
template <class T>
__global__ void sum_backward(int64_t n, const Wide<T>* dout, const T* x, T* dx) {
  map(n, dx, [](Wide<T> d) { return d; }, *dout);
}

/// @call dout[], y[*n] -> dx[*n]
/// @batch n
/// @threads cdiv(n, 16)
template <class T>
__global__ void dot_dx(int64_t n, const Wide<T>* dout, const T* y, T* dx) {
  map(n, dx, [](Wide<T> d, Wide<T> y) { return d * y; }, *dout, y);
}

/// @call dout[], x[*n] -> dy[*n]
/// @batch n
/// @threads cdiv(n, 16)
template <class T>
__global__ void dot_dy(int64_t n, const Wide<T>* dout, const T* x, T* dy) {
  map(n, dy, [](Wide<T> d, Wide<T> x) { return d * x; }, *dout, x);
}

#define BACKWARD(T, name) \
  template __global__ void name(int64_t, const Wide<T>*, const T*, T*);
FLOATS(BACKWARD, sum_backward)
FLOATS(BACKWARD, dot_dx)
FLOATS(BACKWARD, dot_dy)

/// The least of x, or NaN if there is one.
///
/// out is float64 for float64, float32 for the other floats, and int64 for integers.
///
/// @call x[*n] -> out[] = inf
/// @grid min(cdiv(n, 4096), 2048)
/// @block 256
template <class T>
__global__ void min(int64_t n, const T* x, Total<T>* out) {
  reduce(n, Min<Total<T>>(), out, [](Total<T> x) { return x; }, x);
}

/// The greatest of x, or NaN if there is one.
///
/// out is float64 for float64, float32 for the other floats, and int64 for integers.
///
/// @call x[*n] -> out[] = -inf
/// @grid min(cdiv(n, 4096), 2048)
/// @block 256
template <class T>
__global__ void max(int64_t n, const T* x, Total<T>* out) {
  reduce(n, Max<Total<T>>(), out, [](Total<T> x) { return x; }, x);
}

/// Whether x holds a NaN.
///
/// @call x[*n] -> out[] = False
/// @grid min(cdiv(n, 4096), 2048)
/// @block 256
template <class T>
__global__ void has_nan(int64_t n, const T* x, bool* out) {
  reduce(n, Any(), out, [](Wide<T> x) -> int { return isnan(x); }, x);
}

/// Whether x holds an infinity of either sign.
///
/// @call x[*n] -> out[] = False
/// @grid min(cdiv(n, 4096), 2048)
/// @block 256
template <class T>
__global__ void has_inf(int64_t n, const T* x, bool* out) {
  reduce(n, Any(), out, [](Wide<T> x) -> int { return isinf(x); }, x);
}
