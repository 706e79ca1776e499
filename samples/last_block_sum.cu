// arch: sm_80
// expect: warning data-race publish gather
// A sum in one launch. Every block publishes its part, fences and takes a ticket; the block with the last
// ticket adds the parts up. The release is there, but nothing acquires it.
#include "check.h"

constexpr int BLOCKS = 6, THREADS = 96;
__device__ unsigned tickets;

__global__ void sum(const int* in, int* parts, int* total) {
  __shared__ int part;
  __shared__ bool last;
  if (threadIdx.x == 0) part = 0;
  __syncthreads();
  atomicAdd(&part, in[blockIdx.x * THREADS + threadIdx.x]);
  __syncthreads();
  if (threadIdx.x == 0) {
    parts[blockIdx.x] = part;  // [publish]
    __threadfence();
    last = atomicAdd(&tickets, 1) == BLOCKS - 1;
#ifdef FIXED
    __threadfence();
#endif
    if (last) tickets = 0;
  }
  __syncthreads();
  if (last && threadIdx.x < BLOCKS) atomicAdd(total, parts[threadIdx.x]);  // [gather]
}

int main() {
  int *in = managed<int>(BLOCKS * THREADS), *parts = managed<int>(BLOCKS), *total = managed<int>(1), want = 0;
  for (int i = 0; i < BLOCKS * THREADS; ++i) want += in[i] = i % 23;
  for (int round = 0; round < 2; ++round) sum<<<BLOCKS, THREADS>>>(in, parts, total);
  return finished() ? verdict(*total != 2 * want) : 2;
}
