"""The exact check: every candidate lane access against the earlier ones on its bytes.

These functions run as plain Python on a small input, and compiled by numba on a large one.

Three things keep the work linear. An entry remembers how much of its history precedes it, so one ordered entry
vouches for all those. A history remembers the last viewpoint that found it ordered. And an access is paired
with at most PARTNERS racing entries of one history, after which the count is marked as a lower bound.
"""

import numpy as np
from numpy.typing import NDArray

from racetrace_analyzer.conflicts import columns as c
from racetrace_analyzer.ordering.clocks import FANOUT_BITS
from racetrace_trace.vocabulary import Scope

Table = NDArray[np.int64]
Order = tuple[Table, Table, Table, Table, int]
"""Warp states, clocks, nodes and leaves, as ordering/clocks.py numbers them, and the depth of a tree."""

PARTNERS = 64
_CELL = 16
_GPU = int(Scope.GPU)
_UNORDERED, _KNOWN, _SAME_THREAD = 0, 1, 2


def _leaf_knows(leaves: Table, leaf: int, lane: int, time: int) -> bool:
    while leaf and leaves[leaf, 0] >= time:
        if leaves[leaf, 1] >> lane & 1:
            return True
        leaf = leaves[leaf, 2]
    return False


def _knows(order: Order, clock: int, agent: int, lane: int, time: int) -> bool:
    _, clocks, nodes, leaves, level = order
    if clocks[clock, 1] == agent and _leaf_knows(leaves, clocks[clock, 2], lane, time):
        return True
    node = clocks[clock, 0]
    while node and level:
        level -= 1
        node = nodes[node, agent >> FANOUT_BITS * level & (1 << FANOUT_BITS) - 1]
    return _leaf_knows(leaves, node, lane, time)


def _ordered(rows: Table, order: Order, earlier: int, earlier_lane: int, row: int, lane: int, clock: int) -> int:
    """Whether one lane's access happens before another's, whose thread has `clock`."""
    if rows[earlier, c.BLOCK] == rows[row, c.BLOCK] and rows[earlier, c.EPOCH] < rows[row, c.EPOCH]:
        return _KNOWN
    if clock and (
        _knows(order, clock, rows[earlier, c.WARP], earlier_lane, rows[earlier, c.SEQ])
        or _knows(order, clock, rows[earlier, c.BLOCK], 0, rows[earlier, c.EPOCH])
    ):
        return _KNOWN
    return _SAME_THREAD if rows[earlier, c.WARP] == rows[row, c.WARP] and earlier_lane == lane else _UNORDERED


def _morally_strong(sites: Table, first: int, second: int, same_block: bool) -> bool:
    """ISA 8.7. Accesses are aligned, so elements of one size that overlap are the same bytes."""
    scope = min(sites[first, c.SCOPE], sites[second, c.SCOPE])
    alike = sites[first, c.ELEMENT] == sites[second, c.ELEMENT] or sites[first, c.UPDATES] & sites[second, c.UPDATES]
    return bool(alike and scope > 0 and (same_block or scope >= _GPU))


def _is_polled(polled: Table, key: int) -> bool:
    index = np.searchsorted(polled, key)
    return bool(index < len(polled) and polled[index] == key)


def _observed_since(
    rows: Table,
    sites: Table,
    order: Order,
    histories: Table,
    entries: Table,
    head: int,
    bits: int,
    write: int,
    now: int,
) -> tuple[int, int]:
    """A strong write precedes whatever follows a read that observed it, with no fence (ISA 8.9.5, clause 2).

    Returns the span of writes that such a read vouches for, or an empty span.
    """
    row, lane = entries[now, c.ROW], entries[now, c.LANE]
    clock = order[0][rows[row, c.STATE], lane]
    history = head
    while history >= 0:
        if sites[histories[history, c.OWNER], c.OBSERVES] and histories[history, c.BITS] & bits == bits:
            read = histories[history, c.LAST]
            while read > write:
                if 0 <= entries[read, c.CHAIN] <= write and _ordered(
                    rows, order, entries[read, c.ROW], entries[read, c.LANE], row, lane, clock
                ):
                    return entries[read, c.CHAIN], read
                read = entries[read, c.PREVIOUS]
        history = histories[history, c.NEXT]
    return now, now


def _covered(rows: Table, order: Order, entries: Table, now: int, clock: int, patience: int) -> int:
    """How much of its own history precedes the entry `now`. It gives up after `patience` unordered entries."""
    row, lane, entry = entries[now, c.ROW], entries[now, c.LANE], entries[now, c.PREVIOUS]
    floor, covers = -1, entry
    while entry > floor:
        if _ordered(rows, order, entries[entry, c.ROW], entries[entry, c.LANE], row, lane, clock):
            floor = max(floor, entries[entry, c.COVERS])
        else:
            patience -= 1
            if patience == 0:
                return floor
            covers = entries[entry, c.PREVIOUS]
        entry = entries[entry, c.PREVIOUS]
    return int(max(covers, floor))


