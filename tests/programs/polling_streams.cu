// Pairs of launches in two streams, each pair on zeros of its own.
#include <initializer_list>

#define KERNEL(name) __global__ void name(int* out, int side)
#define WORD (*(volatile int*)out)

KERNEL(flag) {
  if (side) while (!WORD);
  else WORD = 1;
}
KERNEL(peek) {
  if (side) out[1] = WORD;  // [read]
  else WORD = 1;  // [write]
}
KERNEL(test_then_set) {
  while (WORD);  // [read]
  WORD = 1, WORD = 0;  // [write]
}
KERNEL(in_turn) {
  while (WORD != side);
  __threadfence();
  WORD = side + 1;
}

// The first stream fills a buffer before its side of the pair, and the second uses it after its own.
KERNEL(fill) { out[8] = 1; }  // [fill]
KERNEL(await) {
  if (side) while (atomicCAS(out, 1, 2) != 1);
  else atomicExch(out, 1);
}
KERNEL(after_await) { out[9] = out[8]; }
KERNEL(share_jobs) {
  while (atomicAdd(out, 1) < 4) atomicAdd(out + 1, 1);
}
KERNEL(after_jobs) { out[9] = out[8]; }  // [use]

void run(void (*kernel)(int*, int), void (*use)(int*, int) = nullptr) {
  int* memory;
  cudaStream_t streams[2];
  cudaMalloc(&memory, 64);
  cudaMemset(memory, 0, 64);
  for (cudaStream_t& stream : streams) cudaStreamCreate(&stream);
  fill<<<1, 1, 0, streams[0]>>>(memory, 0);
  for (int side : {0, 1}) kernel<<<1, 1, 0, streams[side]>>>(memory, side);
  if (use) use<<<1, 1, 0, streams[1]>>>(memory, 1);
  cudaDeviceSynchronize();
}

int main() {
  run(flag), run(peek), run(test_then_set), run(in_turn), run(await, after_await), run(share_jobs, after_jobs);
}
