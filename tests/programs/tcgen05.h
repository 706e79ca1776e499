// The vocabulary of tests/tcgen05_cases.py. A role is a warpgroup, or only its first warp. Tiles are 128 x 128.
#include <cuda.h>
#include <cuda_fp16.h>

#include <cstring>

#include "pipeline.h"

constexpr int N = 128, TILE_BYTES = N * N * 2, ROLES = 3;
struct Data {
  __half a[N * N], b[N * N], c[N * N];
  float out[ROLES][2][N * N];
};
enum Barrier { m, n, t, m0, m1, m2, BARRIERS };
enum Shared { a = 0, b = TILE_BYTES, c = 2 * TILE_BYTES, s = 3 * TILE_BYTES, SHARED_BYTES = 5 * TILE_BYTES };
enum Tensor { D, E, A, X };

struct Role {
  Data* data;
  const CUtensorMap* map;
  char* tiles;
  uint64_t* barriers;
  unsigned* slots;
  int index, thread;
  bool one_warp;
  unsigned tensors[4];
  unsigned parities = 0;

  __device__ bool active() const { return !one_warp || thread < 32; }
  __device__ void sync() {
    if (one_warp) __syncwarp();
    else asm volatile("bar.sync %0, 128;" ::"r"(index + 1) : "memory");
  }
  __device__ unsigned own(Tensor x) const { return tensors[x] + (thread / 32 * 32 << 16); }
  __device__ static int columns(Tensor x) { return x == A ? N / 2 : N; }
  // Unswizzled and K-major: 16 bytes of each row, and then the next 16.
  __device__ char* at(Shared x, int row, int byte) const { return tiles + x + byte / 16 * 2048 + row * 16 + byte % 16; }
  __device__ uint64_t descriptor(Shared x, int step) const { return matrix_descriptor(at(x, 0, 32 * step), 2048, 128) | 1ull << 46; }

  __device__ __noinline__ void st(Tensor x, float value) {
    for (int column = 0; column < columns(x); column += 8)
      asm volatile("tcgen05.st.sync.aligned.32x32b.x8.b32 [%0], {%1, %1, %1, %1, %1, %1, %1, %1};" ::"r"(own(x) + column),
                   "r"(__float_as_uint(value)) : "memory");
  }
  __device__ __noinline__ void ld(Tensor x, bool to_shared = false) {
    for (int column = 0; column < N; column += 8) {
      float v[8];
      TCGEN05_LOAD_8(v, own(x) + column);
      for (int i = 0; i < 8; ++i)
        if (to_shared) *(float*)at(s, thread, 4 * (column + i)) = v[i];
        else data->out[index][x == E][thread * N + column + i] = v[i];
    }
    if (to_shared) sync();
  }
  __device__ void wait_ld() { asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory"); sync(); }
  __device__ void wait_st() { asm volatile("tcgen05.wait::st.sync.aligned;" ::: "memory"); sync(); }
  __device__ __noinline__ void mma(Tensor d, Shared left, Shared right, bool add) {
    for (int k = 0; k < 8 && thread == 0; ++k) tcgen05_mma(tensors[d], descriptor(left, k), descriptor(right, k), N, add || k);
  }
  __device__ __noinline__ void mma(Tensor d, Tensor left, Shared right, bool add) {
    for (int k = 0; k < 8 && thread == 0; ++k)
      asm volatile("{ .reg .pred p; setp.ne.u32 p, %4, 0; tcgen05.mma.cta_group::1.kind::f16 [%0], [%1], %2, %3, p; }" ::"r"(tensors[d]),
                   "r"(tensors[left] + 8 * k), "l"(descriptor(right, k)), "r"(half_product(N)), "r"(int(add || k)) : "memory");
  }
  __device__ __noinline__ void cp(Tensor x, Shared from) {
    for (int k = 0; k < columns(x) / 8 && thread == 0; ++k)
      asm volatile("tcgen05.cp.cta_group::1.128x256b [%0], %1;" ::"r"(tensors[x] + 8 * k), "l"(descriptor(from, k)) : "memory");
  }
  __device__ void commit(Barrier x) { if (thread == 0) tcgen05_commit(barriers + x); }
  __device__ void arrive(Barrier x) { before_thread_sync(); if (thread == 0) ::arrive(barriers + x); }
  __device__ void wait_unfenced(Barrier x) { ::wait(barriers + x, parities >> x & 1); parities ^= 1 << x; }
  __device__ void wait(Barrier x) { wait_unfenced(x); after_thread_sync(); }
  __device__ void proxy() { proxy_fence(); sync(); }
  __device__ __noinline__ void fill(Shared x) {
    sync();
    for (int row = thread; row < N; row += one_warp ? 32 : N)
      for (int k = 0; k < N; ++k)
        if (x == s) *(float*)at(x, row, 4 * k) = 1;
        else *(__half*)at(x, row, 2 * k) = (x == a ? data->a : x == b ? data->b : data->c)[row * N + k];
    sync();
  }
  __device__ void overwrite_input() { data->a[thread * N] = data->a[thread * N + 1]; }
  __device__ void tma_load(Shared x, Barrier on) {
    if (thread == 0) arrive_expecting(barriers + on, TILE_BYTES), load_tile(tiles + x, map, 0, 0, barriers + on);
  }
  __device__ void tma_store() {
    if (thread == 0)
      asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, 0}], [%1];"
                   "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::"l"(map), "r"(shared_address(tiles + s)) : "memory");
  }
  __device__ void alloc() { if (thread < 32) tcgen05_alloc(slots + X, N); sync(); tensors[X] = slots[X]; }
  __device__ void dealloc() { if (thread < 32) tcgen05_dealloc(tensors[X], N); }
};