def _count_pair(results: Table, slot: int, rows: Table, entries: Table, entry: int, now: int, address: int) -> None:
    first, second = entries[entry, c.ROW], entries[now, c.ROW]
    distance = 1 + abs(
        (rows[first, c.WARP] - rows[second, c.WARP]) * 32 + entries[entry, c.LANE] - entries[now, c.LANE]
    )
    results[slot, c.PAIRS] += 1
    if distance > results[slot, c.DISTANCE]:
        results[slot, c.DISTANCE] = distance
        for start in range(c.NEAR if results[slot, c.PAIRS] == 1 else c.FAR, c.FAR + 1, c.FAR - c.NEAR):
            results[slot, start], results[slot, start + 1] = first, entries[entry, c.LANE]
            results[slot, start + 2], results[slot, start + 3] = second, entries[now, c.LANE]
            results[slot, start + 4] = address


def _check_history(
    rows: Table,
    sites: Table,
    order: Order,
    histories: Table,
    entries: Table,
    results: Table,
    slots: dict[int, int],
    head: int,
    history: int,
    now: int,
    bits: int,
    address: int,
    changed: int,
    polled: bool,
) -> None:
    """Pairs the entry `now` with the racing entries of one history. `changed` is the last write to alter its bytes."""
    row, lane = entries[now, c.ROW], entries[now, c.LANE]
    site, other, block = rows[row, c.SITE], histories[history, c.OWNER], rows[row, c.BLOCK]
    clock = order[0][rows[row, c.STATE], lane]
    volatile = (sites[site, c.VOLATILE] or sites[other, c.VOLATILE]) and not polled
    if not volatile and _morally_strong(sites, site, other, histories[history, c.ONE_BLOCK] == block):
        return
    stores = sites[site, c.WRITES] > sites[site, c.UPDATES] and sites[other, c.WRITES] > sites[other, c.UPDATES]
    dropped = histories[history, c.DROPPED] or rows[row, c.UNUSED] >> lane & 1
    seen_before = (
        histories[history, c.CLEAN_CLOCK] == clock
        and histories[history, c.CLEAN_BLOCK] == block
        and histories[history, c.CLEAN_EPOCH] == rows[row, c.EPOCH]
    )
    entry, floor = histories[history, c.LAST], histories[history, c.CLEAN_UP_TO] if seen_before else -1
    clean, partners, vouched_from, vouched_to, last_key, slot = True, 0, now, now, -1, 0
    while entry > floor:
        earlier = entries[entry, c.ROW]
        how = _ordered(rows, order, earlier, entries[entry, c.LANE], row, lane, clock)
        clean = clean and how == _KNOWN
        if how:
            floor = max(floor, entries[entry, c.COVERS])
            entry = entries[entry, c.PREVIOUS]
            continue
        strong = _morally_strong(sites, site, other, rows[earlier, c.BLOCK] == block)
        if (volatile or not strong) and sites[other, c.WRITES] and sites[other, c.SCOPE] and entry < vouched_from:
            shared_bits = bits & histories[history, c.BITS]
            vouched_from, vouched_to = _observed_since(
                rows, sites, order, histories, entries, head, shared_bits, entry, now
            )
        if vouched_from <= entry < vouched_to:
            if vouched_from <= histories[history, c.FIRST]:
                break
        elif volatile or not strong:
            if partners == PARTNERS:
                results[slot, c.CAPPED] = 1
                break
            partners += 1
            nature = (
                c.UNUSED_LOAD
                if dropped
                else c.EQUAL_STORES
                if stores and entry >= changed
                else c.ONLY_VOLATILE
                if strong
                else c.PLAIN
            )
            key = (other * len(sites) + site) * c.NATURES + nature
            if key != last_key:
                if key not in slots:
                    results[len(slots), c.KEY] = key
                    slots[key] = len(slots)
                last_key, slot = key, slots[key]
            _count_pair(results, slot, rows, entries, entry, now, address)
        entry = entries[entry, c.PREVIOUS]
    if clean:
        histories[history, c.CLEAN_CLOCK], histories[history, c.CLEAN_BLOCK] = clock, block
        histories[history, c.CLEAN_EPOCH], histories[history, c.CLEAN_UP_TO] = (
            rows[row, c.EPOCH],
            histories[history, c.LAST],
        )


