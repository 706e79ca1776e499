"""Matrices in shared memory, as the descriptors of wgmma and tcgen05 lay them out (ISA 9.7.15.5.1 and 9.7.16.3)."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from racetrace_collector.executor.abi import Layout
from racetrace_collector.executor.engines.tiles import swizzle
from racetrace_collector.executor.request import Bytes, Issue, demand
from racetrace_collector.recording.regions import Indices, Region
from racetrace_trace.vocabulary import RANK_SHIFT

_SWIZZLES = {0: (16, 16), 1: (128, 32), 2: (128, 16), 4: (64, 16), 6: (32, 16)}
"""By a descriptor's top three bits: the width of the swizzle and its atom. wgmma has only the upper two."""


class Operand(NamedTuple):
    descriptor: int
    first_row: int
    rows: int
    row_bytes: int
    """Along K."""
    element_bytes: int = 1
    transposed: bool = False

    @property
    def swizzle_mode(self) -> int:
        return bit_field(self.descriptor, 61, 3)


def bit_field(descriptor: int, lowest: int, count: int = 1) -> int:
    return (descriptor >> lowest) & ((1 << count) - 1)


@lru_cache(4096)
def locate(operand: Operand) -> tuple[Indices, Region]:
    """Its bytes row by row, as indices into a block's shared memory, and their addresses in the block of rank 0."""
    start, leading, stride = (16 * bit_field(operand.descriptor, lowest, 14) for lowest in (0, 16, 32))
    width, atom = _SWIZZLES[operand.swizzle_mode]
    row, byte = operand.first_row + np.arange(operand.rows)[:, None], np.arange(operand.row_bytes)
    if operand.transposed:
        k, within = np.divmod(byte, operand.element_bytes)
        across, depth = row * operand.element_bytes + within, 128 // atom
        major, minor = (stride, leading) if width == 16 else (leading, stride)
        offsets = across // width * major + across % width + k % depth * width + k // depth * minor
    else:
        offsets = row // 8 * stride + row % 8 * width + (byte // 16 * leading + byte % 16 if width == 16 else byte)
    addresses = swizzle(start + offsets, width, atom, base_offset=bit_field(operand.descriptor, 49, 3))
    return addresses - Layout.SHARED_START, Region.of(addresses, 1)


def read_operand(issue: Issue, part: int, rank: int, operand: Operand) -> Bytes:
    """One row of bytes along K for each row of the matrix."""
    demand(operand.swizzle_mode in _SWIZZLES, "its matrix descriptor has an invalid swizzle mode")
    indices, region = locate(operand)
    place = issue.request.shared(rank)
    issue.access(part, place, region.moved(rank << RANK_SHIFT))
    return place.data.take(indices)
