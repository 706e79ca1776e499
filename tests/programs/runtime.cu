// The runtime API as ordinary programs use it.
#include <cstring>
#include <thread>

#include "expect.h"

struct Node { Node* next; int value; };
struct Arguments { char tag; double scale; int* out; };

__device__ int table[4] = {1, 2, 3};
__device__ int* into_table = &table[2];
__device__ int (*operation)(int);
__constant__ float weights[2];
__managed__ int counter = 5;

__device__ int triple(int x) { return 3 * x; }
__global__ void choose() { operation = triple; }
__global__ void symbols(Arguments a) { table[3] = *a.out = operation(*into_table) + weights[1] * a.scale + a.tag + counter++; }
__global__ void walk(Node* node, int* sum) { for (; node; node = node->next) *sum += node->value; }
__global__ void increment(int* data) { data[threadIdx.x] += 1; }
__global__ void vectors(const float4* in, double2* out) { *out = {in->x + in->y, in->z * in->w}; }

__global__ void big_shared(int* out) {
  extern __shared__ int big[];
  __shared__ char small[3];
  small[0] = 1, big[20000] = 8;
  int* anywhere = *out ? out : &big[20000];
  *out = *anywhere + small[0] + __isShared(anywhere);
}

__global__ void heap(int* out) {
  int* own = new int[threadIdx.x + 1];
  own[threadIdx.x] = threadIdx.x;
  atomicAdd(out, own[threadIdx.x]);
  delete[] own;
}

int fetch(const int* device) {
  int value = -1;
  SUCCEEDS(cudaMemcpy(&value, device, 4, cudaMemcpyDeviceToHost));
  return value;
}

void memory_kinds(int* out) {
  Node *managed, *pinned, *device, *registered = new Node{nullptr, 1000};
  SUCCEEDS(cudaMallocManaged(&managed, sizeof(Node)));
  SUCCEEDS(cudaMallocHost(&pinned, sizeof(Node)));
  SUCCEEDS(cudaMalloc(&device, sizeof(Node)));
  SUCCEEDS(cudaHostRegister(registered, sizeof(Node), 0));
  Node last = {registered, 100};
  *managed = {pinned, 1}, *pinned = {device, 10};
  SUCCEEDS(cudaMemcpy(device, &last, sizeof last, cudaMemcpyDefault));
  SUCCEEDS(cudaMemset(out, 0, 4));
  walk<<<1, 1>>>(managed, out);
  increment<<<1, 1>>>(&registered->value);
  increment<<<1, 1>>>(&pinned->value);
  EXPECT(fetch(out) == 1111 && registered->value == 1001 && pinned->value == 11);
  cudaPointerAttributes attributes;
  SUCCEEDS(cudaPointerGetAttributes(&attributes, &managed->value));
  EXPECT(attributes.type == cudaMemoryTypeManaged);
  SUCCEEDS(cudaHostUnregister(registered));
  SUCCEEDS(cudaFreeHost(pinned));
  SUCCEEDS(cudaFree(device));
  EXPECT(cudaFree(device) == cudaErrorInvalidValue && cudaPeekAtLastError() == cudaErrorInvalidValue);
  EXPECT(!strcmp(cudaGetErrorName(cudaGetLastError()), "cudaErrorInvalidValue") && cudaGetLastError() == cudaSuccess);
}

void pitched_copies() {
  int host[2][3][4], back[2][3][4] = {};
  for (int i = 0; i < 24; ++i) host[i / 12][i / 4 % 3][i % 4] = i;
  cudaMemcpy3DParms copy = {};
  copy.extent = {16, 3, 2}, copy.kind = cudaMemcpyHostToDevice, copy.srcPtr = {host, 16, 16, 3};
  SUCCEEDS(cudaMalloc3D(&copy.dstPtr, copy.extent));
  SUCCEEDS(cudaMemcpy3D(&copy));
  SUCCEEDS(cudaMemset2D(copy.dstPtr.ptr, copy.dstPtr.pitch, 0, 4, 6));
  SUCCEEDS(cudaMemcpy2D(back, 16, copy.dstPtr.ptr, copy.dstPtr.pitch, 16, 6, cudaMemcpyDeviceToHost));
  EXPECT(back[1][2][3] == 23 && back[1][2][0] == 0 && back[0][1][1] == 5);
}

