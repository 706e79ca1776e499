// What a PyTorch extension needs of ATen/cuda and c10/cuda, for CPU tensors that stand for CUDA ones.
// torch_extensions.py puts this in the place of those headers, and after ATen/ATen.h.
#pragma once
#include <c10/core/Allocator.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/Stream.h>
#include <c10/core/impl/alloc_cpu.h>
#include <cuda_runtime_api.h>

#include <cstring>

extern "C" {
int racetraceTensor(const void* key, const void* address, size_t size, size_t holds_pointers, const char* name);
int racetraceForgetTensor(const void* key);
int racetraceCurrentStream(cudaStream_t* stream);
__attribute__((weak, visibility("default"))) int racetraceExtension = 1;  // How the hooks know such a library.
}

#define C10_CUDA_CHECK(call)                                                              \
  do {                                                                                    \
    cudaError_t racetrace_status = (call);                                                \
    TORCH_CHECK(!racetrace_status, "CUDA error: ", cudaGetErrorString(racetrace_status)); \
  } while (0)
#define C10_CUDA_CHECK_WARN C10_CUDA_CHECK
#define AT_CUDA_CHECK C10_CUDA_CHECK
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())

namespace racetrace {

// C++ code makes tensors that Python never sees, so from now on racetrace hears of every one.
struct Allocator final : c10::Allocator {
  static void release(void* data) {
    if (data) racetraceForgetTensor(data);
    c10::free_cpu(data);
  }
  c10::DataPtr allocate(size_t size) override {
    void* data = c10::alloc_cpu(size);
    if (data) racetraceTensor(data, data, size, 0, nullptr);
    return {data, data, release, c10::Device(c10::DeviceType::CPU)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t size) const override { default_copy_data(to, from, size); }
};
inline const bool allocating = (c10::SetCPUAllocator(new Allocator, 1), true);

// Outside a launch, a tensor is host memory.
inline cudaError_t fill(void* data, int value, size_t size, cudaStream_t stream = nullptr) {
  cudaPointerAttributes attributes;
  if (cudaPointerGetAttributes(&attributes, data) || attributes.type) return cudaMemsetAsync(data, value, size, stream);
  std::memset(data, value, size);
  return cudaSuccess;
}

struct CUDAStream {
  cudaStream_t handle = nullptr;
  operator cudaStream_t() const { return handle; }
  cudaStream_t stream() const { return handle; }
  c10::DeviceIndex device_index() const { return 0; }
  c10::StreamId id() const { return reinterpret_cast<c10::StreamId>(handle); }
  void synchronize() const { C10_CUDA_CHECK(cudaStreamSynchronize(handle)); }
};

struct CUDAGuard {
  template <class... Device> CUDAGuard(const Device&...) {}
  ~CUDAGuard() {}
  template <class Device> void set_device(const Device&) {}
  void set_index(c10::DeviceIndex) {}
};
using OptionalCUDAGuard = CUDAGuard;

inline CUDAStream getDefaultCUDAStream(c10::DeviceIndex = -1) { return {}; }
inline CUDAStream getCurrentCUDAStream(c10::DeviceIndex = -1) {
  CUDAStream current;
  racetraceCurrentStream(&current.handle);
  return current;
}
inline c10::DeviceIndex current_device() { return 0; }
inline c10::DeviceIndex device_count() { return 1; }
inline int warp_size() { return 32; }
inline void device_synchronize() { C10_CUDA_CHECK(cudaDeviceSynchronize()); }
inline cudaDeviceProp* getDeviceProperties(c10::DeviceIndex) {
  static cudaDeviceProp properties;
  if (!properties.major) C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, 0));
  return &properties;
}
inline cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(0); }

}  // namespace racetrace

namespace c10::cuda { using namespace ::racetrace; }
namespace at::cuda { using namespace ::racetrace; }

#define is_cuda is_cpu
#define kCUDA kCPU
#define cudaMemset ::racetrace::fill
#define cudaMemsetAsync ::racetrace::fill
#define cudaMemcpyHostToDevice cudaMemcpyDefault
#define cudaMemcpyDeviceToHost cudaMemcpyDefault
#define cudaMemcpyDeviceToDevice cudaMemcpyDefault
