# arch: sm_80
# expect: error data-race stage take
# Reverses an array through shared memory, in a kernel that NVRTC compiles and cuda-python launches.
# The barrier between the two steps is missing.
import sys

import numpy as np
from cuda.bindings import driver, nvrtc

SOURCE = """
extern "C" __global__ void reverse(int* data) {
  __shared__ int staged[64];
  staged[threadIdx.x] = data[threadIdx.x];  // [stage]
  if (FIXED) __syncthreads();
  data[threadIdx.x] = staged[63 - threadIdx.x];  // [take]
}
"""


def check(results):
    status, *values = results
    assert not status, status
    return values[0] if values else None


check(driver.cuInit(0))
check(driver.cuCtxSetCurrent(check(driver.cuDevicePrimaryCtxRetain(0))))
program = check(nvrtc.nvrtcCreateProgram(SOURCE.encode(), b"reverse.cu", 0, [], []))
options = [b"--gpu-architecture=sm_80", b"-DFIXED=%d" % ("--fixed" in sys.argv)]
check(nvrtc.nvrtcCompileProgram(program, len(options), options))
cubin = bytes(check(nvrtc.nvrtcGetCUBINSize(program)))
check(nvrtc.nvrtcGetCUBIN(program, cubin))
kernel = check(driver.cuModuleGetFunction(check(driver.cuModuleLoadData(cubin)), b"reverse"))

data = np.arange(64, dtype=np.int32)
on_device = check(driver.cuMemAlloc(data.nbytes))
check(driver.cuMemcpyHtoD(on_device, data, data.nbytes))
check(driver.cuLaunchKernel(kernel, 1, 1, 1, 64, 1, 1, 0, 0, ((on_device,), (None,)), 0))
check(driver.cuMemcpyDtoH(data, on_device, data.nbytes))
assert (data == np.arange(64)[::-1]).all()
print("OK")