template <class Body>
__device__ void play(Data* data, const CUtensorMap* map, bool one_warp, int t_count, int tensors, Body body) {
  extern __shared__ __align__(1024) char tiles[];
  __shared__ uint64_t barriers[BARRIERS];
  __shared__ unsigned slots[4];
  for (int i = 0; i < BARRIERS && threadIdx.x == 0; ++i) init(barriers + i, i == t ? t_count : 1);
  for (int i = 0; i < tensors && threadIdx.x < 32; ++i) tcgen05_alloc(slots + i, N);
  __syncthreads();
  Role role{data, map, tiles, barriers, slots, int(threadIdx.x / N), int(threadIdx.x % N), one_warp};
  for (int i = 0; i < tensors; ++i) role.tensors[i] = slots[i];
  __syncthreads();
  if (role.active()) body(role);
  __syncthreads();
  for (int i = 0; i < tensors && threadIdx.x < 32; ++i) tcgen05_dealloc(role.tensors[i], N);
}

using Kernel = void(Data*, CUtensorMap);
enum Numbers { UNCHECKED, FORTY_TWO, TWO, AB, ONE_PLUS_AB, AB_AND_AC };

int run_case(Kernel* kernel, int roles, bool one_warp, Numbers numbers) {
  Data* data = managed<Data>(1);
  auto value = [](unsigned i) { return int(i * 2654435761u >> 13) % 7 - 3; };
  for (int i = 0; i < N * N; ++i) data->a[i] = value(i), data->b[i] = value(i + 77777), data->c[i] = value(i + 999999);
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, SHARED_BYTES);
  kernel<<<1, N * roles, SHARED_BYTES>>>(data, tensor_map(managed<__half>(N * N), 256, 64, 256));
  if (!finished()) return 2;
  int wrong = 0;
  for (int i = 0; i < (one_warp ? 32 : N) * N && numbers; ++i) {
    float ab = 0, ac = 0, (*out)[N * N] = data->out[roles - 1];
    for (int k = 0; k < N; ++k) ab += value(i / N * N + k) * value(i % N * N + k + 77777), ac += value(i / N * N + k) * value(i % N * N + k + 999999);
    float want[] = {0, 42, 2, ab, 1 + ab, ab + ac};
    wrong += out[0][i] + out[1][i] != want[numbers];
  }
  return verdict(wrong);
}
