"""The columns of the integer tables that the sweep works on. They are plain constants so that numba can fold them."""

# One row for each candidate, in order of domain and then of time.
SEQ, SITE, MASK, BASE, OFFSETS, UNCHANGED, UNUSED, WARP, BLOCK, EPOCH, STATE, EXCUSED = range(12)
CLUSTER, RUNS, AGENT, LANES = range(12, 16)
"""RUNS: for a region, its number of runs. AGENT: for an asynchronous access, who completes it, or else -1.
LANES: if the access is not each lane's own, the lanes of its agent that can vouch for it, or else 0."""
ROW_COLUMNS = 16

# One row for each state of a warp: a clock for each lane, and then these two.
WHOLE_WARP, PRIVATE = 32, 33

# One row for each site.
BYTES, ELEMENT, WRITES, UPDATES, OBSERVES, SCOPE, VOLATILE, WARP_WIDE, PLANE = range(9)
SITE_COLUMNS = 9

# One row for each lane's access to a cell of 16 bytes. Its index is its time.
ROW, LANE, PREVIOUS, COVERS, CHAIN = range(5)
"""COVERS: its history up to this entry happens before it. CHAIN: the first write that it observed, or -1."""
ENTRY_COLUMNS = 5

# One row for each history: the entries of one site on the same bytes of one cell.
NEXT, OWNER, BITS, DROPPED, FIRST, LAST, LENGTH, ONE_BLOCK, CHANGED = range(9)
CLEAN_CLOCK, CLEAN_BLOCK, CLEAN_EPOCH, CLEAN_UP_TO = range(9, 13)
"""The last viewpoint from which the history was wholly ordered, and its last entry then."""
CELL, POLLED = 13, 14
"""POLLED: its lanes are among their rows' EXCUSED, so that `volatile` is enough for their pairs."""
HISTORY_COLUMNS = 15

# One row for each pair of sites and Nature. NEAR and FAR each start an example: row, lane, row, lane, address.
KEY, PAIRS, CAPPED, DISTANCE, NEAR, FAR = 0, 1, 2, 3, 4, 9
RESULT_COLUMNS = 14

# One row for each cell, in a hash table like the results: KEY, and the cell's newest history.
HEAD = 1

# How far the sweep has come: the rows in use of each table, and then these.
CELLS, HISTORIES, ENTRIES, RESULTS, SLOTS, SPAN, REACH = range(7)
"""SLOTS: how much of the cells' table serves the current SPAN. REACH: the cells that the next row may touch."""
PROGRESS_COLUMNS = 7

PLAIN, EQUAL_STORES, UNUSED_LOAD, ONLY_VOLATILE, IN_FLIGHT, NO_PROXY_FENCE = range(6)
NATURES = 6
