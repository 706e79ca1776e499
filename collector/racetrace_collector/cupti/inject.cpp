// The library that the driver loads through CUDA_INJECTION64_PATH. It passes CUPTI's callbacks on to racetrace.
#include <cupti_callbacks.h>

#include <chrono>
#include <future>
#include <thread>

#include "report.h"

// CUPTI does not support CUDA calls inside a callback, so another thread makes them while the callback waits.
// A GPU that waits for the very thread that is held here would never answer, so the wait has an end.
int32_t racetrace::invoke(const Invocation& invocation) {
  static auto& late = *new std::future<int32_t>;
  bool still_busy = late.valid() && late.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
  if (still_busy && !strcmp(invocation.name, "cuCtxSynchronize")) return BUSY;
  std::packaged_task<int32_t()> task([invocation]() -> int32_t {
    own_call = true;
    Function function = driver_function(invocation.name), select = driver_function("cuCtxSetCurrent");
    if (!function || !select) return CUDA_ERROR_NOT_FOUND;
    int32_t failure = select(invocation.context, 0, 0, 0, 0, 0, 0, 0);
    return failure ? failure : invocation.run(function);
  });
  std::future<int32_t> result = task.get_future();
  std::thread(std::move(task)).detach();
  if (result.wait_for(std::chrono::seconds(PATIENCE_SECONDS)) == std::future_status::ready) return result.get();
  late = std::move(result);
  return BUSY;
}

static void CUPTIAPI on_call(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API) return;
  auto* call = (const CUpti_CallbackData*)data;
  bool returned = call->callbackSite == CUPTI_API_EXIT;
  int result = returned && call->functionReturnValue ? *(CUresult*)call->functionReturnValue : 0;
  racetrace::report(returned ? racetrace::EXIT : racetrace::ENTER, id, call->functionName, call->functionParams, result,
                    call->context);
}

extern "C" __attribute__((visibility("default"))) int InitializeInjection() {
  static CUpti_SubscriberHandle subscriber;
  if (subscriber) return 1;
  CUptiResult result = cuptiSubscribe(&subscriber, on_call, nullptr);
  if (result == CUPTI_SUCCESS) result = cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API);
  if (result != CUPTI_SUCCESS) racetrace::report(racetrace::REFUSED, 0, "", nullptr, result, nullptr);
  return 1;
}
