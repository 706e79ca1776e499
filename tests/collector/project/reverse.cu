__device__ int mirror(int index);

__global__ void reverse(int* data, bool barrier) {
  __shared__ int staged[32];
  staged[threadIdx.x] = data[threadIdx.x];
  if (barrier) __syncthreads();
  data[threadIdx.x] = staged[mirror(threadIdx.x)];
}

int first_after_reversing(bool barrier) {
  int* data;
  if (cudaMallocManaged(&data, 32 * sizeof(int))) return -1;
  for (int i = 0; i < 32; ++i) data[i] = i;
  reverse<<<1, 32>>>(data, barrier);
  cudaDeviceSynchronize();
  return data[0];
}