void streams(int* out) {
  cudaStream_t first, second;
  cudaEvent_t done;
  SUCCEEDS(cudaStreamCreate(&first));
  SUCCEEDS(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
  SUCCEEDS(cudaEventCreate(&done));
  SUCCEEDS(cudaMemset(out, 0, 4));
  increment<<<1, 1, 0, first>>>(out);
  SUCCEEDS(cudaEventRecord(done, first));
  SUCCEEDS(cudaStreamWaitEvent(second, done));
  increment<<<1, 1, 0, second>>>(out);
  bool called = false;
  SUCCEEDS(cudaLaunchHostFunc(second, [](void* flag) { *(bool*)flag = true; }, &called));
  SUCCEEDS(cudaStreamSynchronize(second));
  std::thread([=] { increment<<<1, 1>>>(out); }).join();
  EXPECT(fetch(out) == 3 && called);
}

int main() {
  cudaDeviceProp device;
  SUCCEEDS(cudaGetDeviceProperties(&device, 0));
  EXPECT(device.major == 8 && device.warpSize == 32 && device.maxGridSize[1] == 65535 && device.multiProcessorCount == 108);
  EXPECT(device.maxThreadsPerMultiProcessor == 2048 && device.sharedMemPerBlockOptin == 163 << 10 && device.cooperativeLaunch == 1);
  EXPECT(device.reservedSharedMemPerBlock == 1024 && device.memoryPoolsSupported == 1 && device.surfaceAlignment == 512);
  EXPECT(cudaSetDevice(1) == cudaErrorInvalidDevice && cudaGetLastError());
  char bus_id[16];
  int found = -1;
  SUCCEEDS(cudaDeviceGetPCIBusId(bus_id, sizeof bus_id, 0));
  EXPECT(cudaDeviceGetByPCIBusId(&found, bus_id) == cudaSuccess && found == 0);
  EXPECT(cudaDeviceGetByPCIBusId(&found, "3b:00.0") == cudaErrorInvalidDevice);
  EXPECT(cudaDeviceGetByPCIBusId(&found, "gpu") == cudaErrorInvalidValue && cudaGetLastError());

  int *out, copied[4];
  float given[2] = {0, 10};
  SUCCEEDS(cudaMalloc(&out, 64));
  SUCCEEDS(cudaMemcpyToSymbol(weights, given, sizeof given));
  counter += 1;
  choose<<<1, 1>>>();
  symbols<<<1, 1>>>({2, 10., out});
  SUCCEEDS(cudaMemcpyFromSymbol(copied, table, sizeof copied));
  EXPECT(fetch(out) == 117 && copied[3] == 117 && copied[0] == 1 && counter == 7);

  float4 in = {1, 2, 3, 4};
  double2 result;
  SUCCEEDS(cudaMemcpy(out, &in, 16, cudaMemcpyHostToDevice));
  vectors<<<1, 1>>>((float4*)out, (double2*)out + 1);
  SUCCEEDS(cudaMemcpy(&result, out + 4, 16, cudaMemcpyDeviceToHost));
  EXPECT(result.x == 3 && result.y == 12);

  SUCCEEDS(cudaMemset(out, 0, 4));
  SUCCEEDS(cudaFuncSetAttribute(big_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, 90000));
  big_shared<<<1, 1, 90000>>>(out);
  heap<<<1, 40>>>(out);
  EXPECT(fetch(out) == 10 + 780);

  memory_kinds(out);
  pitched_copies();
  streams(out);
  return verdict();
}
