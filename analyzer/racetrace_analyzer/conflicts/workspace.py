"""Gives the sweep its tables, and enlarges them whenever it stops for lack of room."""

from collections.abc import Callable

import numpy as np

from racetrace_analyzer.conflicts import columns as c
from racetrace_analyzer.conflicts.precedence import Order, Table
from racetrace_analyzer.conflicts.sweep import CELL_BYTES, FEWEST_SLOTS, PARTNERS, slot_of


def sweep(advance: Callable[..., None], rows: Table, spans: Table, offsets: Table, sites: Table, order: Order) -> Table:
    """Each of `spans` is a range of rows in one domain, and a range of addresses in it. Returns the results table."""
    widths = (2, c.HISTORY_COLUMNS, c.ENTRY_COLUMNS, c.RESULT_COLUMNS)
    cells, histories, entries, results = (np.zeros((FEWEST_SLOTS, width), np.int64) for width in widths)
    scratch = np.zeros(PARTNERS + 1 + CELL_BYTES * CELL_BYTES * len(sites), np.int64)
    spans, used = spans.copy(), np.zeros(c.PROGRESS_COLUMNS, np.int64)
    while used[c.SPAN] < len(spans):
        cells = _at_least(cells, 2 * (used[c.CELLS] + used[c.REACH]))
        histories = _at_least(histories, used[c.HISTORIES] + used[c.REACH], kept=used[c.HISTORIES])
        entries = _at_least(entries, used[c.ENTRIES] + used[c.REACH], kept=used[c.ENTRIES])
        old, results = results, _at_least(results, 2 * (used[c.RESULTS] + c.NATURES * len(sites)))
        for row in old[old[:, c.KEY] != 0] if results is not old else ():
            results[slot_of(results, row[c.KEY])] = row
        advance(rows, spans, offsets, sites, order, cells, histories, entries, results, scratch, used)
    return results


def _at_least(table: Table, needed: int, kept: int = 0) -> Table:
    """The same table, or a larger one with its first `kept` rows. The size stays a power of two."""
    if needed <= len(table):
        return table
    larger = np.zeros((1 << int(needed - 1).bit_length(), table.shape[1]), np.int64)
    larger[:kept] = table[:kept]
    return larger
