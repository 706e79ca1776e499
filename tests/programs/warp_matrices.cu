// wmma, cuda::pipeline and cuda::barrier from the toolkit's headers, and distributed shared memory.
#include <cooperative_groups.h>
#include <mma.h>

#include <cuda/barrier>
#include <cuda/pipeline>

#include "expect.h"

namespace cg = cooperative_groups;
using namespace nvcuda;
__managed__ __align__(32) int data[1024], results[1024];

template <class T, class Stored, class Sum, int M, int N, int K> __global__ void product(Sum* out) {
  __shared__ __align__(32) Stored a[M * K], b[K * N];
  for (int i = threadIdx.x; i < M * K; i += 32) a[i] = data[i];
  for (int i = threadIdx.x; i < K * N; i += 32) b[i] = data[512 + i];
  wmma::fragment<wmma::matrix_a, M, N, K, T, wmma::row_major> left;
  wmma::fragment<wmma::matrix_b, M, N, K, T, wmma::col_major> right;
  wmma::fragment<wmma::accumulator, M, N, K, Sum> sum;
  __syncwarp();
  wmma::fill_fragment(sum, Sum(1));
  wmma::load_matrix_sync(left, a, K), wmma::load_matrix_sync(right, b, K);
  wmma::mma_sync(sum, left, right, sum);
  wmma::store_matrix_sync(out, sum, N, wmma::mem_row_major);
}

template <class T, class Stored, class Sum, int M, int N, int K> void check_product() {
  product<T, Stored, Sum, M, N, K><<<1, 32>>>((Sum*)results);
  SUCCEEDS(cudaDeviceSynchronize());
  int wrong = 0;
  for (int i = 0; i < M * N; ++i) {
    int sum = 1;
    for (int k = 0; k < K; ++k) sum += data[i / N * K + k] * data[512 + i % N * K + k];
    wrong += double(((Sum*)results)[i]) != sum;
  }
  EXPECT(wrong == 0);
}

__global__ void pipelined() {
  __shared__ __align__(16) int stages[2][128];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  auto block = cg::this_thread_block();
  auto pipe = cuda::make_pipeline(block, &state);
  int sum = 0;
  for (int used = 0, fetched = 0; used < 8; ++used) {
    for (; fetched < 8 && fetched < used + 2; ++fetched) {
      pipe.producer_acquire();
      cuda::memcpy_async(block, stages[fetched % 2], data + 128 * fetched, sizeof stages[0], pipe);
      pipe.producer_commit();
    }
    pipe.consumer_wait();
    sum += stages[used % 2][127 - threadIdx.x];
    pipe.consumer_release();
  }
  results[threadIdx.x] = sum;
}

__global__ void with_barrier() {
  __shared__ __align__(16) int staged[128];
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  if (threadIdx.x == 0) init(&barrier, blockDim.x);
  __syncthreads();
  cuda::memcpy_async(cg::this_thread_block(), staged, data, cuda::aligned_size_t<16>(sizeof staged), barrier);
  barrier.arrive_and_wait();
  int other = staged[127 - threadIdx.x];
  barrier.arrive_and_wait();
  staged[threadIdx.x] = other;
  barrier.arrive_and_wait();
  results[threadIdx.x] = staged[threadIdx.x ^ 64];
}

__global__ void around_the_cluster() {
  __shared__ int own, total;
  auto cluster = cg::this_cluster();
  if (threadIdx.x == 0) own = blockIdx.y * 10 + blockIdx.x, total = 0;
  cluster.sync();
  atomicAdd(cluster.map_shared_rank(&total, 3), *cluster.map_shared_rank(&own, (cluster.block_rank() + 1) % 4));
  cluster.sync();
  if (threadIdx.x == 0 && cluster.block_rank() == 3) results[cg::this_grid().cluster_rank()] = total;
}

int main() {
  for (int i = 0; i < 1024; ++i) data[i] = int(i * 2654435761u >> 13) % 7 - 3;
  check_product<half, half, float, 16, 16, 16>();
  check_product<half, half, half, 32, 8, 16>();
  check_product<__nv_bfloat16, __nv_bfloat16, float, 8, 32, 16>();
  check_product<signed char, signed char, int, 16, 16, 16>();
  check_product<wmma::precision::tf32, float, float, 16, 16, 8>();
  check_product<double, double, double, 8, 8, 4>();

  pipelined<<<1, 128>>>();
  SUCCEEDS(cudaDeviceSynchronize());
  int sum = 0;
  for (int i = 0; i < 8; ++i) sum += data[128 * i + 122];
  EXPECT(results[5] == sum);

  with_barrier<<<1, 128>>>();
  SUCCEEDS(cudaDeviceSynchronize());
  for (int t = 0; t < 128; ++t) EXPECT(results[t] == data[127 - (t ^ 64)]);

  cudaLaunchAttribute shape{cudaLaunchAttributeClusterDimension};
  shape.val.clusterDim = {2, 2, 1};
  cudaLaunchConfig_t launch{dim3(4, 2), 3, 0, nullptr, &shape, 1};
  SUCCEEDS(cudaLaunchKernelEx(&launch, around_the_cluster));
  SUCCEEDS(cudaDeviceSynchronize());
  EXPECT(results[0] == 3 * 22 && results[1] == 3 * 30);
  return verdict();
}
