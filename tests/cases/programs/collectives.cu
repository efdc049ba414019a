// Threads that work together: CUB, cooperative groups, barriers, clusters and copies.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_fp16.h>
#include <mma.h>

#include <cub/block/block_discontinuity.cuh>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>

namespace cg = cooperative_groups;

#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

struct Less {
  __device__ bool operator()(int a, int b) const { return a < b; }
};

/// @call x[rows, 512] -> radix[rows, 512], merged[rows, 512], scanned[rows, 512], counts[rows, 16]
/// @grid rows
/// @block 128
__global__ void cub_blocks(const int* x, int* radix, int* merged, int* scanned, int* counts) {
  using Load = cub::BlockLoad<int, 128, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
  using Store = cub::BlockStore<int, 128, 4, cub::BLOCK_STORE_TRANSPOSE>;
  using Radix = cub::BlockRadixSort<int, 128, 4>;
  using Merge = cub::BlockMergeSort<int, 128, 4>;
  using Scan = cub::BlockScan<int, 128>;
  using Histogram = cub::BlockHistogram<int, 128, 4, 16>;
  __shared__ union {
    Load::TempStorage load;
    Store::TempStorage store;
    Radix::TempStorage radix;
    Merge::TempStorage merge;
    Scan::TempStorage scan;
    Histogram::TempStorage histogram;
  } room;
  __shared__ int bins[16];
  int start = blockIdx.x * 512, a[4], b[4], c[4], d[4];
  Load(room.load).Load(x + start, a);
  for (int i = 0; i < 4; i++) b[i] = c[i] = a[i], d[i] = a[i] & 15;
  __syncthreads();
  Radix(room.radix).Sort(a);
  __syncthreads();
  Merge(room.merge).Sort(b, Less());
  __syncthreads();
  Scan(room.scan).InclusiveSum(c, c);
  __syncthreads();
  Histogram(room.histogram).Histogram(d, bins);
  __syncthreads();
  Store(room.store).Store(radix + start, a);
  __syncthreads();
  Store(room.store).Store(merged + start, b);
  __syncthreads();
  Store(room.store).Store(scanned + start, c);
  if (threadIdx.x < 16) counts[blockIdx.x * 16 + threadIdx.x] = bins[threadIdx.x];
}

/// @call x[rows, 96] -> total[rows], raked[rows], eights[rows, 12], sevens[rows, 3], prefix[rows, 96]
/// @grid rows
/// @block 96
__global__ void cub_sums(const int* x, int* total, int* raked, int* eights, int* sevens, int* prefix) {
  using Whole = cub::BlockReduce<int, 96>;
  using Raking = cub::BlockReduce<int, 96, cub::BLOCK_REDUCE_RAKING>;
  __shared__ Whole::TempStorage whole;
  __shared__ Raking::TempStorage raking;
  __shared__ cub::WarpReduce<int, 8>::TempStorage eight[12];
  __shared__ cub::WarpReduce<int, 7>::TempStorage seven[3];  // It goes through shared memory.
  __shared__ cub::WarpScan<int>::TempStorage scan[3];
  int t = threadIdx.x, own = x[THREAD];
  int a = Whole(whole).Sum(own), b = Raking(raking).Sum(own, 70);
  if (!t) total[blockIdx.x] = a, raked[blockIdx.x] = b;
  a = cub::WarpReduce<int, 8>(eight[t / 8]).Sum(own);
  if (t % 8 == 0) eights[THREAD / 8] = a;
  if (t % 32 < 7) a = cub::WarpReduce<int, 7>(seven[t / 32]).Sum(own);
  if (t % 32 == 0) sevens[THREAD / 32] = a;
  cub::WarpScan<int>(scan[t / 32]).ExclusiveSum(own, prefix[THREAD]);
}

/// @call x[rows, 128] -> sixteens[rows, 128], odd_before[rows, 128], halves[rows, 128]
/// @grid rows
/// @block 128
__global__ void groups(const int* x, int* sixteens, int* odd_before, int* halves) {
  __shared__ cg::block_tile_memory<128> room;
  auto block = cg::this_thread_block(room);
  int own = x[THREAD];
  sixteens[THREAD] = cg::reduce(cg::tiled_partition<16>(block), own, cg::plus<int>());
  auto alike = cg::binary_partition(cg::tiled_partition<32>(block), own & 1);
  odd_before[THREAD] = cg::exclusive_scan(alike, own);
  halves[THREAD] = cg::reduce(cg::tiled_partition<64>(block), own, cg::greater<int>());
}

/// Sum each element with its right neighbour, five times over, around the whole grid.
/// @call x[n] -> y[n]
/// @scratch other[n]
/// @grid min(MAX_BLOCKS, 7)
/// @block 64
__global__ void grid_turns(int n, const int* x, int* y, int* other) {
  auto grid = cg::this_grid();
  const int* from = x;
  for (int turn = 0; turn < 5; turn++) {
    int* to = turn % 2 ? other : y;
    for (int i = THREAD; i < n; i += grid.size()) to[i] = from[i] + from[(i + 1) % n];
    from = to;
    grid.sync();
  }
}

/// One warp fills a tile, and another empties it, through two named barriers.
/// @call x[n, 32] -> y[n, 32]
/// @grid 1
/// @block 64
__global__ void handed_over(int n, const int* x, int* y) {
  __shared__ int tile[32];
  int lane = threadIdx.x % 32;
  for (int row = 0; row < n; row++) {
    if (threadIdx.x < 32) {
      tile[lane] = x[row * 32 + lane];
      asm volatile("bar.arrive 1, 64; bar.sync 2, 64;" ::: "memory");
    } else {
      asm volatile("bar.sync 1, 64;" ::: "memory");
      y[row * 32 + lane] = tile[31 - lane];
      asm volatile("bar.arrive 2, 64;" ::: "memory");
    }
  }
}

