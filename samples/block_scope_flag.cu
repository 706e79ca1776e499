// arch: sm_80
// expect: error data-race send receive
// Block 1 hands a message to block 0, which spins on a flag. The fence before the flag covers only its own block.
#include "check.h"

constexpr int THREADS = 64;

__global__ void hand_over(int* message, int* flag, int* out) {
  int t = threadIdx.x;
  if (blockIdx.x == 1) {
    message[t] = t * t;  // [send]
    __syncthreads();
    if (t == 0) {
#ifdef FIXED
      __threadfence();
#else
      __threadfence_block();
#endif
      atomicExch(flag, 1);
    }
  } else {
    if (t == 0) {
      while (atomicAdd(flag, 0) == 0) {
      }
      __threadfence();
    }
    __syncthreads();
    out[t] = message[THREADS - 1 - t];  // [receive]
  }
}

int main() {
  int *message = managed<int>(THREADS), *flag = managed<int>(1), *out = managed<int>(THREADS), wrong = 0;
  hand_over<<<2, THREADS>>>(message, flag, out);
  if (!finished()) return 2;
  for (int t = 0; t < THREADS; ++t) wrong += out[THREADS - 1 - t] != t * t;
  return verdict(wrong);
}
