# arch: sm_90a
# expect: error data-race fetch multiply
# A matrix product through two stages of shared memory. A stage is refilled while the wgmma that reads it may still
# be running. The script does not ask for JAX's interpreter, and need not.
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

SIZE, STEPS = 64, 4
TILED = (plgpu.TilingTransform((8, 64)), plgpu.SwizzleTransform(128))
STAGES = plgpu.SMEM((2, SIZE, SIZE), jnp.float16, transforms=TILED)


@plgpu.kernel(
    out_type=jax.ShapeDtypeStruct((SIZE, SIZE), jnp.float32),
    scratch_types=[STAGES, STAGES, plgpu.Barrier(num_arrivals=2, num_barriers=2)],
)
def matmul(a, b, out, a_stages, b_stages, full):
    def fetch(step):
        depth, stage = pl.ds(step * SIZE, SIZE), step % 2
        for source, stages in ((a.at[:, depth], a_stages), (b.at[depth], b_stages)):
            plgpu.copy_gmem_to_smem(source, stages.at[stage], full.at[stage])  # [fetch]

    def accumulate(total):
        fetch(0)
        for step in range(STEPS):
            plgpu.barrier_wait(full.at[step % 2])
            plgpu.wgmma(total, a_stages.at[step % 2], b_stages.at[step % 2])  # [multiply]
            plgpu.wgmma_wait(1 if "--fixed" in sys.argv else 2)
            if step + 1 < STEPS:
                fetch(step + 1)
        return total[...]

    out[...] = pl.run_scoped(accumulate, plgpu.ACC((SIZE, SIZE), jnp.float32))


a, b = np.random.default_rng(0).integers(-3, 4, (2, SIZE, STEPS * SIZE)).astype(np.float16)
np.testing.assert_array_equal(matmul(a, b.T), a.astype(np.float32) @ b.T)
print("OK")
