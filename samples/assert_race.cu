// arch: sm_80
// expect: error assert-race check gather
// expect: error assert-failed check
// One thread asserts that an index is valid, and because the layouts differ, another thread loads through it.
// With no barrier between, the load can fault first and the assertion's message is lost.
// -DBARRIER adds the barrier, which leaves only the failed assertion. -DFIXED also mends the index.
// After Triton's pull request 5035.
#include <cassert>
#include <cstdio>

constexpr int THREADS = 128;

__global__ void gather(const int* indices, const float* table, float* out) {
  int t = threadIdx.x, mirrored = THREADS - 1 - t;
  assert(indices[t] < THREADS);  // [check]
#if defined(BARRIER) || defined(FIXED)
  __syncthreads();
#endif
  out[mirrored] = table[indices[mirrored]];  // [gather]
}

int main(int argc, char** argv) {
  int* indices;
  float *table, *out;
  cudaMallocManaged(&indices, THREADS * sizeof(int));
  cudaMallocManaged(&table, THREADS * sizeof(float));
  cudaMallocManaged(&out, THREADS * sizeof(float));
  for (int i = 0; i < THREADS; ++i) indices[i] = i * 7 % THREADS, table[i] = i;
#ifndef FIXED
  indices[argc > 1 ? atoi(argv[1]) : 5] = 1 << 28;
#endif
  gather<<<1, THREADS>>>(indices, table, out);
  if (cudaError_t error = cudaDeviceSynchronize()) return printf("%s\n", cudaGetErrorName(error)), 1;
  for (int i = 0; i < THREADS; ++i)
    if (out[i] != i * 7 % THREADS) return puts("WRONG"), 1;
  puts("OK");
}
