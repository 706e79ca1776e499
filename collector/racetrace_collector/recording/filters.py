"""Drops the rows of the launches and blocks that the user did not select."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from racetrace_collector.ptx.effects import Effect
from racetrace_collector.recording.shape import Shape
from racetrace_trace.vocabulary import Op, Space, SyncKind

Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class RowFilter:
    """For one launch."""

    launch: int
    blocks: Sequence[range]
    """Those to keep, each with the rest of its cluster."""
    shape: Shape
    signals: Sequence[int] = ()
    """If other blocks could pass a release on, their strong instructions, which are kept with their barriers."""

    @staticmethod
    def for_blocks(
        launch: int, blocks: Sequence[range], shape: Shape, effects: Sequence[Effect], first: int
    ) -> "RowFilter":
        """`effects` are those of the kernel's instructions, which are numbered from `first`."""
        releases = any(effect.semantics.releases and effect.op != Op.BARRIER for effect in effects)
        strong = [first + pc for pc, effect in enumerate(effects) if releases and effect.scope]
        return RowFilter(launch, blocks, shape, strong)

    def keeps(self, rows: Columns, instructions: NDArray[np.int32]) -> NDArray[np.bool_]:
        """`instructions` is indexed by site."""
        kept = np.zeros(len(rows["block"]), np.bool_)
        if not self.blocks:
            return kept
        blocks, inverse = np.unique(rows["block"], return_inverse=True)
        (grid_x, grid_y, _), (size_x, size_y, size_z) = self.shape.grid, self.shape.cluster_shape
        x, y, z = blocks % grid_x, blocks // grid_x % grid_y, blocks // (grid_x * grid_y)
        for dz, dy, dx in np.ndindex(size_z, size_y, size_x):
            peers = x - x % size_x + dx + grid_x * (y - y % size_y + dy + grid_y * (z - z % size_z + dz))
            for chosen in self.blocks:
                kept |= ((peers >= chosen.start) & (peers < chosen.stop))[inverse]
        if "kind" in rows:
            kept |= bool(self.signals) | np.isin(rows["kind"], (SyncKind.GRID_WAIT, SyncKind.GRID_TRIGGER))
        elif "space" in rows and self.signals:
            kept |= (rows["space"] == Space.GLOBAL) & np.isin(instructions[rows["site"]], self.signals)
        return kept


def apply_filters(rows: Columns, filters: Sequence[RowFilter], instructions: NDArray[np.int32]) -> Columns:
    """`rows` are in order of launch."""
    if not filters:
        return rows
    launches = rows["launch"]
    kept = np.ones(len(launches), np.bool_)
    for row_filter in filters:
        start, end = np.searchsorted(launches, np.array([row_filter.launch, row_filter.launch + 1], launches.dtype))
        kept[start:end] = row_filter.keeps({name: values[start:end] for name, values in rows.items()}, instructions)
    return {name: values[kept] for name, values in rows.items()}
