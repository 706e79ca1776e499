// What every sample's main needs: managed buffers and a verdict.
#include <cmath>
#include <cstdio>
#include <cuda_runtime.h>

template <class T> T* managed(int count) {
  T* data;
  cudaMallocManaged(&data, count * sizeof(T));
  for (int i = 0; i < count; ++i) data[i] = T();
  return data;
}

inline bool finished() {
  cudaError_t error = cudaGetLastError();
  if (error == cudaSuccess) error = cudaDeviceSynchronize();
  if (error != cudaSuccess) printf("CUDA error: %s\n", cudaGetErrorString(error));
  return error == cudaSuccess;
}

inline int verdict(int wrong) {
  if (wrong) printf("WRONG: %d values\n", wrong);
  else puts("OK");
  return wrong != 0;
}
