// arch: sm_80
// expect: error data-race fill drain
// A producer warp and a consumer warp share a buffer through named barriers. The consumer hands the buffer back
// before it has read it, so the next fill can overtake the read.
#include "check.h"

constexpr int TILES = 5, FULL = 1, EMPTY = 2;

template <int BARRIER> __device__ void arrive() { asm volatile("bar.arrive %0, 64;" ::"n"(BARRIER) : "memory"); }
template <int BARRIER> __device__ void wait() { asm volatile("bar.sync %0, 64;" ::"n"(BARRIER) : "memory"); }

__global__ void pipeline(const int* in, int* out) {
  __shared__ int buffer[32];
  int lane = threadIdx.x % 32, sum = 0;
  for (int tile = 0; tile < TILES; ++tile) {
    if (threadIdx.x < 32) {
      buffer[lane] = in[tile * 32 + lane];  // [fill]
      arrive<FULL>();
      wait<EMPTY>();
    } else {
      wait<FULL>();
#ifndef FIXED
      arrive<EMPTY>();
#endif
      sum += buffer[31 - lane];  // [drain]
#ifdef FIXED
      arrive<EMPTY>();
#endif
    }
  }
  if (threadIdx.x >= 32) out[lane] = sum;
}

int main() {
  int *in = managed<int>(TILES * 32), *out = managed<int>(32), want[32] = {}, wrong = 0;
  for (int i = 0; i < TILES * 32; ++i) want[31 - i % 32] += in[i] = i * i;
  pipeline<<<1, 64>>>(in, out);
  if (!finished()) return 2;
  for (int lane = 0; lane < 32; ++lane) wrong += out[lane] != want[lane];
  return verdict(wrong);
}
