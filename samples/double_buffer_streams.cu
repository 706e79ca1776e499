// arch: sm_80
// expect: error data-race scale upload
// A copy stream uploads chunks into two buffers in turn, and a compute stream waits for each upload.
// Nothing makes an upload wait until the kernel of two turns ago is done with its buffer.
#include <cstdio>

constexpr int CHUNKS = 4, SIZE = 256;

__global__ void scale(const float* chunk, float* out) {
  out[threadIdx.x] = 2 * chunk[threadIdx.x];  // [scale]
}

int main() {
  float *input, *buffers, *out;
  cudaMallocHost(&input, CHUNKS * SIZE * sizeof(float));
  cudaMallocHost(&out, CHUNKS * SIZE * sizeof(float));
  cudaMalloc(&buffers, 2 * SIZE * sizeof(float));
  for (int i = 0; i < CHUNKS * SIZE; ++i) input[i] = i;
  cudaStream_t copy, compute;
  cudaEvent_t uploaded, consumed[2];
  cudaStreamCreate(&copy), cudaStreamCreate(&compute);
  cudaEventCreate(&uploaded), cudaEventCreate(&consumed[0]), cudaEventCreate(&consumed[1]);
  for (int c = 0; c < CHUNKS; ++c) {
    float* buffer = buffers + c % 2 * SIZE;
#ifdef FIXED
    cudaStreamWaitEvent(copy, consumed[c % 2]);
#endif
    cudaMemcpyAsync(buffer, input + c * SIZE, SIZE * sizeof(float), cudaMemcpyHostToDevice, copy);  // [upload]
    cudaEventRecord(uploaded, copy);
    cudaStreamWaitEvent(compute, uploaded);
    scale<<<1, SIZE, 0, compute>>>(buffer, out + c * SIZE);
    cudaEventRecord(consumed[c % 2], compute);
  }
  bool right = cudaDeviceSynchronize() == cudaSuccess;
  for (int i = 0; i < CHUNKS * SIZE; ++i) right &= out[i] == 2 * i;
  puts(right ? "OK" : "WRONG");
  return !right;
}
