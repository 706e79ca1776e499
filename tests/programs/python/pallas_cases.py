"""Small Pallas Mosaic GPU kernels. usage: pallas_cases.py [--fixed]

Each is named after its case. One that is stopped does not keep the rest from running.
"""

import sys
from contextlib import suppress

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.pallas.mosaic_gpu.interpret.params import InterpretGPUParams
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

FIXED = "--fixed" in sys.argv
X = np.arange(4 * 128, dtype=np.float32).reshape(4, 128)
ROW = plgpu.SMEM((128,), jnp.float32)
PAIR = {"num_threads": 2, "thread_name": "thread"}


def case(wanted, *scratch, **settings):
    def run(body):
        kernel = plgpu.kernel(body, out_type=jax.ShapeDtypeStruct(X.shape, X.dtype), scratch_types=scratch, **settings)
        if FIXED:
            np.testing.assert_array_equal(jax.jit(kernel)(X)[: len(wanted)], wanted, body.__name__)
        else:
            with suppress(RuntimeError):
                kernel(X).block_until_ready()

    return run


@case(X, grid=(4,), grid_names=("row",))
def blocks(x, out):
    row = pl.program_id(0)
    out[row if FIXED else row // 2] = x[jax.lax.axis_index("row")]  # [blocks]


@case(X[:2], ROW, ROW, plgpu.Barrier(), **PAIR, interpret=InterpretGPUParams(detect_races=True))
def two_races(x, out, first, second, ready):
    @pl.when(jax.lax.axis_index("thread") == 0)
    def _():
        first[...] = x[0]  # [first]
        second[...] = x[1]  # [second]
        plgpu.barrier_arrive(ready)

    @pl.when(jax.lax.axis_index("thread") == 1)
    def _():
        if FIXED:
            plgpu.barrier_wait(ready)
        out[0] = first[...]  # [first]
        out[1] = second[...]  # [second]


@case(X[:1], ROW, plgpu.Barrier(num_arrivals=1 if FIXED else 2))
def starved(x, out, row, ready):
    plgpu.copy_gmem_to_smem(x.at[0], row, ready)
    plgpu.barrier_wait(ready)  # [starved]
    out[0] = row[...]


@case(X)
def overrun(x, out):
    @pl.loop(0, 4 if FIXED else 5)
    def _(row):
        out[row] = x[row]  # [overrun]


@case(X[:2], ROW)
def uncommitted(x, out, row):
    for n in range(2):
        row[...] = x[n]  # [refill]
        plgpu.commit_smem()
        plgpu.copy_smem_to_gmem(row, out.at[n], commit_group=False)  # [drain]
        if FIXED:
            plgpu.commit_smem_to_gmem_group()
        plgpu.wait_smem_to_gmem(0, wait_read_only=True)


@case(X[:2], plgpu.ClusterBarrier(collective_axes=("pair",)), cluster=(2,), cluster_names=("pair",))
def cluster(x, out, written):
    rank = jax.lax.axis_index("pair")
    out[2 + rank] = x[1 - rank]  # [publish]
    if FIXED:
        plgpu.barrier_arrive(written)
        plgpu.barrier_wait(written)
    out[rank] = out[3 - rank]  # [take]


@case(X[:1], plgpu.RefUnion(ROW, ROW), plgpu.Barrier())
def union(x, out, rows, ready):
    one, other = rows
    plgpu.copy_gmem_to_smem(x.at[0], one, ready)  # [fetch]
    if FIXED:
        plgpu.barrier_wait(ready)
        out[0] = one[...]
    other[...] = x[1]  # [alias]


@case(2 * X, grid=(2,), grid_names=("half",))
def pipeline(x, out):
    def body(_, given, result):
        result[...] = 2 * given[...]

    half = jax.lax.axis_index("half") * FIXED
    rows = plgpu.BlockSpec((1, 64), lambda row: (row, half))
    plgpu.emit_pipeline(body, grid=(4,), in_specs=[rows], out_specs=[rows], max_concurrent_steps=2)(x, out)  # [steps]


@case(X, grid=(4,), grid_names=("row",), thread_name="thread", num_threads=1)
def scheduled(x, out):
    @plgpu.dynamic_scheduling_loop(grid_names=("row",), thread_axis="thread")
    def _(step):
        out[step.index[0]] = x[step.index[0]]


@case(X, plgpu.Barrier())
def uneven(x, out, ready):
    plgpu.barrier_arrive(ready)
    plgpu.warp_map(lambda warp: pl.when(warp >= 1 - FIXED)(lambda: plgpu.barrier_wait(ready)))
    if FIXED:
        plgpu.barrier_arrive(ready)
    plgpu.barrier_wait(ready)  # [uneven]
    out[...] = x[...]


assert jax.devices()[0].core_count == 108
print("OK")
