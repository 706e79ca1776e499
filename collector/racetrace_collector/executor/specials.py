"""The values of special registers (ISA 10)."""

from dataclasses import dataclass

from racetrace_collector.executor.abi import Layout, Source

Dim3 = tuple[int, int, int]
CLOCKS = ("%clock", "%clock64", "%globaltimer", "%globaltimer_lo")
MULTIPROCESSORS = 108

_PER_THREAD = {
    "%laneid": (Source.LANE, 0),
    "%warpid": (Source.WARP, 0),
    "%smid": (Source.MULTIPROCESSOR, 0),
    "%lanemask_eq": (Source.LANE_BIT, 0),
    "%lanemask_lt": (Source.LANES_BELOW, 0),
    "%lanemask_le": (Source.LANES_BELOW, 1),
    "%lanemask_ge": (Source.LANES_FROM, 0),
    "%lanemask_gt": (Source.LANES_FROM, 1),
}


@dataclass(frozen=True)
class Shape:
    grid: Dim3
    block: Dim3
    dynamic_shared: int = 0
    workspace: int = 0
    """Where a cooperative launch keeps its grid barrier."""


def special_value(name: str, shape: Shape, launch: int, static_shared: int) -> tuple[Source, int]:
    stem, _, letter = name.partition(".")
    axis = "xyz".index(letter or "x")
    if stem == "%tid":
        return Source.THREAD_AXIS, axis
    if stem in ("%ctaid", "%clusterid"):
        return Source.BLOCK_AXIS, axis
    constants = {
        "%ntid": shape.block[axis],
        "%nctaid": shape.grid[axis],
        "%nclusterid": shape.grid[axis],
        "%cluster_nctaid": 1,
        "%cluster_nctarank": 1,
        "%envreg1": shape.workspace >> 32,
        "%envreg2": shape.workspace & 0xFFFFFFFF,
        "%nwarpid": 64,
        "%nsmid": MULTIPROCESSORS,
        "%gridid": launch + 1,
        "%dynamic_smem_size": shape.dynamic_shared,
        "%total_smem_size": static_shared + shape.dynamic_shared,
        "%aggr_smem_size": Layout.SHARED_START + static_shared + shape.dynamic_shared,
        "%reserved_smem_offset_end": Layout.SHARED_START,
        "%reserved_smem_offset_cap": Layout.SHARED_START,
    }
    return _PER_THREAD.get(name, (Source.CONSTANT, constants.get(stem, 0)))
