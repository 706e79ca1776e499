// arch: sm_80
// expect: error data-race stage rotate
// Rotary position embedding for 3-D points. Each block takes a point and loops over its heads: every thread
// stages its element, the block syncs, and every thread reads a pair to rotate. No barrier ends the loop body,
// so a fast thread can stage the next head over elements that a slow one has not read yet.
// With 18 threads that is inside one warp, where lockstep hides it on hardware.
// usage: rotary_embedding [threads, a multiple of 6]
#include <cstdlib>

#include "check.h"

constexpr int POINTS = 3, HEADS = 4;

__host__ __device__ float angle_of(const int* position, int element, int width) {
  int pairs = width / 6;
  return position[element / (2 * pairs)] / powf(100.f, float(element % pairs) / pairs);
}

__global__ void rotary(float* tokens, const int* positions, int heads) {
  extern __shared__ float staged[];
  int t = threadIdx.x, width = blockDim.x, pairs = width / 6;
  int first = t / (2 * pairs) * 2 * pairs + t % pairs;
  float angle = angle_of(positions + 3 * blockIdx.x, t, width);
  float a = t == first ? cosf(angle) : sinf(angle), b = t == first ? -sinf(angle) : cosf(angle);
  for (int head = 0; head < heads; ++head) {
    float* token = tokens + (blockIdx.x * heads + head) * width;
    staged[t] = token[t];  // [stage]
    __syncthreads();
    token[t] = a * staged[first] + b * staged[first + pairs];  // [rotate]
#ifdef FIXED
    __syncthreads();
#endif
  }
}

int main(int argc, char** argv) {
  int width = argc > 1 ? atoi(argv[1]) : 18, pairs = width / 6, count = POINTS * HEADS * width;
  if (width <= 0 || width % 6) return puts("threads must be a positive multiple of 6"), 2;
  float* tokens = managed<float>(count);
  int* positions = managed<int>(3 * POINTS);
  auto input = [](int i) { return (i * 37 % 101) / 50.f - 1; };
  for (int i = 0; i < count; ++i) tokens[i] = input(i);
  for (int i = 0; i < 3 * POINTS; ++i) positions[i] = i + 1;
  rotary<<<POINTS, width, width * sizeof(float)>>>(tokens, positions, HEADS);
  if (!finished()) return 2;
  int wrong = 0;
  for (int i = 0; i < count; ++i) {
    float angle = angle_of(positions + 3 * (i / (HEADS * width)), i % width, width);
    float partner = i % (2 * pairs) < pairs ? -input(i + pairs) : input(i - pairs);
    wrong += !(fabsf(tokens[i] - (input(i) * cosf(angle) + partner * sinf(angle))) < 1e-4f);
  }
  return verdict(wrong);
}
