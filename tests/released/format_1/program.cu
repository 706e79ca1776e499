// The program that the trace beside it was collected from, with --arch sm_90. It leaves rows in every table.
#include <cassert>
#include <cuda/barrier>

__constant__ int weights[64];

__global__ void blur(int* data, int keep) {
  __shared__ int row[64];
  row[threadIdx.x] = data[threadIdx.x] * weights[threadIdx.x];
  int mirrored = row[63 - threadIdx.x];
  int spare = ((volatile int*)data)[64];
  data[threadIdx.x] = __shfl_xor_sync(~0u, mirrored, 1);
  if (threadIdx.x < keep) data[65 + threadIdx.x] = spare;
}

#pragma nv_diag_suppress static_var_with_dynamic_init
__global__ void fetch(int* data) {
  __shared__ alignas(16) int tile[64];
  __shared__ cuda::barrier<cuda::thread_scope_block> ready;
  if (threadIdx.x == 0) init(&ready, 64), cuda::memcpy_async(tile, data, cuda::aligned_size_t<16>(256), ready);
  __syncthreads();
  data[128 + threadIdx.x] = tile[threadIdx.x];
  ready.arrive_and_wait();
  assert(threadIdx.x != 5);
}

int main() {
  int *data, zeros[64] = {};
  cudaStream_t stream;
  cudaMalloc(&data, 1024), cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  blur<<<1, 64>>>(data, 1);
  cudaMemcpyToSymbolAsync(weights, zeros, sizeof zeros, 0, cudaMemcpyHostToDevice, stream);
  fetch<<<1, 64>>>(data);
}
