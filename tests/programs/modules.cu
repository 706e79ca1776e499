// The kernels that driver.cu loads.
__device__ int bias = 7;
extern "C" __global__ void add(int* data, int amount) { data[threadIdx.x] += amount + bias + threadIdx.x; }
extern "C" __global__ void shift(int* data) { data[threadIdx.x] = data[threadIdx.x + 1]; }
