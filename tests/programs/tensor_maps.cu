// Tensor copies through libcu++'s PTX wrappers: each rank and swizzle, the edge of the tensor, and reductions.
#include <cuda.h>

#include <cuda/ptx>

#include "expect.h"

namespace ptx = cuda::ptx;
constexpr int SIDE = 3, WIDTH = 40, COUNT = WIDTH * SIDE * SIDE * SIDE * SIDE;
__managed__ __align__(128) int tensor[COUNT], seen[512];

// Loads a box that hangs over the end of the first dimension, shows it as it lies in shared memory, and adds it back.
template <int RANK> __global__ void round_trip(const __grid_constant__ CUtensorMap map, int elements) {
  __shared__ __align__(1024) int tile[512];
  __shared__ uint64_t barrier;
  int corner[RANK];
  for (int d = 0; d < RANK; ++d) corner[d] = d ? 1 : WIDTH - 4;
  ptx::mbarrier_init(&barrier, 1);
  ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &barrier, 4 * elements);
  ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tile, &map, corner, &barrier);
  while (!ptx::mbarrier_try_wait_parity(&barrier, 0)) {
  }
  for (int i = 0; i < elements; ++i) seen[i] = tile[i];
  ptx::cp_reduce_async_bulk_tensor(ptx::space_global, ptx::space_shared, ptx::op_add, &map, corner, tile);
  ptx::cp_async_bulk_commit_group();
  ptx::cp_async_bulk_wait_group(ptx::n32_t<0>());
}

template <int RANK> void check(int swizzle) {
  unsigned row = swizzle ? 4u << min(swizzle, 3) : 8, elements = row << (RANK - 1);
  cuuint64_t dims[] = {WIDTH, SIDE, SIDE, SIDE, SIDE}, strides[] = {4 * WIDTH, 12 * WIDTH, 36 * WIDTH, 108 * WIDTH};
  cuuint32_t box[] = {row, 2, 2, 2, 2}, steps[] = {1, 1, 1, 1, 1};
  CUtensorMap map;
  auto encode = [&] {
    return cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, RANK, tensor, dims, strides, box, steps,
                                  CU_TENSOR_MAP_INTERLEAVE_NONE, CUtensorMapSwizzle(swizzle), {}, {});
  };
  EXPECT((++box[0], encode() == CUDA_ERROR_INVALID_VALUE) && (--box[0], encode() == CUDA_SUCCESS));
  for (int i = 0; i < COUNT; ++i) tensor[i] = i + 1;
  round_trip<RANK><<<1, 1>>>(map, elements);
  SUCCEEDS(cudaDeviceSynchronize());
  int wrong = 0;
  for (unsigned i = 0; i < elements; ++i) {
    int source = WIDTH - 4 + i % row, line = i / 32;
    int moves[] = {0, line % 2 * 4, line % 4 * 4, line % 8 * 4, line % 4 * 8, line % 4 * 8 + line % 2 * 2, line % 2 * 16};
    int slot = i ^ moves[swizzle];
    for (int d = 1; d < RANK; ++d) source += (1 + (i / row >> (d - 1) & 1)) * strides[d - 1] / 4;
    wrong += i % row < 4 ? seen[slot] != source + 1 || tensor[source] != 2 * (source + 1) : seen[slot] != 0;
  }
  EXPECT(wrong == 0 && tensor[WIDTH] == WIDTH + 1);
}

int main() {
  for (int swizzle = 0; swizzle < 7; ++swizzle) check<1>(swizzle), check<2>(swizzle), check<3>(swizzle), check<4>(swizzle), check<5>(swizzle);
  return verdict();
}
