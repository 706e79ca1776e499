// arch: sm_80
// expect: error data-race count
// Threads of many blocks increment the same bins with an ordinary read and write.
#include "check.h"

constexpr int N = 1000, BINS = 16;

__global__ void histogram(const unsigned char* in, int* bins, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
#ifdef FIXED
  atomicAdd(&bins[in[i] % BINS], 1);
#else
  bins[in[i] % BINS] += 1;  // [count]
#endif
}

int main() {
  unsigned char* in = managed<unsigned char>(N);
  int *bins = managed<int>(BINS), want[BINS] = {}, wrong = 0;
  for (int i = 0; i < N; ++i) ++want[(in[i] = i * i / 7) % BINS];
  histogram<<<(N + 127) / 128, 128>>>(in, bins, N);
  if (!finished()) return 2;
  for (int bin = 0; bin < BINS; ++bin) wrong += bins[bin] != want[bin];
  return verdict(wrong);
}
