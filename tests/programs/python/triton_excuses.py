"""Triton's side of excuses.cu. All the kernels run, each on zeros of its own."""

import numpy as np
import triton
import triton.language as tl
from arrays import array


@triton.jit
def replica_in_other_warps(out, source):
    row = out + tl.program_id(0) * 32 + tl.arange(0, 32)
    x = tl.load(row)  # [load]
    tl.store(row, x + tl.sum(x))  # [store]


@triton.jit
def replica_in_other_lanes(out, source):
    row = out + tl.program_id(0) * 8 + tl.arange(0, 8)
    x = tl.load(row)  # [load]
    tl.store(row, x + tl.max(x))  # [store]


@triton.jit
def replica_in_a_scan(out, source):
    row = out + tl.program_id(0) * 16 + tl.arange(0, 16)
    x = tl.load(row)  # [load]
    tl.store(row, tl.cumsum(x))  # [store]


@triton.jit
def replica_under_a_logarithm(out, source):
    row = out + tl.program_id(0) * 32 + tl.arange(0, 32)
    x = tl.load(row)  # [load]
    tl.store(row, tl.log(x + 9.0).to(tl.int32))  # [store]


@triton.jit
def replica_that_is_used(out, source):
    row = out + tl.program_id(0) * 32 + tl.arange(0, 32)
    x = tl.load(row)  # [load]
    tl.store(row, x + 1)  # [store]
    tl.store(source + tl.program_id(0) * 128 + tl.arange(0, 128), tl.sum(x))


@triton.jit
def same_in_each_program(out, source):
    total = tl.zeros([32], tl.int32)
    for turn in range(3 + tl.load(source + 500)):
        total += tl.load(source + 32 * turn + tl.arange(0, 32))
    tl.store(out, tl.sum(total))  # [store]


@triton.jit
def from_an_earlier_turn(out, source):
    total = 0
    for turn in range(3 + tl.load(source + 500), -1, -1):
        total += tl.load(source + turn * tl.program_id(0))
    tl.store(out, total)  # [store]


@triton.jit
def looked_up(out, source):
    tl.store(out, tl.load(source + 100 + tl.load(source + tl.program_id(0))))  # [store]


@triton.jit
def products_of_other_inputs(out, source):
    tile = tl.arange(0, 64)[:, None] * 32 + tl.arange(0, 32)[None, :]
    a = tl.load(source + tl.program_id(0) + tile).to(tl.float16)
    b = tl.load(source + tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]).to(tl.float16)
    tl.store(out + tile, tl.dot(a, b).to(tl.int32))  # [store]


@triton.jit
def unread_add(out, source):
    me = tl.program_id(0)
    tl.store(out + 1 + me, 1)  # [store]
    tl.atomic_add(out, 1)
    tl.store(source + me, tl.load(out + me, me > 0))  # [load]


@triton.jit
def lock(out, source):
    while tl.atomic_cas(out, 0, 1) == 1:
        pass
    row = source + tl.arange(0, 128)
    tl.store(row, tl.load(row) + 1)
    tl.debug_barrier()
    tl.atomic_xchg(out, 0)


@triton.jit
def volatile_flag(out, source):
    if tl.program_id(0) == 0:
        tl.atomic_xchg(out, 1)
    else:
        while tl.load(out, volatile=True) == 0:
            pass


@triton.jit
def seed(out, source):
    old = tl.load(out)  # [load]
    done = False
    while not done:
        seen = tl.atomic_cas(out, old, 3 * old + 1)  # [store]
        done = seen == old
        old = seen


for kernel in [value for value in globals().values() if isinstance(value, triton.JITFunction)]:
    kernel[(3,)](array(np.zeros(4096), np.int32), array(np.zeros(4096), np.int32))
print("OK")
