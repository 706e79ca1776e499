// arch: sm_80
// expect: warning data-race load store
// The last warp of a reduction drops its barriers and trusts volatile and lockstep, which GPUs since Volta do not promise.
#include "check.h"

__global__ void reduce(const int* in, int* out) {
  __shared__ int values[64];
  int t = threadIdx.x;
  values[t] = in[t];
  __syncthreads();
  if (t >= 32) return;
  volatile int* shared = values;
  int sum = shared[t];
  for (int distance = 32; distance > 0; distance /= 2) {
    sum += shared[t + distance];  // [load]
#ifdef FIXED
    __syncwarp();
#endif
    shared[t] = sum;  // [store]
#ifdef FIXED
    __syncwarp();
#endif
  }
  if (t == 0) *out = sum;
}

int main() {
  int *in = managed<int>(64), *out = managed<int>(1), want = 0;
  for (int i = 0; i < 64; ++i) want += in[i] = 3 * i + 1;
  reduce<<<1, 64>>>(in, out);
  return finished() ? verdict(*out != want) : 2;
}
