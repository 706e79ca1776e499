// arch: sm_90a
// expect: error data-race multiply load
// A warp-specialised GEMM: one thread fills a ring of stages by TMA, and a warpgroup multiplies them with wgmma.
// The consumers hand a stage back as soon as they have issued their wgmma, which may still be reading it.
#include "pipeline.h"

constexpr int M = 128, N = 32, K = 384, ROWS = 64, COLUMNS = 16, STEP = 64, STAGES = 2;

__global__ void gemm(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, float* c) {
  __shared__ __align__(1024) __half ring[STAGES][ROWS + COLUMNS][STEP];
  __shared__ uint64_t full[STAGES], empty[STAGES];
  int t = threadIdx.x;
  for (int s = 0; s < STAGES && t == 0; ++s) init(full + s, 1), init(empty + s, 128);
  __syncthreads();
  if (t == 128) {
    for (int step = 0; step < K / STEP; ++step) {
      int s = step % STAGES;
      wait(empty + s, step / STAGES + 1);
      arrive_expecting(full + s, sizeof ring[s]);
      load_tile(ring[s], &a, step * STEP, blockIdx.y * ROWS, full + s), load_tile(ring[s][ROWS], &b, step * STEP, blockIdx.x * COLUMNS, full + s);  // [load]
    }
  } else if (t < 128) {
    float d[8] = {};
    for (int step = 0; step < K / STEP; ++step) {
      int s = step % STAGES;
      wait(full + s, step / STAGES);
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
      for (int k = 0; k < STEP; k += 16)
        asm volatile("wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7}, %8, %9, 1, 1, 1, 0, 0;"  // [multiply]
                     : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7])
                     : "l"(swizzled_rows(&ring[s][0][k])), "l"(swizzled_rows(&ring[s][ROWS][k])) : "memory");
      asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
#ifndef FIXED
      arrive(empty + s);
#endif
      asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#ifdef FIXED
      arrive(empty + s);
#endif
    }
    for (int i = 0; i < 8; ++i)
      c[(blockIdx.y * ROWS + t / 32 * 16 + t % 32 / 4 + i / 2 % 2 * 8) * N + blockIdx.x * COLUMNS + i / 4 * 8 + t % 4 * 2 + i % 2] = d[i];
  }
}

int main() {
  Gemm problem(M, N, K);
  gemm<<<dim3(N / COLUMNS, M / ROWS), 160>>>(tensor_map(problem.a, M, K, ROWS), tensor_map(problem.b, N, K, COLUMNS), problem.c);
  return problem.check();
}
