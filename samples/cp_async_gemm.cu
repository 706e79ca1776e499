// arch: sm_80
// expect: error data-race copy load
// A double-buffered GEMM with cp.async, ldmatrix and mma.sync. Its wait spares two groups where it should spare one,
// so the tile that is about to be read may still be on its way.
#include "pipeline.h"

constexpr int M = 64, N = 64, K = 128, TILE = 32, STEP = 16;

__global__ void gemm(const __half* a, const __half* b, float* c) {
  __shared__ __align__(16) __half tiles[2][2 * TILE][STEP];  // A's rows, and then B's.
  int t = threadIdx.x, lane = t % 32, row = t / 64 * 16, column = t / 32 % 2 * 16;
  const __half* source = (t < 64 ? a + (blockIdx.y * TILE + t / 2) * K : b + (blockIdx.x * TILE + t / 2 - TILE) * K) + t % 2 * 8;
  float sums[2][4] = {};
  for (int step = -1; step < K / STEP; ++step) {
    if (step + 1 < K / STEP) {
      unsigned target = shared_address(&tiles[(step + 1) % 2][t / 2][t % 2 * 8]);
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(source + (step + 1) * STEP) : "memory");  // [copy]
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
    if (step < 0) continue;
#ifdef FIXED
    asm volatile("cp.async.wait_group 1;" ::: "memory");
#else
    asm volatile("cp.async.wait_group 2;" ::: "memory");
#endif
    __syncthreads();
    unsigned r[2][4];
    for (int side = 0; side < 2; ++side) {
      unsigned *v = r[side], at = shared_address(&tiles[step % 2][(side ? TILE + column : row) + lane % 16][lane / 16 * 8]);
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3]) : "r"(at));  // [load]
    }
    for (int half = 0; half < 2; ++half)
      asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                   : "+f"(sums[half][0]), "+f"(sums[half][1]), "+f"(sums[half][2]), "+f"(sums[half][3])
                   : "r"(r[0][0]), "r"(r[0][1]), "r"(r[0][2]), "r"(r[0][3]), "r"(r[1][half]), "r"(r[1][half + 2]));
#ifndef FIXED
    asm volatile("cp.async.wait_group 1;" ::: "memory");  // The right wait, too late.
#endif
    __syncthreads();
  }
  for (int i = 0; i < 8; ++i)
    c[(blockIdx.y * TILE + row + lane / 4 + i / 2 % 2 * 8) * N + blockIdx.x * TILE + column + i / 4 * 8 + lane % 4 * 2 + i % 2] = sums[i / 4][i % 4];
}

int main() {
  Gemm problem(M, N, K);
  gemm<<<dim3(N / TILE, M / TILE), 128>>>(problem.a, problem.b, problem.c);
  return problem.check();
}
