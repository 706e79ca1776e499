// arch: sm_80
// expect: error data-race zero store
// expect: error data-race store load
// The backward pass of a causal attention softmax. Warp 0 zeroes a table of partial sums, and with no barrier
// between, every warp writes its own sum into it. Then the loop over rows has no barrier at its end either,
// so the next row's sums can overwrite a table that is still being read.
// All lanes of a warp store the same sum, which is only pedantic.
#include "check.h"

constexpr int THREADS = 256, T = 320, ROWS_PER_BLOCK = 4, BLOCKS = 2;

__device__ float warp_sum(float value) {
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(0xffffffff, value, distance);
  return value;
}

__global__ void softmax_backward(float* dscores, const float* dweights, const float* weights, float scale) {
  __shared__ float partials[32];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  if (warp == 0) partials[lane] = 0;  // [zero]
#ifdef FIXED
  __syncthreads();
#endif
  for (int r = 0; r < ROWS_PER_BLOCK; ++r) {
    int row = blockIdx.x * ROWS_PER_BLOCK + r, last = T - 1 - row;
    const float *w = weights + row * T, *dw = dweights + row * T;
    float sum = 0;
    for (int i = threadIdx.x; i <= last; i += THREADS) sum += w[i] * dw[i];
    partials[warp] = warp_sum(sum);  // [store]
    __syncthreads();
    sum = warp_sum(partials[lane]);  // [load]
#ifdef FIXED
    __syncthreads();
#endif
    for (int i = threadIdx.x; i <= last; i += THREADS) dscores[row * T + i] = scale * w[i] * (dw[i] - sum);
  }
}

int main() {
  constexpr int ROWS = BLOCKS * ROWS_PER_BLOCK;
  float *dscores = managed<float>(ROWS * T), *dweights = managed<float>(ROWS * T), *weights = managed<float>(ROWS * T);
  for (int i = 0; i < ROWS * T; ++i) weights[i] = (1 + i * 7 % 13) / (7.f * T), dweights[i] = i * 11 % 17 - 5.f;
  softmax_backward<<<BLOCKS, THREADS>>>(dscores, dweights, weights, 0.125f);
  if (!finished()) return 2;
  int wrong = 0;
  for (int row = 0; row < ROWS; ++row) {
    double sum = 0;
    for (int i = row * T; i < row * T + T - row; ++i) sum += weights[i] * dweights[i];
    for (int i = row * T; i < row * T + T - row; ++i)
      wrong += !(fabs(dscores[i] - 0.125 * weights[i] * (dweights[i] - sum)) < 1e-7);
  }
  return verdict(wrong);
}
