// Does what its arguments say, in order. It prints a line before each step that never ends.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

__global__ void racy(int* out) { *out = threadIdx.x; }

__global__ void clean(int* out, int turns) {
  __shared__ int ring[64];
  int value = threadIdx.x;
  for (int turn = 0; turn < turns; ++turn) {
    ring[threadIdx.x] = value;
    __syncthreads();
    value += ring[threadIdx.x ^ 32];
    __syncthreads();
  }
  out[threadIdx.x] = value;
}

int main(int count, char** steps) {
  int* out;
  cudaMalloc(&out, 256);
  for (int step = 1; step < count; ++step) {
    bool endless = !strcmp(steps[step], "endless"), sleeps = !strcmp(steps[step], "sleep");
    if (endless || sleeps) puts(steps[step]), fflush(stdout);
    if (!strcmp(steps[step], "racy")) racy<<<1, 64>>>(out);
    if (int turns = atoi(steps[step])) clean<<<1, 64>>>(out, turns);
    while (endless) clean<<<1, 64>>>(out, 100000), cudaDeviceSynchronize();
    cudaDeviceSynchronize();
    if (sleeps) pause();
  }
}
