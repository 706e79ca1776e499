// The two functions of libcupti that a subscriber needs. driver.cpp delivers the callbacks.
#include <cupti_callbacks.h>

extern "C" CUptiResult fake_subscribe(CUpti_CallbackFunc);
extern "C" void fake_enable(CUpti_CallbackDomain);

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void*) {
  *handle = (CUpti_SubscriberHandle)handle;
  return fake_subscribe(callback);
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle, CUpti_CallbackDomain domain) {
  if (enable) fake_enable(domain);
  return CUPTI_SUCCESS;
}
