// Causal attention and its gradients, by the method of FlashAttention-2. For each head:
//
//   p = softmax(scale * q @ k.T, over the keys up to each query)     out = p @ v
//   ds = p * (dout @ v.T - delta)                                    dv = p.T @ dout
//   dq = scale * ds @ k                                              dk = scale * ds.T @ q
//
// `delta` is each row's sum of dout * out. No kernel stores p or ds: each computes the tiles
// that it needs. One warp sums each row of a result, so every run gives the same bits.
#include "tiles.cuh"

// Moves each array to this block's head, which has `size` elements.
template <class... T>
__device__ void to_head(size_t size, T*&... arrays) {
  ((arrays += blockIdx.x * size), ...);
}

// The block's first query. Later queries see more keys, so their blocks start first.
__device__ int first_query() { return (gridDim.y - 1 - blockIdx.y) * BLOCK_ROWS; }

// The scores of the block's queries, from `top` on, for a tile of keys, from `left` on.
template <class T, int D>
__device__ auto scores(const Strip<T, D>& q, const Tile<T, D>& k, float scale, int top, int left) {
  auto s = dots(q, k);
  s.each([&](int i, int, int) { s.at[i] *= scale; });
  if (left >= top)
    s.each([&](int i, int side, int col) {
      if (left + col > top + row_of(side)) s.at[i] = -INFINITY;
    });
  return s;
}

/// Causal attention. `lse` is the log-sum-exp of each query's scores.
///
/// @call q[*batch, heads, n, D], k[*batch, heads, n, D], v[*batch, heads, n, D], scale = D ** -0.5
///       -> out[*batch, heads, n, D], lse[*batch, heads, n] = None
/// @require aligned(q, 4) and aligned(k, 16) and aligned(v, 16) and aligned(out, 4)
/// @grid batch * heads, cdiv(n, BLOCK_ROWS)
/// @block THREADS
/// @batch batch, heads
/// @autocast low
/// @backward attend_back
template <class T, int D>
__global__ void __launch_bounds__(THREADS)
attend(int n, const T* q, const T* k, const T* v, float scale, T* out, float* lse) {
  to_head(n * D, q, k, v, out);
  const int top = first_query();
  const auto queries = load<D>(q, top, n);
  Sums<D> sums;
  // `sums` and `total` are relative to the highest score so far, and shrink when it rises.
  float highest[2] = {-INFINITY, -INFINITY}, total[2] = {};

  each_tile<D>(k, v, 0, min(top + BLOCK_ROWS, n), [&](auto& keys, auto& values, int left) {
    auto p = scores(queries, keys, scale, top, left);
    float higher[2] = {highest[0], highest[1]}, shrink[2];
    p.each([&](int i, int side, int) { higher[side] = fmaxf(higher[side], p.at[i]); });
    for (int side = 0; side < 2; side++) {
      higher[side] = row_max(higher[side]);
      shrink[side] = expf(highest[side] - higher[side]);
      highest[side] = higher[side];
      total[side] *= shrink[side];
    }
    p.each([&](int i, int side, int) {
      p.at[i] = expf(p.at[i] - highest[side]);
      total[side] += p.at[i];
    });
    sums.each([&](int i, int side, int) { sums.at[i] *= shrink[side]; });
    add_product(sums, p, values);
  });

  for (int side = 0; side < 2; side++) {
    total[side] = row_sum(total[side]);
    const int row = top + row_of(side);
    if (lse && row < n) lse[size_t(blockIdx.x) * n + row] = highest[side] + logf(total[side]);
  }
  sums.each([&](int i, int side, int) { sums.at[i] /= total[side]; });
  store(out, top, n, sums);
}

/// The gradients of `attend`, through `out` and, if it was used, `lse`.
///
/// @function attend_back
/// @call dout[*batch, heads, n, d], q[*batch, heads, n, d], k[*batch, heads, n, d],
///       v[*batch, heads, n, d], out[*batch, heads, n, d], lse[*batch, heads, n], scale,
///       dlse[*batch, heads, n] = None
///       -> dq[*batch, heads, n, d], dk[*batch, heads, n, d], dv[*batch, heads, n, d]
/// @require d in (64, 128)
/// @batch batch, heads
/// @run delta = row_deltas(dout, out, dlse)
/// @run dq = query_gradient(dout, q, k, v, lse, delta, scale)
/// @run dk, dv = key_value_gradients(dout, q, k, v, lse, delta, scale)

