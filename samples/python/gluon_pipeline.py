# arch: sm_90a
# expect: error data-race fill drain
# Doubles a matrix through two stages of shared memory, which TMA stores drain. Nothing waits for a stage's store
# before the stage is filled again.
import sys

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor


@gluon.jit
def double(x, out, tiles, SIZE: gl.constexpr, FIXED: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])
    rows = gl.arange(0, SIZE, gl.SliceLayout(1, layout))
    columns = gl.arange(0, SIZE, gl.SliceLayout(0, layout))
    stages = gl.allocate_shared_memory(gl.float32, [2, SIZE, SIZE], out.layout)
    for tile in range(tiles):
        values = gl.load(x + (tile * SIZE + rows[:, None]) * SIZE + columns[None, :])
        if FIXED:
            tma.store_wait(1)
        stages.index(tile % 2).store(2 * values)  # [fill]
        fence_async_shared()
        tma.async_store(out, [tile * SIZE, 0], stages.index(tile % 2))  # [drain]
    tma.store_wait(0)


x = torch.randn(4 * 32, 32, device="cuda")
out = torch.empty_like(x)
descriptor = TensorDescriptor.from_tensor(out, [32, 32], gl.NVMMASharedLayout.get_default_for([32, 32], gl.float32))
double[(1,)](x, descriptor, 4, 32, FIXED="--fixed" in sys.argv)
torch.testing.assert_close(out, 2 * x)
print("OK")
