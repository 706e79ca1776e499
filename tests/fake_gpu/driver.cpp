// A double of libcuda and libcupti. It calls back around each driver call as CUPTI does, with CUPTI's own parameter
// structures, and leaves the call itself to the stand-in driver. wrappers.h is generated from those structures.
#include <cupti.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

static CUpti_CallbackFunc subscriber;
static bool enabled;

template <class... Arguments> static CUresult forward(const char* name, Arguments... arguments) {
  static void* stand_in = dlopen(STAND_IN, RTLD_NOW);
  return ((CUresult(*)(Arguments...))dlsym(stand_in, name))(arguments...);
}

static bool has_flaw(const char* flaw) { return getenv("FAKE_GPU_FLAW") && !strcmp(getenv("FAKE_GPU_FLAW"), flaw); }

static void inject() {
  static bool done;
  const char* path = getenv("CUDA_INJECTION64_PATH");
  if (path && !done) done = true, ((int (*)())dlsym(dlopen(path, RTLD_NOW), "InitializeInjection"))();
}

template <class... Arguments>
static CUresult call(CUpti_CallbackId id, const char* name, const void* parameters, Arguments... arguments) {
  if (id == CUPTI_DRIVER_TRACE_CBID_cuInit && has_flaw("no_device")) return CUDA_ERROR_NO_DEVICE;
  if (id == CUPTI_DRIVER_TRACE_CBID_cuInit) inject();
  CUresult result = CUDA_ERROR_UNKNOWN;
  CUpti_CallbackData data = {CUPTI_API_ENTER, name, parameters, &result};
  if (enabled) forward("cuCtxGetCurrent", &data.context), subscriber(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  while (id == CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize && has_flaw("busy") && gettid() != getpid()) usleep(1000);
  result = forward(name, arguments...);
  if (id == CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel && has_flaw("miscomputes"))
    forward("cuMemsetD8_v2", *(CUdeviceptr*)((cuLaunchKernel_params*)parameters)->kernelParams[0] + 3, 0x55, size_t(2));
  data.callbackSite = CUPTI_API_EXIT;
  if (enabled) subscriber(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  return result;
}

extern "C" CUptiResult fake_subscribe(CUpti_CallbackFunc callback) {
  if (subscriber || has_flaw("profiled")) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  subscriber = callback;
  return CUPTI_SUCCESS;
}

extern "C" void fake_enable(CUpti_CallbackDomain domain) { enabled |= domain == CUPTI_CB_DOMAIN_DRIVER_API; }

#include "wrappers.h"
