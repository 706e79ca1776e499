// The instructions that the pipelined samples share.
#include <cuda.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "check.h"

#define DEVICE __device__ inline
DEVICE unsigned shared_address(const void* p) { return __cvta_generic_to_shared(p); }

DEVICE void init(uint64_t* barrier, int count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(count) : "memory");
}
DEVICE void arrive(uint64_t* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}
DEVICE void arrive_expecting(uint64_t* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes) : "memory");
}
DEVICE void wait(uint64_t* barrier, int parity) {
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }" ::"r"(
                   shared_address(barrier)), "r"(parity & 1) : "memory");
}
DEVICE void proxy_fence() { asm volatile("fence.proxy.async;" ::: "memory"); }

DEVICE void load_tile(void* to, const CUtensorMap* map, int column, int row, uint64_t* barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
                   shared_address(to)), "l"(map), "r"(column), "r"(row), "r"(shared_address(barrier)) : "memory");
}

DEVICE uint64_t matrix_descriptor(const void* start, uint64_t leading_bytes, uint64_t stride_bytes) {
  return (shared_address(start) & 0x3FFFF) >> 4 | leading_bytes >> 4 << 16 | stride_bytes >> 4 << 32;
}
// Rows of 64 halves with the 128-byte swizzle, as tensor_map() lays them out. wgmma and tcgen05 agree on these bits.
DEVICE uint64_t swizzled_rows(const __half* start) { return matrix_descriptor(start, 16, 1024) | 1ull << 62; }

DEVICE void tcgen05_alloc(unsigned* slot, int columns) {
  asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1;" ::"r"(shared_address(slot)), "r"(columns) : "memory");
}
DEVICE void tcgen05_dealloc(unsigned address, int columns) {
  asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, %1;" ::"r"(address), "r"(columns) : "memory");
}
// The instruction descriptor for 128 x n, halves in and floats out.
DEVICE unsigned half_product(int n) { return 1 << 4 | n >> 3 << 17 | 128 >> 4 << 24; }
DEVICE void tcgen05_mma(unsigned d, uint64_t a, uint64_t b, int n, int accumulate) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %4, 0; tcgen05.mma.cta_group::1.kind::f16 [%0], %1, %2, %3, p; }" ::"r"(d),
               "l"(a), "l"(b), "r"(half_product(n)), "r"(accumulate) : "memory");
}
DEVICE void tcgen05_commit(uint64_t* barrier) {
  asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];" ::"r"(shared_address(barrier)) : "memory");
}
DEVICE void before_thread_sync() { asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory"); }
DEVICE void after_thread_sync() { asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory"); }
#define TCGEN05_LOAD_8(v, address)                                                                                  \
  asm volatile("tcgen05.ld.sync.aligned.32x32b.x8.b32 {%0, %1, %2, %3, %4, %5, %6, %7}, [%8];"                      \
               : "=f"(v[0]), "=f"(v[1]), "=f"(v[2]), "=f"(v[3]), "=f"(v[4]), "=f"(v[5]), "=f"(v[6]), "=f"(v[7]) \
               : "r"(address) : "memory")

// A row-major matrix of halves, in boxes of `box_rows` x 64.
inline CUtensorMap tensor_map(__half* matrix, int rows, int columns, unsigned box_rows) {
  CUtensorMap map;
  decltype(&cuTensorMapEncodeTiled) encode;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&encode, 12000, cudaEnableDefault);
  cuuint64_t dims[] = {cuuint64_t(columns), cuuint64_t(rows)}, strides[] = {cuuint64_t(2 * columns)};
  cuuint32_t box[] = {64, box_rows}, steps[] = {1, 1};
  encode(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, matrix, dims, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
         CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return map;
}

// C = A x transpose(B), on small integers so that the result is exact.
struct Gemm {
  int m, n, k;
  __half *a = managed<__half>(m * k), *b = managed<__half>(n * k);
  float* c = managed<float>(m * n);

  static int value(unsigned i) { return int(i * 2654435761u >> 13) % 7 - 3; }
  Gemm(int m, int n, int k) : m(m), n(n), k(k) {
    for (int i = 0; i < m * k; ++i) a[i] = value(i);
    for (int i = 0; i < n * k; ++i) b[i] = value(i + m * k);
  }
  int check() const {
    if (!finished()) return 2;
    int wrong = 0;
    for (int i = 0; i < m * n; ++i) {
      int sum = 0;
      for (int x = 0; x < k; ++x) sum += value(i / n * k + x) * value(m * k + i % n * k + x);
      wrong += c[i] != sum;
    }
    return verdict(wrong);
  }
};
