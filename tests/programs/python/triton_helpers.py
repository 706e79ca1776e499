"""Two programs write the same elements through nested helpers, in each of two views of one tensor."""

import triton
import triton.language as tl
from arrays import array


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


arena = array([0] * 1024, "int32")
both[(2,)](arena[512:], arena[:512])
