#include <cstdio>
namespace stage {
template <int N> __global__ void step(int* data, bool racy) {
  if (racy) data[1] = threadIdx.x;
  atomicAdd(data, N);
}
}
__global__ void other(int* data) { data[2 + blockIdx.x / 3] = blockIdx.x; }
int main() {
  int* data;
  cudaMallocManaged(&data, 64);
  other<<<4, 1>>>(data);
  for (int i = 0; i < 4; ++i) stage::step<3><<<1, 2>>>(data, i == 2);
  cudaDeviceSynchronize();
  printf("%d\n", *data);
}
