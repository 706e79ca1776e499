"""Whether one candidate access happens before another, or is morally strong with it. Part of the compiled sweep."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from racetrace_analyzer.conflicts import columns as c
from racetrace_analyzer.ordering.clocks import FANOUT_BITS, TIME_BIAS, Plane
from racetrace_trace.vocabulary import ALL_LANES, Scope

Table = NDArray[np.int64]

UNORDERED, KNOWN, SAME_THREAD = 0, 1, 2
_CTA, _CLUSTER, _GPU = int(Scope.CTA), int(Scope.CLUSTER), int(Scope.GPU)
_ASYNC, _MULTICAST = int(Plane.ASYNC), int(Plane.MULTICAST)
_LANE_OF = np.array([next((lane for lane in range(32) if (1 << lane) % 37 == rest), 0) for rest in range(37)])
"""The powers of two leave different remainders by 37."""


class Order(NamedTuple):
    """The pools of ordering/clocks.py and ordering/threads.py, as tables."""

    states: Table
    clocks: Table
    nodes: Table
    leaves: Table
    """For each leaf that a state can reach, its row in `times`."""
    times: Table
    depth: int


class Access(NamedTuple):
    """One lane's access to one cell."""

    entry: int
    row: int
    lane: int
    clock: int
    bits: int


def _leaf_knows(order: Order, leaf: int, lanes: int, time: int) -> bool:
    while leaf and lanes:
        lowest = lanes & -lanes
        if order.times[order.leaves[leaf], _LANE_OF[lowest % 37]] >= time + TIME_BIAS:
            return True
        lanes -= lowest
    return False


def _knows(order: Order, clock: int, plane: int, agent: int, lanes: int, time: int) -> bool:
    agent += plane << FANOUT_BITS * (order.depth - 1)
    if order.clocks[clock, 1] == agent and _leaf_knows(order, order.clocks[clock, 2], lanes, time):
        return True
    node, level = order.clocks[clock, 0], order.depth
    while node and level:
        level -= 1
        node = order.nodes[node, agent >> FANOUT_BITS * level & (1 << FANOUT_BITS) - 1]
    return _leaf_knows(order, node, lanes, time)


def _knows_privately(rows: Table, order: Order, now: Access, plane: int, agent: int, lanes: int, time: int) -> bool:
    private = order.states[rows[now.row, c.STATE], c.PRIVATE]
    return private != 0 and _knows(order, private, plane, agent, lanes & 1 << now.lane, time)


def started(rows: Table, sites: Table, order: Order, row: int, lane: int, now: Access, plane: int) -> int:
    """Whether an earlier row was issued before `now`, and how that is known. Other planes need a proxy fence."""
    if not plane and rows[row, c.BLOCK] == rows[now.row, c.BLOCK] and rows[row, c.EPOCH] < rows[now.row, c.EPOCH]:
        return KNOWN
    wide = sites[rows[row, c.SITE], c.WARP_WIDE]
    lanes = ALL_LANES if wide else 1 << lane
    if now.clock and (
        _knows(order, now.clock, plane, rows[row, c.WARP], lanes, rows[row, c.SEQ])
        or _knows(order, now.clock, plane, rows[row, c.BLOCK], 1, rows[row, c.EPOCH])
    ):
        return KNOWN
    if plane and _knows_privately(rows, order, now, plane, rows[row, c.WARP], lanes, rows[row, c.SEQ]):
        return SAME_THREAD
    together = lane == now.lane or wide or sites[rows[now.row, c.SITE], c.WARP_WIDE]
    return SAME_THREAD if together and not plane and rows[row, c.WARP] == rows[now.row, c.WARP] else UNORDERED


def finished(rows: Table, sites: Table, order: Order, row: int, lane: int, now: Access, plane: int) -> int:
    """Only its own completion ends an asynchronous access: no barrier does, nor its thread's program order."""
    if rows[row, c.AGENT] < 0:
        return started(rows, sites, order, row, lane, now, plane)
    lanes = rows[row, c.LANES] or 1 << lane
    if _knows(order, now.clock, plane, rows[row, c.AGENT], lanes, rows[row, c.SEQ]):
        return KNOWN
    if _knows_privately(rows, order, now, plane, rows[row, c.AGENT], lanes, rows[row, c.SEQ]):
        return SAME_THREAD
    return SAME_THREAD if rows[row, c.SEQ] == rows[now.row, c.SEQ] and lane == now.lane else UNORDERED


def ordered(rows: Table, sites: Table, order: Order, entries: Table, entry: int, now: Access) -> int:
    """An access through the async proxy follows a generic one only by a proxy fence, and so does a peer's refill."""
    row, lane = entries[entry, c.ROW], entries[entry, c.LANE]
    first, view = rows[row, c.SITE], sites[rows[now.row, c.SITE], c.PLANE]
    plane = _ASYNC if view == _MULTICAST else view
    refill = view == _MULTICAST and not sites[first, c.WRITES] and rows[row, c.BLOCK] != rows[now.row, c.BLOCK]
    if sites[first, c.PLANE] and not refill:
        how = finished(rows, sites, order, row, lane, now, 0)
        if how or plane != _ASYNC:  # One-way proxy fences may order it for the async proxy alone.
            return how
    return finished(rows, sites, order, row, lane, now, plane)


def replaced(rows: Table, sites: Table, histories: Table, entries: Table, head: int, entry: int, bits: int) -> bool:
    """Whether engines have overwritten these bytes since `entry`. Then a reader depends on their writes, not on it."""
    history = head
    while history >= 0:
        last, site = histories[history, c.LAST], histories[history, c.OWNER]
        stores = sites[site, c.WRITES] and not sites[site, c.UPDATES]
        if stores and last > entry and rows[entries[last, c.ROW], c.AGENT] >= 0:
            bits &= ~histories[history, c.BITS]
        history = histories[history, c.NEXT]
    return bits == 0


def scope_between(rows: Table, first: int, second: int) -> int:
    if rows[first, c.BLOCK] == rows[second, c.BLOCK]:
        return _CTA
    return _CLUSTER if rows[first, c.CLUSTER] == rows[second, c.CLUSTER] else _GPU


def morally_strong(sites: Table, first: int, second: int, scope: int) -> bool:
    """ISA 8.7, for two sites. Accesses are aligned, so elements of one size that overlap are the same bytes."""
    alike = sites[first, c.ELEMENT] == sites[second, c.ELEMENT] or sites[first, c.UPDATES] & sites[second, c.UPDATES]
    one_proxy = sites[first, c.PLANE] == sites[second, c.PLANE]
    return bool(alike and one_proxy and min(sites[first, c.SCOPE], sites[second, c.SCOPE]) >= scope)
