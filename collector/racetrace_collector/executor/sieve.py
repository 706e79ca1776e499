"""Drops the rows of the launches and blocks that the user did not select."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from racetrace_collector.executor.effects import effect_of
from racetrace_collector.executor.program import Program
from racetrace_collector.executor.specials import Shape
from racetrace_trace.vocabulary import Op, Space, SyncKind


@dataclass(frozen=True)
class Sieve:
    """For one launch."""

    launch: int
    blocks: Sequence[range]
    """Those to keep, each with the rest of its cluster."""
    shape: Shape
    signals: Sequence[int] = ()
    """If other blocks could pass a release on, their strong instructions, which are kept with their barriers."""

    @staticmethod
    def for_blocks(launch: int, blocks: Sequence[range], shape: Shape, program: Program, first: int) -> "Sieve":
        effects = [step.effect or effect_of(step.origin) for step in program.steps]
        releases = any(effect.semantics.releases and effect.op != Op.BARRIER for effect in effects)
        strong = [first + pc for pc, effect in enumerate(effects) if releases and effect.scope]
        return Sieve(launch, blocks, shape, strong)

    def keeps(self, rows: NDArray[np.void], instructions: NDArray[np.int32]) -> NDArray[np.bool_]:
        """`instructions` is indexed by site."""
        kept, names = np.zeros(len(rows), np.bool_), rows.dtype.names or ()
        if not self.blocks:
            return kept
        blocks, inverse = np.unique(rows["block"], return_inverse=True)
        (grid_x, grid_y, _), (size_x, size_y, size_z) = self.shape.grid, self.shape.cluster_shape
        x, y, z = blocks % grid_x, blocks // grid_x % grid_y, blocks // (grid_x * grid_y)
        for dz, dy, dx in np.ndindex(size_z, size_y, size_x):
            peers = x - x % size_x + dx + grid_x * (y - y % size_y + dy + grid_y * (z - z % size_z + dz))
            for chosen in self.blocks:
                kept |= ((peers >= chosen.start) & (peers < chosen.stop))[inverse]
        if "kind" in names:
            kept |= bool(self.signals) | np.isin(rows["kind"], (SyncKind.GRID_WAIT, SyncKind.GRID_TRIGGER))
        elif "space" in names and self.signals:
            kept |= (rows["space"] == Space.GLOBAL) & np.isin(instructions[rows["site"]], self.signals)
        return kept


def sift(rows: NDArray[np.void], sieves: Sequence[Sieve], instructions: NDArray[np.int32]) -> NDArray[np.void]:
    """`rows` are in order of launch."""
    if not sieves:
        return rows
    kept, launches = np.ones(len(rows), np.bool_), np.ascontiguousarray(rows["launch"])
    for sieve in sieves:
        start, end = np.searchsorted(launches, np.array([sieve.launch, sieve.launch + 1], launches.dtype))
        kept[start:end] = sieve.keeps(rows[start:end], instructions)
    return rows[kept]
