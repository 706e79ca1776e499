// Findings whose lines lie inside wrappers, or whose memory has several names. The argument chooses the kernel.
#include <cassert>
#include <cstring>

#define T threadIdx.x

__global__ void carved(int* scores, int* totals) {
  scores[3] = T;  // [scores]
  totals[70] = T;  // [beyond]
  scores[-2] = T;  // [before]
  totals[1] = T;  // [totals]
}

__global__ void past_the_end(int* scores, int* totals) {
  totals[0] = 0;
  scores[64] = 1;
}

__device__ __noinline__ void require(bool holds) { assert(holds); }

__global__ void asserts(int*, int*) {
  if (T == 0) require(false);  // [first]
  __nanosleep(1);
  if (T == 32) require(false);  // [second]
}

__device__ __forceinline__ void meet(int barrier) { asm volatile("bar.sync %0, 64;" ::"r"(barrier)); }

__global__ void stuck(int* out, int*) {
  if (T < 32) meet(1);  // [first]
  __nanosleep(1);
  if (T >= 32) meet(2);  // [second]
}

// Every call has instances of its own, so that a function's name tells which call the compiler meant.
template <int Line> __device__ __forceinline__ int load(const int* from) { return *from; }
template <int Line> __device__ __forceinline__ void store(int* to, int value) { *to = value; }
template <int Line> __device__ __forceinline__ int get(const int* from, int i) {
  return load<Line>(from + i);
}
template <int Line> __device__ __forceinline__ void put(int* to, int i, int value) {
  store<Line>(to + i, value);
}

__global__ void unrolled(int* x, int* y) {
  __shared__ int a[1024], b[1024];
  int sum = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) put<__LINE__>(a, T + 64 * i, x[i]);
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 4; ++i) put<__LINE__>(b, T + 64 * i, y[i]);
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    sum += get<__LINE__>(a, T + 2 * i);
    sum *= get<__LINE__>(a, T + 2 * i + 1);
    sum ^= get<__LINE__>(b, T + i);
  }
  x[64 + T] = sum;
}

int main(int, char** arguments) {
  int* arena;
  cudaMalloc(&arena, 128 * sizeof(int));
#define CHOICE(kernel) \
  if (!strcmp(arguments[1], #kernel)) kernel<<<1, 64>>>(arena + 64, arena)
  CHOICE(carved);
  CHOICE(past_the_end);
  CHOICE(asserts);
  CHOICE(stuck);
  if (!strcmp(arguments[1], "unrolled")) unrolled<<<1, 64>>>(arena, arena);
}
