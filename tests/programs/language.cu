// Runs ordinary C++ on the host and on the device, and compares. Each check is one kind of thing that nvcc emits.
#include <cmath>
#include <cstdio>
#include <cstring>
#include <new>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#define BOTH __host__ __device__
constexpr int N = 2 * 3 * 2 * 5 * 3 * 3;

struct Big { char tag; double weight; short parts[7]; };
BOTH __noinline__ Big grow(Big big, int by) {
  for (int i = 0; i < 7; ++i) big.parts[(i + by) % 7] += by + i;
  big.weight *= 1.5;
  return big;
}
BOTH double structs(int i) {
  Big big = grow(grow({char(i), double(i), {1, 2, 3}}, i), i % 5);
  return big.tag + big.weight + big.parts[i % 7];
}

BOTH __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
BOTH bool is_odd(int n);
BOTH __noinline__ bool is_even(int n) { return n == 0 || is_odd(n - 1); }
BOTH __noinline__ bool is_odd(int n) { return n != 0 && is_even(n - 1); }
BOTH __noinline__ int ackermann(int m, int n) { return !m ? n + 1 : ackermann(m - 1, n ? ackermann(m, n - 1) : 1); }
BOTH double recursion(int i) { return fibonacci(i % 11) + 100 * is_even(i % 17) + 1000 * ackermann(i % 3, i % 4); }

struct Shape { BOTH virtual int area() const = 0; };
struct Square : Shape { int side; BOTH Square(int s) : side(s) {} BOTH int area() const override { return side * side; } };
struct Strip : Shape { int length; BOTH Strip(int l) : length(l) {} BOTH int area() const override { return 2 * length; } };
BOTH __noinline__ int measure(const Shape& shape) { return shape.area(); }
BOTH __noinline__ int twice(int x) { return 2 * x; }
BOTH double indirect(int i) {
  Square square(i);
  Strip strip(i);
  int (*table[])(int) = {twice, fibonacci};
  return measure(i % 3 ? (const Shape&)square : strip) + table[i / 2 % 2](i % 9);
}

BOTH double control(int i) {
  int steps = 0;
  for (long long x = i + 1; x != 1; ++steps) {
    switch (x % 8) {
      case 0: x /= 8; continue;
      case 1: x = 3 * x + 1; break;
      case 2: x /= 2; ++steps; break;
      case 3: x += 5; break;
      case 4: x /= 4; break;
      case 5: if (steps > 20) return -steps; x -= 4; break;
      case 6: x /= 2; break;
      default: x = (x + 1) / 2;
    }
  }
  return steps;
}

BOTH double local_arrays(int i) {
  unsigned char bytes[37];
  for (int k = 0; k < 37; ++k) bytes[k] = k * i;
  for (int k = 0; k < i % 9; ++k) bytes[(k * 7 + i) % 37] ^= bytes[k];
  int word;
  memcpy(&word, bytes + i % 30, 4);
  return word + (signed char)bytes[i % 37];
}

BOTH double wide_integers(int i) {
  unsigned __int128 x = (unsigned __int128)(0x9E3779B97F4A7C15ull * (i + 1)) * 0xD1B54A32D192ED03ull;
  return double(unsigned((x >> (i % 100)) % 1000003)) + (long long)(x >> 3) / (-7 - i) % 977 + short(i * 911) / 13;
}

BOTH double mathematics(int i) {
  float f = i * 0.375f + 0.125f;
  double d = i * 1.75 + 0.25;
  return sinf(f) + expf(-f / 50) + logf(f) + powf(f, 0.3f) + tanhf(f - 9) + erff(f / 99) + fmodf(f, 0.7f) + atan2f(f, 3) +
         cos(d * 1e6) + log1p(d) + cbrt(d) + sqrt(d) / d + floor(d) + rint(f) + lgamma(d) / 100;
}

BOTH double small_floats(int i) {
  float f = (i - 200) * 0.173f;
  __half h = __hadd(__hmul(__float2half(f), __float2half(0.3f)), __int2half_rd(i * 7));
  __half2 pair = __hmax2(__floats2half2_rn(f, -f), __half2half2(h));
  __nv_bfloat16 b = __hsub(__float2bfloat16_rz(f), __float2bfloat16(1.7f));
  return __half2float(h) + __low2float(pair) + 3 * __high2float(pair) + __bfloat162float(b) + __hlt(h, __float2half(900)) +
         float(__nv_fp8_e4m3(f)) + float(__nv_fp8_e5m2(f / 4096));
}

template <double (*F)(int)> __global__ void evaluate(double* out) {
  int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  int i = ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  out[i] = F(i);
}

int wrong;
template <double (*F)(int)> void check(const char* name, double tolerance = 0) {
  double *device, got[N];
  cudaMalloc(&device, sizeof got);
  evaluate<F><<<dim3(2, 3, 2), dim3(5, 3, 3)>>>(device);
  if (cudaMemcpy(got, device, sizeof got, cudaMemcpyDeviceToHost)) ++wrong;
  for (int i = 0; i < N; ++i)
    if (!(fabs(got[i] - F(i)) <= tolerance) && ++wrong < 10) printf("%s(%d) is %.17g, not %.17g\n", name, i, got[i], F(i));
}

int main() {
  check<structs>("structs");
  check<recursion>("recursion");
  check<indirect>("indirect");
  check<control>("control");
  check<local_arrays>("local_arrays");
  check<wide_integers>("wide_integers");
  check<mathematics>("mathematics", 1e-4);
  check<small_floats>("small_floats");
  puts(wrong ? "WRONG" : "OK");
  return wrong != 0;
}
