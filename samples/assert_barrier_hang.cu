// arch: sm_80
// expect: error barrier-divergence checked total
// The barrier that follows an assertion stands under a condition that differs between threads,
// so the others go on to the next barrier. After the hang that followed Triton's pull request 5035.
#include <cassert>
#include <cstdio>
#include <initializer_list>

constexpr int THREADS = 128, USED = 64;

__global__ void gather_sum(const int* indices, const int* table, int used, int* total) {
  __shared__ int values[THREADS];
  int t = threadIdx.x, value = 0;
  if (t < used) {
    assert(indices[t] < THREADS);
#ifndef FIXED
    __syncthreads();  // [checked]
    value = table[indices[used - 1 - t]];
#endif
  }
#ifdef FIXED
  __syncthreads();
  if (t < used) value = table[indices[used - 1 - t]];
#endif
  values[t] = value;
  __syncthreads();  // [total]
  if (t == 0)
    for (int i = 0; i < used; ++i) *total += values[i];
}

int main() {
  int *indices, *table, *total, want = 0;
  for (int** buffer : {&indices, &table, &total}) cudaMallocManaged(buffer, THREADS * sizeof(int));
  for (int i = 0; i < THREADS; ++i) indices[i] = i * 7 % THREADS, table[i] = i;
  for (int i = 0; i < USED; ++i) want += indices[i];
  *total = 0;
  gather_sum<<<1, THREADS>>>(indices, table, USED, total);
  bool right = cudaDeviceSynchronize() == cudaSuccess && *total == want;
  puts(right ? "OK" : "WRONG");
  return !right;
}
