// One kernel for each row of the grading table. argv[1] names the kernel; its inputs are all zeros.
#include <cstring>

#define KERNEL(name) __global__ void name(int* out, const int* in)
__device__ int warp_sum(int v) {
  for (int d = 16; d; d /= 2) v += __shfl_xor_sync(~0u, v, d);
  return v;
}

KERNEL(constant) { out[0] = 1; }  // [constant]
KERNEL(replicated) { out[threadIdx.x / 2] = in[threadIdx.x / 2] + 3; }  // [replicated]
KERNEL(reduced) { out[threadIdx.x / 32] = warp_sum(in[threadIdx.x]); }  // [reduced]
KERNEL(accident) { out[0] = in[threadIdx.x]; }  // [accident]
KERNEL(accident_by_warp) { out[0] = in[threadIdx.x / 32]; }  // [accident]
KERNEL(accident_of_sums) { out[0] = warp_sum(in[threadIdx.x]); }  // [accident]
KERNEL(different) { out[0] = threadIdx.x == 63; }  // [different]

KERNEL(same_each_turn) {
  for (int turn = 0; turn < 5; ++turn) {
    out[threadIdx.x / 32] = turn + in[turn];  // [turn]
    __syncwarp();
  }
}

KERNEL(volatile_data) {
  volatile int* shared = out;
  shared[threadIdx.x] = threadIdx.x;  // [write]
  out[100 + threadIdx.x] = shared[63 - threadIdx.x];  // [read]
}

// The flag is set before anyone looks, so the loop never turns.
__device__ int peek(volatile int* flag) { return *flag; }
KERNEL(volatile_polled) {
  if (threadIdx.x == 0) *(volatile int*)out = 1;
  if (threadIdx.x == 63)
    for (bool done = false; !done;)
      if (peek(out) && in[0] == 0) done = true;
}

KERNEL(exits_early) {
  if (threadIdx.x >= 40) return;
  out[threadIdx.x] = 1;
  __syncthreads();  // [barrier]
  out[100 + threadIdx.x] = out[39 - threadIdx.x];
}

int main(int, char** argv) {
  int *out, *in;
  cudaMalloc(&out, 1024), cudaMalloc(&in, 1024);
  cudaMemset(out, 0, 1024), cudaMemset(in, 0, 1024);
#define RUN(name) if (!strcmp(argv[1], #name)) name<<<1, 64>>>(out, in);
  RUN(constant) RUN(replicated) RUN(reduced) RUN(accident) RUN(accident_by_warp) RUN(accident_of_sums) RUN(different)
  RUN(same_each_turn) RUN(volatile_data) RUN(volatile_polled) RUN(exits_early)
  return cudaDeviceSynchronize();
}
