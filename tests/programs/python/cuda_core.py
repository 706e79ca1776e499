"""A kernel that cuda.core compiles from generated text, and runs on PyTorch's tensors. usage: cuda_core.py [--fixed]"""

import sys

import torch
from cuda.core import Device, LaunchConfig, Program, ProgramOptions, launch

STATEMENT = "atomicAdd(total, x[threadIdx.x])" if "--fixed" in sys.argv else "*total += x[threadIdx.x]"

device = Device()
device.set_current()
source = f'extern "C" __global__ void sum(const int* x, int* total) {{\n  {STATEMENT};\n}}'
kernel = Program(source, "c++", ProgramOptions(arch=f"sm_{device.arch}")).compile("cubin").get_kernel("sum")
x, total = torch.arange(64, dtype=torch.int32, device="cuda"), torch.zeros(1, dtype=torch.int32, device="cuda")
stream = device.create_stream()
launch(stream, LaunchConfig(grid=1, block=64), kernel, x.data_ptr(), total.data_ptr())
stream.sync()
assert "--fixed" not in sys.argv or total.item() == 2016
print("OK")
