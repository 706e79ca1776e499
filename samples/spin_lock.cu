// arch: sm_80
// expect: error data-race update
// Every thread updates an account under a spin lock. Atomics alone make the lock exclusive, but without
// fences they do not carry the account's new value to the next holder.
#include "check.h"

constexpr int BLOCKS = 3, THREADS = 40;

__global__ void deposit(int* lock, long long* account) {
  while (atomicCAS(lock, 0, 1) != 0) {
  }
#ifdef FIXED
  __threadfence();
#endif
  *account += blockIdx.x * THREADS + threadIdx.x;  // [update]
#ifdef FIXED
  __threadfence();
#endif
  atomicExch(lock, 0);
}

int main() {
  int *lock = managed<int>(1), n = BLOCKS * THREADS;
  long long* account = managed<long long>(1);
  deposit<<<BLOCKS, THREADS>>>(lock, account);
  return finished() ? verdict(*account != n * (n - 1) / 2) : 2;
}
