"""Runs the cases of tests/tcgen05_cases.txt as Pallas kernels, each named after its case, and checks their numbers."""

import re
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

TILE = (128, 128)
INPUTS = dict(zip("abc", np.random.default_rng(0).integers(-2, 3, (3, *TILE)).astype(np.float16), strict=True))
AB, AC = (INPUTS["a"].astype(np.float32) @ INPUTS[name] for name in "bc")
NUMBERS = {"42": 42, "2": 2, "a.b": AB, "1+a.b": 1 + AB, "a.b+a.c": AB + AC}


def play(steps, refs, numbers):
    stores = loads = 0
    for step in steps:
        verb, *names = re.split(r"<-|\+=|[ ,]", step.removesuffix(" (count 2)"))
        operands = [getattr(refs, name, None) for name in names]
        match verb, *operands:
            case "st", tile:
                stores += 1
                plgpu.async_store_tmem(tile, jnp.full(TILE, 42 if numbers == "42" else stores, tile.dtype))
            case "ld", tile, *into:
                target = into[-1] if into else refs.out
                target[...] = plgpu.async_load_tmem(tile) + (target[...] if loads else 0)
                loads += 1
            case "mma", total, left, right:
                plgpu.tcgen05_mma(total, left, right, accumulate="+=" in step)
            case "cp", tile, source:
                plgpu.async_copy_smem_to_tmem(source, tile)
            case "commit", barrier:
                plgpu.tcgen05_commit_arrive(barrier)
            case "arrive", barrier:
                plgpu.barrier_arrive(barrier)
            case "wait" | "wait*", barrier:
                plgpu.barrier_wait(barrier)
            case "st.shared", *tiles:
                for name, tile in zip(names, tiles, strict=True):
                    tile[...] = jnp.ones(TILE, tile.dtype) if name == "s" else getattr(refs, f"{name}_in")[...]
            case "st.global", *_:
                refs.a_in[...] = jnp.zeros(TILE, jnp.float16)
            case "tma", tile, _, _, barrier if barrier is not None:
                plgpu.copy_gmem_to_smem(refs.s_in if names[0] == "s" else refs.b_in, tile, barrier)
            case "tma", *_:
                plgpu.copy_smem_to_gmem(refs.s, refs.out)
                plgpu.wait_smem_to_gmem(0)
            case _:
                {"wait::st": plgpu.commit_tmem, "wait::ld": plgpu.wait_load_tmem, "proxy": plgpu.commit_smem}[step]()


def run(name, operations, verdict, numbers=""):
    roles, by_warp = operations.split(" // "), name.endswith("-warp")
    tensor = {tile: plgpu.TMEM(TILE, jnp.float32) for tile in "XDE"} | {"A": plgpu.TMEM(TILE, jnp.float16, packed=True)}
    shared = {tile: plgpu.SMEM(TILE, jnp.float32 if tile == "s" else jnp.float16) for tile in "abcs"}
    counts = dict.fromkeys(["m", "n", "m0", "m1", "m2"], 1) | {"t": 1 + ("count 2" in operations)}
    barriers = {barrier: plgpu.Barrier(num_arrivals=n, orders_tensor_core=True) for barrier, n in counts.items()}

    def kernel(a_in, b_in, c_in, s_in, out, **scratch):
        refs = SimpleNamespace(a_in=a_in, b_in=b_in, c_in=c_in, s_in=s_in, out=out, **scratch)

        def role(text):
            before, *rest = (part.strip("; ").split("; ") for part in re.split("(?:de)?alloc X", text))
            play(before, refs, numbers)
            if rest:
                pl.run_scoped(lambda _: play(rest[0], refs, numbers), tensor["X"], collective_axes="role")
                play(rest[1], refs, numbers)

        def each_role(index):
            for number, text in enumerate(roles):
                pl.when(index == number)(lambda text=text: role(text))

        plgpu.warp_map(each_role) if by_warp else each_role(jax.lax.axis_index("role"))

    kernel.__name__ = name.replace("-", "_")
    result = plgpu.kernel(
        kernel,
        out_type=jax.ShapeDtypeStruct(TILE, jnp.float32),
        scratch_types=tensor | shared | barriers,
        num_threads=1 if by_warp else len(roles),
        thread_name="role",
    )(*(jax.new_ref(value) for value in INPUTS.values()), jnp.ones(TILE))
    if numbers:
        np.testing.assert_array_equal(result, np.broadcast_to(NUMBERS[numbers], TILE), name)


for line in (Path(__file__).parents[2] / "tcgen05_cases.txt").read_text().splitlines():
    if not line.startswith("#"):
        run(*line.split(" | "))
print("OK")
