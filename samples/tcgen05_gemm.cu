// arch: sm_100a
// expect: error barrier-phase announce await
// A persistent GEMM that takes its tiles through cluster launch control. It has two accumulator stages but one
// "outputs ready" mbarrier, so the MMA thread can arrive twice before a slow epilogue waits once. The parity then
// aliases and the kernel hangs. -DHELD_BACK keeps the one barrier, and is right because the MMA thread waits first.
#include "pipeline.h"

constexpr int M = 256, N = 96, K = 192, ROWS = 128, COLUMNS = 32, STEP = 64, STAGES = 2;
constexpr int MULTIPLIER = 128, LOADER = 160;
#ifdef FIXED
constexpr int READY = 2;
#else
constexpr int READY = 1;
#endif

struct Scheduler {
  uint4 responses[2];
  uint64_t answered[2], read[2];

  __device__ void ask(int turn) {
    wait(read + turn % 2, turn / 2 + 1);
    arrive_expecting(answered + turn % 2, sizeof(uint4));
    asm volatile("clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [%0], [%1];" ::"r"(
                     shared_address(responses + turn % 2)), "r"(shared_address(answered + turn % 2)) : "memory");
  }
  // The block that was cancelled in favour of this one, or -1.
  __device__ int next(int turn) {
    wait(answered + turn % 2, turn / 2);
    int tile = -1;
    asm volatile("{ .reg .b128 r; .reg .pred p; ld.shared.b128 r, [%1];"
                 "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p, r;"
                 "@p clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %0, r; }"
                 : "+r"(tile) : "r"(shared_address(responses + turn % 2)) : "memory");
    proxy_fence();
    arrive(read + turn % 2);
    return tile;
  }
};

__global__ void gemm(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, float* c) {
  __shared__ __align__(1024) __half ring[STAGES][ROWS + COLUMNS][STEP];
  __shared__ uint64_t full[STAGES], empty[STAGES], ready[2], drained[2];
  __shared__ Scheduler scheduler;
  __shared__ unsigned accumulators;
  int t = threadIdx.x;
  for (int s = 0; s < 2 && t == 0; ++s) {
    init(full + s, 1), init(empty + s, 1), init(ready + s, 1), init(drained + s, ROWS);
    init(scheduler.answered + s, 1), init(scheduler.read + s, ROWS + 2);
  }
  if (t < 32) tcgen05_alloc(&accumulators, 2 * COLUMNS);
  __syncthreads();
  bool has_role = t <= MULTIPLIER || t == LOADER;
  for (int turn = 0, slice = 0, tile = blockIdx.x; has_role && tile >= 0; tile = scheduler.next(turn++)) {
    int row = tile / (N / COLUMNS) * ROWS, column = tile % (N / COLUMNS) * COLUMNS;
    unsigned d = accumulators + turn % 2 * COLUMNS;
    if (t == LOADER) {
      scheduler.ask(turn);
      for (int k = 0; k < K; k += STEP, ++slice) {
        int s = slice % STAGES;
        wait(empty + s, slice / STAGES + 1);
        arrive_expecting(full + s, sizeof ring[s]);
        load_tile(ring[s], &a, k, row, full + s), load_tile(ring[s][ROWS], &b, k, column, full + s);
      }
    } else if (t == MULTIPLIER) {
      wait(drained + turn % 2, turn / 2 + 1);
      for (int k = 0; k < K; k += STEP, ++slice) {
        int s = slice % STAGES;
        wait(full + s, slice / STAGES);
        after_thread_sync();
        for (int i = 0; i < STEP; i += 16)
          tcgen05_mma(d, swizzled_rows(&ring[s][0][i]) | 1ull << 46, swizzled_rows(&ring[s][ROWS][i]) | 1ull << 46, COLUMNS, k + i);
        tcgen05_commit(empty + s);
      }
#ifdef HELD_BACK
      if (turn) wait(drained + (turn - 1) % 2, (turn - 1) / 2);
#endif
      tcgen05_commit(ready + turn % READY);  // [announce]
    } else {
      wait(ready + turn % READY, turn / READY);  // [await]
      after_thread_sync();
      for (int i = 0; i < COLUMNS; i += 8) {
        float v[8];
        TCGEN05_LOAD_8(v, d + (t / 32 * 32 << 16) + i);
        asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory");
        for (int j = 0; j < 8; ++j) c[(row + t) * N + column + i + j] = v[j];
      }
      before_thread_sync();
      arrive(drained + turn % 2);
    }
  }
  __syncthreads();
  if (t < 32) tcgen05_dealloc(accumulators, 2 * COLUMNS);
}

int main() {
  Gemm problem(M, N, K);
  gemm<<<M / ROWS * (N / COLUMNS), 192>>>(tensor_map(problem.a, M, K, ROWS), tensor_map(problem.b, N, K, COLUMNS), problem.c);
  return problem.check();
}
