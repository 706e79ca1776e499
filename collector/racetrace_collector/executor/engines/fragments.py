"""Which lane holds which element of a matrix, for mma.sync and wgmma (ISA 9.7.14.5 and 9.7.15.5)."""

from functools import cache

import numpy as np

from racetrace_collector.executor.engines.numbers import Numbers
from racetrace_collector.recording.regions import Indices
from racetrace_trace.vocabulary import WARP_SIZE


@cache
def layout(rows: int, columns: int, run: int) -> Indices:
    """For each lane, the row-major positions of its elements.

    A lane has `run` neighbours of row lane / 4, then the same of the row 8 below, and then moves right.
    """
    lane, element = np.arange(WARP_SIZE)[:, None], np.arange(rows * columns // WARP_SIZE)
    step, half = np.divmod(element // run, rows // 8)
    return np.asarray((lane // 4 + 8 * half) * columns + (4 * step + lane % 4) * run + element % run, np.int64)


def to_matrix(elements: Numbers, rows: int, columns: int, run: int) -> Numbers:
    matrix = np.empty(rows * columns)
    matrix[layout(rows, columns, run)] = elements
    return matrix.reshape(rows, columns)


def from_matrix(matrix: Numbers) -> Numbers:
    """An accumulator's elements, as the lanes hold them."""
    return matrix.take(layout(matrix.shape[0], matrix.shape[1], 2))