/// Each block waits for the sum of those before it.
/// @call x[n] -> y[n]
/// @scratch is_done[n] = 0
/// @scratch ticket[] = 0
/// @grid n
/// @block 32
__global__ void chained(const int* x, int* y, int* is_done, int* ticket) {
  using Flag = cuda::atomic_ref<int, cuda::thread_scope_device>;
  if (threadIdx.x) return;
  int own = atomicAdd(ticket, 1);
  while (own && !Flag(is_done[own - 1]).load(cuda::memory_order_acquire)) __nanosleep(20);
  y[own] = x[own] + (own ? y[own - 1] : 0);
  Flag(is_done[own]).store(1, cuda::memory_order_release);
}

/// @call a[48, 32], b[32, 16] -> c[48, 16]
/// @grid 1
/// @block 96
__global__ void tensor_cores(const half* a, const half* b, float* c) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, 16, 16, 16, half, row_major> left;
  fragment<matrix_b, 16, 16, 16, half, row_major> right;
  fragment<accumulator, 16, 16, 16, float> sum;
  fill_fragment(sum, 1);
  int row = threadIdx.x / 32 * 16;
  for (int k = 0; k < 32; k += 16) {
    load_matrix_sync(left, a + row * 32 + k, 32);
    load_matrix_sync(right, b + k * 16, 16);
    mma_sync(sum, left, right, sum);
  }
  for (int i = 0; i < sum.num_elements; i++) sum.x[i] *= 2;
  store_matrix_sync(c + row * 16, sum, 16, mem_row_major);
}

/// Reverse each row, which arrives by each kind of asynchronous copy in turn.
/// @call x[rows, 128] -> y[3, rows, 128]
/// @grid 1
/// @block 128
__global__ void copies(int rows, const int* x, int* y) {
  using Barrier = cuda::barrier<cuda::thread_scope_block>;
  alignas(16) __shared__ int tile[2][128];
  alignas(8) __shared__ char room[sizeof(Barrier)];
  Barrier& barrier = *reinterpret_cast<Barrier*>(room);
  auto block = cg::this_thread_block();
  int t = threadIdx.x;
  if (!t) init(&barrier, 128);
  block.sync();
  for (int row = 0; row < rows; row++) {
    cuda::memcpy_async(&tile[0][t], x + row * 128 + t, sizeof(int), barrier);
    barrier.arrive_and_wait();
    y[row * 128 + t] = tile[0][127 - t];
    barrier.wait(barrier.arrive());
    cg::memcpy_async(block, tile[0], x + row * 128, sizeof tile[0]);
    cg::wait(block);
    y[(rows + row) * 128 + t] = tile[0][127 - t];
    block.sync();
  }
  auto pipeline = cuda::make_pipeline();
  for (int row = -1; row < rows; row++) {
    pipeline.producer_acquire();
    if (row + 1 < rows)
      cuda::memcpy_async(&tile[(row + 1) % 2][t], x + (row + 1) * 128 + t, sizeof(int), pipeline);
    pipeline.producer_commit();
    if (row < 0) continue;
    cuda::pipeline_consumer_wait_prior<1>(pipeline);
    block.sync();
    y[(2 * rows + row) * 128 + t] = tile[row % 2][127 - t];
    block.sync();
  }
}

/// Reverse each row, which arrives in bulk, through a barrier that each row uses again.
/// @call x[rows, cols], waits -> y[rows, cols]
/// @grid 2
/// @block 128
__global__ void bulk_copies(int rows, int cols, bool waits, const int* x, int* y) {
  using Barrier = cuda::barrier<cuda::thread_scope_block>;
  alignas(16) __shared__ int tile[2048];
  alignas(8) __shared__ char room[sizeof(Barrier)];
  Barrier& barrier = *reinterpret_cast<Barrier*>(room);
  if (!threadIdx.x) init(&barrier, 128);
  __syncthreads();
  for (int row = blockIdx.x; row < rows; row += 2) {
    cuda::aligned_size_t<16> size(cols * sizeof(int));
    if (!threadIdx.x) cuda::memcpy_async(tile, x + row * cols, size, barrier);
    if (waits) barrier.arrive_and_wait();
    else __syncthreads();
    for (int i = threadIdx.x; i < cols; i += 128) y[row * cols + i] = tile[cols - 1 - i];
    __syncthreads();
  }
}

/// Each block takes the row of the next in its cluster, and block 0 gathers their sum.
/// @call x[rows, 64] -> y[rows, 64], sums[rows / 4]
/// @grid rows
/// @cluster 4
/// @block 64
__global__ void clusters(const int* x, int* y, int* sums) {
  __shared__ int tile[64], sum;
  auto cluster = cg::this_cluster();
  tile[threadIdx.x] = x[THREAD];
  if (!threadIdx.x) sum = 0;
  cluster.sync();
  y[THREAD] = cluster.map_shared_rank(tile, (cluster.block_rank() + 1) % 4)[threadIdx.x];
  atomicAdd(cluster.map_shared_rank(&sum, 0), tile[threadIdx.x]);
  cluster.sync();
  if (!cluster.thread_rank()) sums[blockIdx.x / 4] = sum;
}
