// libcu++'s synchronisation primitives, which must give the right numbers and no finding.
#include <cooperative_groups.h>

#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/latch>
#include <cuda/pipeline>
#include <cuda/semaphore>

#include "expect.h"

namespace cg = cooperative_groups;
constexpr int THREADS = 64, BLOCKS = 3, TILES = 5;

struct Shared {
  cuda::counting_semaphore<cuda::thread_scope_device, 8> lock{1}, filled{0}, empty{1};
  cuda::barrier<cuda::thread_scope_device> everyone{BLOCKS * THREADS};
  cuda::latch<cuda::thread_scope_device> ready{BLOCKS};
  cuda::atomic<int, cuda::thread_scope_device> turn{0};
  int locked = 0, slot = 0, received = 0, relayed = 0, marks[BLOCKS * THREADS] = {}, parts[BLOCKS] = {};
};

__global__ void between_blocks(Shared* s, int* out) {
  int id = blockIdx.x * THREADS + threadIdx.x;
  if (threadIdx.x % 16 == 0) s->lock.acquire(), ++s->locked, s->lock.release();
  s->marks[id] = id;
  s->everyone.arrive_and_wait();
  out[id] = s->marks[BLOCKS * THREADS - 1 - id];
  if (threadIdx.x) return;
  for (int item = 1; item <= 4; ++item) {
    if (blockIdx.x == 0) s->empty.acquire(), s->slot = item, s->filled.release();
    if (blockIdx.x == 1) s->filled.acquire(), s->received += s->slot, s->empty.release();
  }
  for (int seen; (seen = s->turn.load()) != blockIdx.x;) s->turn.wait(seen);
  s->relayed = s->relayed * 10 + blockIdx.x + 1;
  ++s->turn, s->turn.notify_all();
  s->parts[blockIdx.x] = 1;
  s->ready.arrive_and_wait();
  out[id] += s->parts[(blockIdx.x + 1) % BLOCKS] - 1;
}

#pragma nv_diag_suppress static_var_with_dynamic_init

__global__ void with_a_barrier(const int* in, int* out) {
  __shared__ alignas(16) int tile[THREADS];
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  auto block = cg::this_thread_block();
  if (threadIdx.x == 0) init(&barrier, THREADS);
  block.sync();
  int sum = 0;
  for (int t = 0; t < TILES; ++t) {
    cuda::memcpy_async(block, tile, in + t * THREADS, cuda::aligned_size_t<16>(sizeof tile), barrier);
    barrier.arrive_and_wait();
    sum += tile[THREADS - 1 - threadIdx.x];
    barrier.wait(barrier.arrive());
  }
  out[threadIdx.x] = sum;
}

__global__ void with_a_pipeline(const int* in, int* out) {
  __shared__ int tiles[2][THREADS];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  auto block = cg::this_thread_block();
  auto pipeline = cuda::make_pipeline(block, &state);
  int sum = 0;
  for (int t = 0, fetched = 0; t < TILES; ++t) {
    for (; fetched < TILES && fetched < t + 2; ++fetched) {
      pipeline.producer_acquire();
      cuda::memcpy_async(block, tiles[fetched % 2], in + fetched * THREADS, sizeof tiles[0], pipeline);
      pipeline.producer_commit();
    }
    pipeline.consumer_wait();
    sum += tiles[t % 2][THREADS - 1 - threadIdx.x];
    pipeline.consumer_release();
  }
  out[threadIdx.x] = sum;
}

int main() {
  Shared* shared;
  int *in, *out;
  cudaMallocManaged(&shared, sizeof *shared);
  for (int** buffer : {&in, &out}) cudaMallocManaged(buffer, TILES * THREADS * sizeof(int));
  between_blocks<<<BLOCKS, THREADS>>>(new (shared) Shared, out);
  SUCCEEDS(cudaDeviceSynchronize());
  EXPECT(shared->locked == BLOCKS * THREADS / 16 && shared->received == 10 && shared->relayed == 123);
  for (int i = 0; i < BLOCKS * THREADS; ++i) EXPECT(out[i] == BLOCKS * THREADS - 1 - i);
  for (int i = 0; i < TILES * THREADS; ++i) in[i] = i;
  for (auto kernel : {with_a_barrier, with_a_pipeline}) {
    cudaMemset(out, 0, THREADS * sizeof(int));
    kernel<<<1, THREADS>>>(in, out);
    SUCCEEDS(cudaDeviceSynchronize());
    for (int i = 0; i < THREADS; ++i) EXPECT(out[i] == TILES * (THREADS - 1 - i) + THREADS * TILES * (TILES - 1) / 2);
  }
  return verdict();
}
