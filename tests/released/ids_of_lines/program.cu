// The reports and suppressions beside this program were written when an id named only a finding's own lines.
// They are of a run with the argument 2. Most kernels have that many bugs, which pass through the same functions.
#include <cstdlib>
#include <initializer_list>

constexpr int N = 64;
#define T threadIdx.x

__device__ __forceinline__ void put(int* to, int i, int value) { to[i] = value; }
__device__ __forceinline__ int get(const int* from, int i) { return from[i]; }
__device__ __noinline__ void put_by_call(int* to, int i, int value) { to[i] = value; }
__device__ __noinline__ int get_by_call(const int* from, int i) { return from[i]; }

__global__ void inlined(int* out, int bugs) {
  __shared__ int keys[N], values[N];
  put(keys, T, T);  // [first]
  int key = get(keys, T ^ 32);  // [first]
  put(values, T, key);  // [second]
  if (bugs < 2) __syncthreads();
  out[T] = get(values, T ^ 32);  // [second]
}

__global__ void called(int* out, int bugs) {
  __shared__ int keys[N], values[N];
  put_by_call(keys, T, T);  // [first]
  int key = get_by_call(keys, T ^ 32);  // [first]
  put_by_call(values, T, key);  // [second]
  if (bugs < 2) __syncthreads();
  out[T] = get_by_call(values, T ^ 32);  // [second]
}

__global__ void lambdas(int* out, int bugs) {
  __shared__ int rows[2][N];
  auto store = [&](int row, int value) { rows[row][T] = value; };
  auto load = [&](int row) { return rows[row][T ^ 32]; };
  store(0, T);  // [first]
  int key = load(0);  // [first]
  store(1, key);  // [second]
  if (bugs < 2) __syncthreads();
  out[T] = load(1);  // [second]
}

// An overload is no recursion, though it has the same name.
__device__ void bump(int* counter) { *counter += T; }
__device__ void bump(int* one, int* other, int bugs) {
  bump(one);  // [first]
  if (bugs == 2 || T == 0) bump(other);  // [second]
}
__global__ void overloads(int* out, int bugs) { bump(out, out + 1, bugs); }

__device__ __forceinline__ void put_shared(int* to, int value) {
  asm volatile(  // [wrapped]
      "st.shared.u32 [%0], %1;"
      :
      : "r"((unsigned)__cvta_generic_to_shared(to)),
        "r"(value * 3)
      : "memory");
}

__global__ void assembly(int* out) {
  __shared__ int cells[2];
  put_shared(cells, T);  // [first]
  asm volatile("st.shared.u32 [%0], %1;"  // [second]
               :: "r"((unsigned)__cvta_generic_to_shared(cells + 1)),
                  "r"(T * 5) : "memory");
}

template <int Turns>
__device__ void put_each(int* to) {
  put(to, Turns * N + T, T);
  if constexpr (Turns > 0) put_each<Turns - 1>(to);
}

// One bug, however it is unrolled and instantiated.
template <int Scale>
__global__ void unrolled(int* out) {
  __shared__ int rows[3 * N];
  put_each<2>(rows);  // [first]
  int sum = 0;
#pragma unroll
  for (int turn = 0; turn < 3; ++turn) sum += get(rows, turn * N + (T ^ 32));  // [first]
  out[T] = sum * Scale;
}

__global__ void direct(int* out) { *out = T; }  // [first]

__global__ void fill(int* keys, int* values, int bugs) {
  put(keys, T, T + 1);  // [first]
  if (bugs == 2) put(values, T, T + 1);  // [second]
}

__global__ void sum(const int* in, int* out) { out[T] = in[T] + in[N + T]; }

__attribute__((noinline)) void upload(int* to, const int* from, cudaStream_t stream) {
  cudaMemcpyAsync(to, from, N * sizeof(int), cudaMemcpyDeviceToDevice, stream);
  asm("");
}

__global__ void produce(int* out) { out[T] = T + 2; }

__attribute__((noinline)) void start(int* out, cudaStream_t stream) {
  produce<<<1, N, 0, stream>>>(out);
  asm("");
}

__global__ void strays(int* out, int bugs) {
  if (T == 0) put(out, 1 << 12, 1);  // [first]
  __nanosleep(1);
  if (T == 32 && bugs == 2) put(out, 1 << 13, 2);  // [second]
}

int main(int, char** arguments) {
  int bugs = atoi(arguments[1]), *in, *out, *spare;
  for (int** buffer : {&in, &out, &spare}) cudaMalloc(buffer, 2 * N * sizeof(int));
  inlined<<<1, N>>>(out, bugs);
  called<<<1, N>>>(out, bugs);
  lambdas<<<1, N>>>(out, bugs);
  overloads<<<1, N>>>(out, bugs);
  assembly<<<1, N>>>(out);
  unrolled<2><<<1, N>>>(out);
  unrolled<3><<<1, N>>>(out);
  direct<<<1, N>>>(out);

  cudaStream_t one, other;
  cudaStreamCreate(&one), cudaStreamCreate(&other);
  fill<<<1, N, 0, one>>>(in, in + N, bugs);
  sum<<<1, N, 0, other>>>(in, out);
  cudaDeviceSynchronize();

  upload(in, spare, one);  // [first]
  if (bugs == 2) upload(in + N, spare, one);  // [second]
  sum<<<1, N, 0, other>>>(in, out);
  cudaDeviceSynchronize();

  start(in, one);  // [first]
  if (bugs == 2) start(in + N, one);  // [second]
  sum<<<1, N, 0, other>>>(in, out);
  cudaDeviceSynchronize();

  strays<<<1, N>>>(out, bugs);
}