/// The term that softmax's gradient subtracts from each row. Four threads share a row.
///
/// @call dout[*rows, d], out[*rows, d], dlse[*rows] = None -> delta[*rows]
/// @require d % 8 == 0 and aligned(dout, 16) and aligned(out, 16)
/// @threads 4 * rows
/// @block THREADS
template <class T>
__global__ void row_deltas(size_t rows, size_t d, const T* dout, const T* out, const float* dlse,
                           float* delta) {
  struct alignas(16) Eight { T at[8]; };
  const size_t row = (size_t(blockIdx.x) * THREADS + threadIdx.x) / 4;
  float sum = 0;
  for (size_t col = threadIdx.x % 4 * 8; row < rows && col < d; col += 32) {
    const Eight a = *(const Eight*)(dout + row * d + col), b = *(const Eight*)(out + row * d + col);
    for (int i = 0; i < 8; i++) sum += float(a.at[i]) * float(b.at[i]);
  }
  sum = row_sum(sum);
  if (row < rows) delta[row] = sum - (dlse ? dlse[row] : 0);
}

/// Each block keeps its queries, and goes through the keys that they see.
///
/// @call dout[*heads, n, D], q[*heads, n, D], k[*heads, n, D], v[*heads, n, D], lse[*heads, n],
///       delta[*heads, n], scale -> dq[*heads, n, D]
/// @require aligned(dout, 4) and aligned(q, 4) and aligned(k, 16) and aligned(v, 16)
/// @require aligned(dq, 4)
/// @grid heads, cdiv(n, BLOCK_ROWS)
/// @block THREADS
template <class T, int D>
__global__ void __launch_bounds__(THREADS)
query_gradient(int n, const T* dout, const T* q, const T* k, const T* v, const float* lse,
               const float* delta, float scale, T* dq) {
  to_head(n * D, dout, q, k, v, dq);
  to_head(n, lse, delta);
  const int top = first_query();
  const auto queries = load<D>(q, top, n), douts = load<D>(dout, top, n);
  float own_lse[2] = {}, own_delta[2] = {};
  for (int side = 0; side < 2; side++)
    if (const int row = top + row_of(side); row < n)
      own_lse[side] = lse[row], own_delta[side] = delta[row];
  Sums<D> sums;

  each_tile<D>(k, v, 0, min(top + BLOCK_ROWS, n), [&](auto& keys, auto& values, int left) {
    const auto s = scores(queries, keys, scale, top, left);
    auto ds = dots(douts, values);
    ds.each([&](int i, int side, int) {
      ds.at[i] = expf(s.at[i] - own_lse[side]) * (ds.at[i] - own_delta[side]);
    });
    add_product(sums, ds, keys);
  });

  sums.each([&](int i, int, int) { sums.at[i] *= scale; });
  store(dq, top, n, sums);
}

/// Each block keeps its keys, and goes through the queries that see them. p and ds are transposed.
///
/// @call dout[*heads, n, D], q[*heads, n, D], k[*heads, n, D], v[*heads, n, D], lse[*heads, n],
///       delta[*heads, n], scale -> dk[*heads, n, D], dv[*heads, n, D]
/// @require aligned(dout, 16) and aligned(q, 16) and aligned(k, 4) and aligned(v, 4)
/// @require aligned(dk, 4) and aligned(dv, 4)
/// @grid heads, cdiv(n, BLOCK_ROWS)
/// @block THREADS
template <class T, int D>
__global__ void __launch_bounds__(THREADS)
key_value_gradients(int n, const T* dout, const T* q, const T* k, const T* v, const float* lse,
                    const float* delta, float scale, T* dk, T* dv) {
  to_head(n * D, dout, q, k, v, dk, dv);
  to_head(n, lse, delta);
  const int top = blockIdx.y * BLOCK_ROWS;
  const auto keys = load<D>(k, top, n), values = load<D>(v, top, n);
  Sums<D> key_sums, value_sums;

  each_tile<D>(q, dout, top, n, [&](auto& queries, auto& douts, int left) {
    auto p = dots(keys, queries), ds = dots(values, douts);
    p.each([&](int i, int side, int col) {
      const int key = top + row_of(side), query = left + col, clamped = min(query, n - 1);
      const float weight = expf(scale * p.at[i] - lse[clamped]);
      p.at[i] = key <= query && query < n ? weight : 0;
      ds.at[i] = p.at[i] * (ds.at[i] - delta[clamped]);
    });
    add_product(value_sums, p, douts);
    add_product(key_sums, ds, queries);
  });

  key_sums.each([&](int i, int, int) { key_sums.at[i] *= scale; });
  store(dk, top, n, key_sums);
  store(dv, top, n, value_sums);
}
