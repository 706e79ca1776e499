// A program that uses only the driver API. Its argument is a file with the kernels of modules.cu, in any form.
#include <cuda.h>

#include <cstring>
#include <fstream>
#include <iterator>
#include <string>

#include "expect.h"

#define WORKS(call) EXPECT((call) == CUDA_SUCCESS)

std::string read(const char* name) {
  std::ifstream file(name, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

int main(int argc, char** argv) {
  CUdevice device;
  CUcontext context;
  CUdeviceptr data, bias;
  const char* name;
  EXPECT(cuDeviceGet(&device, 0) == CUDA_ERROR_NOT_INITIALIZED);
  WORKS(cuInit(0));
  EXPECT(cuDeviceGet(&device, 1) == CUDA_ERROR_INVALID_DEVICE);
  WORKS(cuDeviceGet(&device, 0));
  EXPECT(cuMemAlloc(&data, 4) == CUDA_ERROR_INVALID_CONTEXT);
  EXPECT(cuGetErrorName(CUDA_ERROR_INVALID_CONTEXT, &name) == CUDA_SUCCESS && !strcmp(name, "CUDA_ERROR_INVALID_CONTEXT"));
  WORKS(cuCtxCreate(&context, nullptr, 0, device));

  decltype(&cuMemAlloc) allocate;
  WORKS(cuGetProcAddress("cuMemAlloc", (void**)&allocate, CUDA_VERSION, 0, nullptr));
  WORKS(allocate(&data, 256));
  WORKS(cuMemsetD32(data, 1000, 64));

  CUmodule module, linked;
  CUlibrary library;
  CUfunction add, racy, missing;
  CUkernel kernel;
  std::string image = read(argv[1]);
  EXPECT(cuModuleLoad(&module, "missing.ptx") == CUDA_ERROR_FILE_NOT_FOUND);
  WORKS(cuModuleLoadData(&module, image.data()));
  WORKS(cuLibraryLoadFromFile(&library, argv[1], nullptr, nullptr, 0, nullptr, nullptr, 0));
  WORKS(cuModuleGetFunction(&add, module, "add"));
  WORKS(cuLibraryGetKernel(&kernel, library, "add"));
  EXPECT(cuModuleGetFunction(&missing, module, "subtract") == CUDA_ERROR_NOT_FOUND);
  size_t size;
  EXPECT(cuModuleGetGlobal(&bias, &size, module, "bias") == CUDA_SUCCESS && size == 4);
  int amount = 1, hundred = 100, threads;
  WORKS(cuMemcpyHtoD(bias, &hundred, 4));
  EXPECT(cuFuncGetAttribute(&threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, add) == CUDA_SUCCESS && threads == 1024);

  CUstream stream;
  WORKS(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
  void* arguments[] = {&data, &amount};
  WORKS(cuLaunchKernel(add, 1, 1, 1, 64, 1, 1, 0, stream, arguments, nullptr));
  struct { CUdeviceptr data; int amount; } packed{data, 2};
  size = sizeof packed;
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
  CUlaunchConfig launch{1, 1, 1, 64, 1, 1, 0, stream};
  WORKS(cuLaunchKernelEx(&launch, (CUfunction)kernel, nullptr, extra));  // The library has a `bias` of its own.

  CUgraph graph;
  CUgraphExec executable;
  CUgraphNode node;
  CUDA_KERNEL_NODE_PARAMS parameters{add, 1, 1, 1, 64, 1, 1, 0, arguments};
  WORKS(cuGraphCreate(&graph, 0));
  WORKS(cuGraphAddKernelNode(&node, graph, nullptr, 0, &parameters));
  WORKS(cuGraphInstantiate(&executable, graph, 0));
  WORKS(cuGraphLaunch(executable, stream));

  CUlinkState link;
  void* binary;
  WORKS(cuLinkCreate(0, nullptr, nullptr, &link));
  WORKS(cuLinkAddData(link, CU_JIT_INPUT_PTX, image.data(), image.size(), "image", 0, nullptr, nullptr));
  WORKS(cuLinkComplete(link, &binary, &size));
  WORKS(cuModuleLoadData(&linked, binary));
  WORKS(cuLinkDestroy(link));
  WORKS(cuModuleGetFunction(&racy, linked, "shift"));

  int rows[2][3] = {};
  CUDA_MEMCPY2D copy{4, 1, CU_MEMORYTYPE_DEVICE, nullptr, data, nullptr, 32};
  copy.dstMemoryType = CU_MEMORYTYPE_HOST, copy.dstHost = rows, copy.dstPitch = 12, copy.WidthInBytes = 8, copy.Height = 2;
  WORKS(cuMemcpy2D(&copy));
  EXPECT(rows[1][1] == 1000 + 101 + 9 + 101 + 3 * 18 && rows[1][2] == 0);
  CUdeviceptr from[] = {data, data + 4}, to[] = {data + 204, data + 200};
  size_t sizes[] = {4, 4}, first = 0;
  CUmemcpyAttributes order{CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
  WORKS(cuStreamWriteValue64(stream, data, 5ull << 32 | 6, 0));
  WORKS(cuMemcpyBatchAsync(to, from, sizes, 2, &order, &first, 1, stream));
  WORKS(cuMemcpyDtoH(rows, data + 200, 8));
  EXPECT(rows[0][0] == 5 && rows[0][1] == 6);
  if (argc > 2) WORKS(cuLaunchKernel(racy, 1, 1, 1, 63, 1, 1, 0, stream, arguments, nullptr));
  WORKS(cuCtxSynchronize());
  WORKS(cuModuleUnload(module));
  WORKS(cuMemFree(data));
  EXPECT(cuMemFree(data) == CUDA_ERROR_INVALID_VALUE);
  WORKS(cuCtxDestroy(context));
  return verdict();
}