def _append(
    rows: Table, sites: Table, order: Order, histories: Table, entries: Table, history: int, now: int, last_write: int
) -> None:
    row, lane = entries[now, c.ROW], entries[now, c.LANE]
    site, block = rows[row, c.SITE], rows[row, c.BLOCK]
    entries[now, c.PREVIOUS], entries[now, c.CHAIN] = histories[history, c.LAST], -1
    patience = PARTNERS // 2 if histories[history, c.LENGTH] % 8 == 7 else 1
    entries[now, c.COVERS] = _covered(rows, order, entries, now, order[0][rows[row, c.STATE], lane], patience)
    if last_write >= 0 and (sites[site, c.OBSERVES] or sites[site, c.UPDATES]):
        source = entries[last_write, c.ROW]
        written = rows[source, c.SITE]
        if sites[written, c.ELEMENT] == sites[site, c.ELEMENT] and _morally_strong(
            sites, site, written, rows[source, c.BLOCK] == block
        ):
            entries[now, c.CHAIN] = entries[last_write, c.CHAIN] if entries[last_write, c.CHAIN] >= 0 else last_write
    histories[history, c.LAST] = now
    histories[history, c.LENGTH] += 1
    if histories[history, c.ONE_BLOCK] != block:
        histories[history, c.ONE_BLOCK] = -1
    if sites[site, c.WRITES] and not rows[row, c.UNCHANGED] >> lane & 1:
        histories[history, c.CHANGED] = now


def _grown(table: Table, needed: int) -> Table:
    larger = np.zeros((2 * needed, table.shape[1]), np.int64)
    larger[: len(table)] = table
    return larger


def sweep(rows: Table, spans: Table, offsets: Table, sites: Table, order: Order, polled: Table) -> Table:
    """Each of `spans` is a range of rows in one domain, and a range of addresses in it. Returns the results table."""
    entries = np.zeros((1024, c.ENTRY_COLUMNS), np.int64)
    histories = np.zeros((1024, c.HISTORY_COLUMNS), np.int64)
    results = np.zeros((64, c.RESULT_COLUMNS), np.int64)
    slots = {-1: 0}
    for span in range(len(spans)):
        heads = {-1: -1}
        now = history_count = 0
        for row in range(spans[span, 0], spans[span, 1]):
            site, position = rows[row, c.SITE], rows[row, c.OFFSETS] - 1
            size, writes = sites[site, c.BYTES], sites[site, c.WRITES]
            if now + 64 > len(entries):
                entries = _grown(entries, now + 64)
            if history_count + 64 > len(histories):
                histories = _grown(histories, history_count + 64)
            for lane in range(32):
                if not rows[row, c.MASK] >> lane & 1:
                    continue
                position += 1
                start = rows[row, c.BASE] + offsets[position]
                for address in range(start, start + size, _CELL):
                    if not spans[span, 2] <= address < spans[span, 3]:
                        continue
                    cell, bits = address // _CELL, (1 << min(size, _CELL)) - 1 << address % _CELL
                    head = heads[cell] if cell in heads else -1  # noqa: SIM401 (numba types dict.get as optional)
                    dropped = rows[row, c.UNUSED] >> lane & 1
                    entries[now, c.ROW], entries[now, c.LANE] = row, lane
                    own, last_write, rivals = -1, -1, 0
                    changed = -1 if rows[row, c.UNCHANGED] >> lane & 1 else now
                    history = head
                    while history >= 0:
                        other = histories[history, c.OWNER]
                        if histories[history, c.BITS] & bits:
                            if other == site and histories[history, c.DROPPED] == dropped:
                                own = history
                            if sites[other, c.WRITES]:
                                last_write = max(last_write, histories[history, c.LAST])
                                changed = max(changed, histories[history, c.CHANGED])
                            rivals += writes | sites[other, c.WRITES]
                        history = histories[history, c.NEXT]
                    if len(slots) + rivals * c.NATURES > len(results):
                        results = _grown(results, len(slots) + rivals * c.NATURES)
                    watched = rivals > 0 and len(polled) > 0 and _is_polled(polled, address + rows[row, c.POLL_BIAS])
                    history = head
                    while rivals:
                        if histories[history, c.BITS] & bits and (
                            writes or sites[histories[history, c.OWNER], c.WRITES]
                        ):
                            rivals -= 1
                            _check_history(
                                rows,
                                sites,
                                order,
                                histories,
                                entries,
                                results,
                                slots,
                                head,
                                history,
                                now,
                                bits,
                                address,
                                changed,
                                watched,
                            )
                        history = histories[history, c.NEXT]
                    if own < 0:
                        own, history_count = history_count, history_count + 1
                        heads[cell] = own
                        histories[own, :] = -1
                        histories[own, c.NEXT], histories[own, c.OWNER], histories[own, c.BITS] = head, site, bits
                        histories[own, c.DROPPED], histories[own, c.FIRST], histories[own, c.LENGTH] = dropped, now, 0
                        histories[own, c.ONE_BLOCK] = rows[row, c.BLOCK]
                    _append(rows, sites, order, histories, entries, own, now, last_write)
                    now += 1
    return results[1 : len(slots)]
