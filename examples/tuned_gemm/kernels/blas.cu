/// c = a @ b, in full float32.
///
/// Each block computes a BM by BN tile of c. Each thread computes TM by TN of its elements, as
/// 4 by 4 squares spread over the tile. The block multiplies BK columns of a by BK rows of b at a
/// time, while it loads the next BK.
///
/// @call a[m, k], b[k, n] -> c[m, n]
/// @tune BM in (32, 64, 128), BN in (64, 128, 256), BK in (8, 16, 32), TM in (4, 8), TN in (4, 8)
/// @let threads = BM * BN / (TM * TN)
/// @require 64 <= threads <= 512 and 8 * BK * (BM + 4 + BN) <= 48 * 1024
/// @require k % 4 == 0 and n % 4 == 0 and aligned(a, 16) and aligned(b, 16) and aligned(c, 16)
/// @grid cdiv(n, BN), cdiv(m, BM)
/// @block threads
template <int BM, int BN, int BK, int TM, int TN>
__global__ void __launch_bounds__(BM * BN / (TM * TN))
gemm(int m, int n, int k, const float* __restrict__ a, const float* __restrict__ b,
     float* __restrict__ c) {
  constexpr int ROWS = BM / TM, COLS = BN / TN, THREADS = ROWS * COLS;
  constexpr int A_QUADS = BM * BK / 4, B_QUADS = BK * BN / 4;
  constexpr int A_LOADS = (A_QUADS + THREADS - 1) / THREADS;
  constexpr int B_LOADS = (B_QUADS + THREADS - 1) / THREADS;
  __shared__ __align__(16) float as[2][BK][BM + 4], bs[2][BK][BN];  // `as` is transposed.
  const int top = blockIdx.y * BM, left = blockIdx.x * BN;
  // A warp's threads form a 4 by 8 patch, which minimises its reads of shared memory.
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int row = (warp / (COLS / 8) * 4 + lane / 8) * 4;
  const int col = (warp % (COLS / 8) * 8 + lane % 8) * 4;
  float4 next_a[A_LOADS], next_b[B_LOADS];

  auto load = [&](int at) {
#pragma unroll
    for (int l = 0; l < A_LOADS; l++) {
      const int q = l * THREADS + threadIdx.x, i = top + q / (BK / 4), d = at + q % (BK / 4) * 4;
      next_a[l] = q < A_QUADS && i < m && d < k ? *(const float4*)(a + size_t(i) * k + d) : float4{};
    }
#pragma unroll
    for (int l = 0; l < B_LOADS; l++) {
      const int q = l * THREADS + threadIdx.x, d = at + q / (BN / 4), j = left + q % (BN / 4) * 4;
      next_b[l] = q < B_QUADS && d < k && j < n ? *(const float4*)(b + size_t(d) * n + j) : float4{};
    }
  };
  auto store = [&](int side) {
#pragma unroll
    for (int l = 0; l < A_LOADS; l++) {
      const int q = l * THREADS + threadIdx.x, i = q / (BK / 4), d = q % (BK / 4) * 4;
      if (q >= A_QUADS) break;
      as[side][d][i] = next_a[l].x, as[side][d + 1][i] = next_a[l].y;
      as[side][d + 2][i] = next_a[l].z, as[side][d + 3][i] = next_a[l].w;
    }
#pragma unroll
    for (int l = 0; l < B_LOADS; l++) {
      const int q = l * THREADS + threadIdx.x;
      if (q < B_QUADS) *(float4*)&bs[side][q / (BN / 4)][q % (BN / 4) * 4] = next_b[l];
    }
  };

  __align__(16) float sum[TM][TN] = {}, x[TM], y[TN];
  load(0);
  for (int at = 0, side = 0; at < k; at += BK, side ^= 1) {
    store(side);
    __syncthreads();
    load(at + BK);
#pragma unroll
    for (int d = 0; d < BK; d++) {
#pragma unroll
      for (int i = 0; i < TM; i += 4) *(float4*)&x[i] = *(float4*)&as[side][d][row + i * ROWS];
#pragma unroll
      for (int j = 0; j < TN; j += 4) *(float4*)&y[j] = *(float4*)&bs[side][d][col + j * COLS];
#pragma unroll
      for (int i = 0; i < TM * TN; i++) sum[i / TN][i % TN] += x[i / TN] * y[i % TN];
    }
  }
#pragma unroll
  for (int i = 0; i < TM; i++) {
#pragma unroll
    for (int j = 0; j < TN; j += 4) {
      const int r = top + row + i / 4 * 4 * ROWS + i % 4, s = left + col + j * COLS;
      if (r < m && s < n) *(float4*)(c + size_t(r) * n + s) = *(float4*)&sum[i][j];
    }
  }
}
