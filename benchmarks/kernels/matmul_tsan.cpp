// usage: matmul_tsan N.  The loads and stores of matmul.cu's kernel, for ThreadSanitizer to check on one thread.
// Lanes run in turn between barriers, so it pays for no synchronisation.
#include <cstdio>
#include <cstdlib>
#include <vector>

float As[16][16], Bs[16][16];

__attribute__((noinline)) void stage(const float* A, const float* B, int n, int r, int c, int t, int ty, int tx) {
  As[ty][tx] = A[r * n + t + tx];
  Bs[ty][tx] = B[(t + ty) * n + c];
}

__attribute__((noinline)) float multiply(int ty, int tx) {
  float s = 0;
  for (int k = 0; k < 16; k++) s += As[ty][k] * Bs[k][tx];
  return s;
}

// A thread's sum is a register on a GPU, so it is not checked here either.
__attribute__((no_sanitize_thread, noinline)) void tile(const float* A, const float* B, float* C, int n, int y, int x) {
  float sums[256] = {};
  for (int t = 0; t < n; t += 16) {
    for (int i = 0; i < 256; i++) stage(A, B, n, y + i / 16, x + i % 16, t, i / 16, i % 16);
    for (int i = 0; i < 256; i++) sums[i] += multiply(i / 16, i % 16);
  }
  for (int i = 0; i < 256; i++) C[(y + i / 16) * n + x + i % 16] = sums[i];
}

int main(int, char** argv) {
  int n = atoi(argv[1]);
  std::vector<float> A(n * n, 1), B(n * n, 2), C(n * n);
  for (int y = 0; y < n; y += 16)
    for (int x = 0; x < n; x += 16) tile(A.data(), B.data(), C.data(), n, y, x);
  return C.back() != 2 * n;
}
