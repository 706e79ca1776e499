// Correct code in which threads work together: atomics, collectives, and waits between lanes, warps and blocks.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cuda/atomic>

#include "expect.h"

namespace cg = cooperative_groups;

struct Totals {
  int add, sub, low, high, all, any, odd, swapped;
  unsigned up, down;
  unsigned long long wide;
  float single;
  double by_cas, twice;
  __half2 halves;
  unsigned short narrow;
};
__managed__ Totals totals = {0, 0, 999, -1, -1};
__managed__ int results[4096], flags[512];

__global__ void atomics() {
  int t = blockIdx.x * blockDim.x + threadIdx.x;
  __shared__ int local;
  if (threadIdx.x == 0) local = 0;
  __syncthreads();
  atomicAdd_block(&local, t);
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd_system(&totals.add, local);
  atomicSub(&totals.sub, 2), atomicMin(&totals.low, t - 5), atomicMax(&totals.high, t);
  atomicAnd(&totals.all, ~(1 << t % 8)), atomicOr(&totals.any, 1 << t % 8), atomicXor(&totals.odd, t);
  atomicExch(&totals.swapped, 7), atomicInc(&totals.up, 29), atomicDec(&totals.down, 29);
  atomicAdd(&totals.wide, 1ull << 33), atomicAdd(&totals.single, 0.5f), atomicAdd(&totals.twice, 2.);
  atomicAdd(&totals.halves, __floats2half2_rn(1, -2));
  for (unsigned short seen = 0, old; (old = atomicCAS(&totals.narrow, seen, (unsigned short)(seen + 1))) != seen;) seen = old;
  auto* bits = (unsigned long long*)&totals.by_cas;
  for (unsigned long long seen = 0, old; (old = atomicCAS(bits, seen, __double_as_longlong(__longlong_as_double(seen) + t))) != seen;)
    seen = old;
}

// Each thread waits for the one after it: the next lane, warp or block, which has not run yet.
__global__ void chain() {
  int t = blockIdx.x * blockDim.x + threadIdx.x, last = gridDim.x * blockDim.x - 1;
  if (t < last)
    while (!cuda::atomic_ref<int, cuda::thread_scope_device>(flags[t + 1]).load(cuda::memory_order_acquire)) __nanosleep(20);
  results[t] = t == last ? 1 : results[t + 1] + 1;
  cuda::atomic_ref<int, cuda::thread_scope_device>(flags[t]).store(1, cuda::memory_order_release);
}

__global__ void volatile_flag() {
  __shared__ volatile int ready;
  __shared__ int message;
  if (threadIdx.x == 0) ready = 0;
  __syncthreads();
  if (threadIdx.x == 63) {
    message = 42;
    __threadfence_block();
    ready = 1;
  }
  for (int tries = 0; !ready && tries < 1 << 30; ++tries) {
  }
  __threadfence_block();
  results[threadIdx.x] = message;
}

__global__ void groups() {
  __shared__ int exchange[64];
  auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  int t = threadIdx.x, sum = cg::reduce(tile, t, cg::plus<int>());
  exchange[t] = sum + t;
  tile.sync();
  int neighbour = exchange[t ^ 1], rank = -1;
  if (t % 3 == 0) rank = cg::coalesced_threads().thread_rank();
  results[t] = neighbour + 1000 * rank + 100000 * __syncthreads_count(t % 2) * __syncthreads_or(t == 9) * __syncthreads_and(t < 64);
}

__global__ void whole_grid() {
  auto grid = cg::this_grid();
  int t = grid.thread_rank(), n = grid.size();
  results[t] = t;
  for (int round = 0; round < 3; ++round) {
    grid.sync();
    int other = results[(t + 70) % n];
    grid.sync();
    results[t] = other;
  }
}

int main() {
  atomics<<<2, 50>>>();
  SUCCEEDS(cudaDeviceSynchronize());
  EXPECT(totals.add == 4950 && totals.sub == -200 && totals.low == -5 && totals.high == 99 && totals.swapped == 7);
  EXPECT(totals.all == ~255 && totals.any == 255 && totals.odd == 0 && totals.up == 10 && totals.down == 20);
  EXPECT(totals.wide == 100ull << 33 && totals.single == 50 && totals.twice == 200 && totals.by_cas == 4950);
  EXPECT(__low2float(totals.halves) == 100 && __high2float(totals.halves) == -200 && totals.narrow == 100);

  chain<<<5, 40>>>();
  SUCCEEDS(cudaDeviceSynchronize());
  EXPECT(results[0] == 200);

  volatile_flag<<<1, 64>>>();
  SUCCEEDS(cudaDeviceSynchronize());
  EXPECT(results[0] == 42 && results[62] == 42);

  groups<<<1, 64>>>();
  SUCCEEDS(cudaDeviceSynchronize());
  for (int t = 0; t < 64; ++t) EXPECT(results[t] == t / 8 * 64 + 28 + (t ^ 1) + 1000 * (t % 3 ? -1 : t % 32 / 3) + 3200000);

  SUCCEEDS(cudaLaunchCooperativeKernel((void*)whole_grid, 5, 64, nullptr));
  SUCCEEDS(cudaDeviceSynchronize());
  for (int t = 0; t < 320; ++t) EXPECT(results[t] == (t + 210) % 320);
  return verdict();
}
