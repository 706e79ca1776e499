// arch: sm_80
// expect: error invalid-access halo
// A three-point stencil guards its left edge but not its right one.
#include "check.h"

constexpr int N = 200;

__global__ void smooth(const int* in, int* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  int left = i > 0 ? in[i - 1] : 0;
#ifdef FIXED
  int right = i + 1 < n ? in[i + 1] : 0;
#else
  int right = in[i + 1];  // [halo]
#endif
  out[i] = left + 2 * in[i] + right;
}

int main() {
  int *in = managed<int>(N), *out = managed<int>(N), wrong = 0;
  for (int i = 0; i < N; ++i) in[i] = i + 1;
  smooth<<<(N + 63) / 64, 64>>>(in, out, N);
  if (!finished()) return 2;
  for (int i = 0; i < N; ++i) wrong += out[i] != (i + 1 < N ? 4 * (i + 1) : 3 * N - 1);
  return verdict(wrong);
}
