"""Two programs write the same elements through nested helpers, in each of two views of one tensor."""

import torch
import triton
import triton.language as tl


@triton.jit
def store(pointer, value):
    tl.store(pointer, value)


@triton.jit
def put(base, index, value):
    store(base + index, value)


@triton.jit
def both(a, b):
    index = tl.arange(0, 256)
    for turn in tl.static_range(2):
        put(a, index + turn * 256, index + tl.program_id(0))  # // [a]
        put(b, index + turn * 256, index + tl.program_id(0))  # // [b]


arena = torch.zeros(1024, dtype=torch.int32, device="cuda")
both[(2,)](arena[512:], arena[:512])
