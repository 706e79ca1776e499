"""The exact check: every candidate lane access against the earlier ones on its bytes.

These functions run as plain Python on a small input, and compiled by numba on a large one. They allocate nothing:
workspace.py gives them their tables.

Three things keep the work linear. An entry remembers how much of its history precedes it, so one ordered entry
vouches for all those. A history remembers the last viewpoint that found it ordered. And an access is paired
with at most PARTNERS racing entries of one history, after which the count is marked as a lower bound.
"""

from racetrace_analyzer.conflicts import columns as c
from racetrace_analyzer.conflicts.precedence import (
    KNOWN,
    Access,
    Order,
    Table,
    finished,
    morally_strong,
    ordered,
    replaced,
    scope_between,
    started,
)
from racetrace_trace.vocabulary import Scope

PARTNERS = 64
CELL_BYTES = 16
FEWEST_SLOTS = 512
_CTA, _GPU = int(Scope.CTA), int(Scope.GPU)


def _observed(
    rows: Table,
    sites: Table,
    order: Order,
    histories: Table,
    entries: Table,
    head: int,
    bits: int,
    write: int,
    now: Access,
) -> tuple[int, int]:
    """A strong write precedes whatever follows a read that observed it, with no fence (ISA 8.9.5, clause 2).

    Returns the span of writes that such a read vouches for, or an empty span.
    """
    history = head
    while history >= 0:
        if sites[histories[history, c.OWNER], c.OBSERVES] and histories[history, c.BITS] & bits == bits:
            read = histories[history, c.LAST]
            while read > write:
                if 0 <= entries[read, c.CHAIN] <= write and ordered(rows, sites, order, entries, read, now):
                    return entries[read, c.CHAIN], read
                read = entries[read, c.PREVIOUS]
        history = histories[history, c.NEXT]
    return now.entry, now.entry


def _check_history(
    rows: Table,
    sites: Table,
    order: Order,
    histories: Table,
    entries: Table,
    head: int,
    history: int,
    now: Access,
    partners: Table,
) -> int:
    """Fills `partners` with the history's entries that race with `now`, latest first, and returns their number."""
    site, other = rows[now.row, c.SITE], histories[history, c.OWNER]
    block, epoch = rows[now.row, c.BLOCK], rows[now.row, c.EPOCH] * 8 + sites[site, c.PLANE]
    excused = histories[history, c.POLLED] or rows[now.row, c.EXCUSED] >> now.lane & 1
    volatile = (sites[site, c.VOLATILE] or sites[other, c.VOLATILE]) and not excused
    if not volatile and morally_strong(sites, site, other, _CTA if histories[history, c.ONE_BLOCK] == block else _GPU):
        return 0
    seen_before = (
        histories[history, c.CLEAN_CLOCK] == now.clock
        and histories[history, c.CLEAN_BLOCK] == block
        and histories[history, c.CLEAN_EPOCH] == epoch
    )
    entry, floor = histories[history, c.LAST], histories[history, c.CLEAN_UP_TO] if seen_before else -1
    clean, found, vouched_from, vouched_to = True, 0, now.entry, now.entry
    while entry > floor and found < len(partners):
        how = ordered(rows, sites, order, entries, entry, now)
        clean = clean and how == KNOWN
        if how:
            floor = max(floor, entries[entry, c.COVERS])
        elif volatile or not morally_strong(sites, site, other, scope_between(rows, entries[entry, c.ROW], now.row)):
            if sites[other, c.WRITES] and sites[other, c.SCOPE] and entry < vouched_from:
                bits = now.bits & histories[history, c.BITS]
                vouched_from, vouched_to = _observed(rows, sites, order, histories, entries, head, bits, entry, now)
            if not vouched_from <= entry < vouched_to:
                partners[found] = entry
                found += 1
            elif vouched_from <= histories[history, c.FIRST]:
                break
        entry = entries[entry, c.PREVIOUS]
    if clean:
        histories[history, c.CLEAN_CLOCK], histories[history, c.CLEAN_BLOCK] = now.clock, block
        histories[history, c.CLEAN_EPOCH], histories[history, c.CLEAN_UP_TO] = epoch, histories[history, c.LAST]
    return found


def _nature(rows: Table, sites: Table, order: Order, entries: Table, entry: int, now: Access, changed: int) -> int:
    """`changed` is the last write that altered the bytes of `now`: stores from there on wrote equal values."""
    row = entries[entry, c.ROW]
    first, second = rows[row, c.SITE], rows[now.row, c.SITE]
    if (rows[row, c.UNUSED] >> entries[entry, c.LANE] | rows[now.row, c.UNUSED] >> now.lane) & 1:
        return c.UNUSED_LOAD
    if sites[second, c.PLANE] and finished(rows, sites, order, row, entries[entry, c.LANE], now, 0):
        return c.NO_PROXY_FENCE
    if rows[row, c.AGENT] >= 0 and started(rows, sites, order, row, entries[entry, c.LANE], now, 0):
        return c.IN_FLIGHT
    if (
        entry >= changed
        and sites[first, c.WRITES] > sites[first, c.UPDATES]
        and sites[second, c.WRITES] > sites[second, c.UPDATES]
    ):
        return c.EQUAL_STORES
    return c.ONLY_VOLATILE if morally_strong(sites, first, second, scope_between(rows, row, now.row)) else c.PLAIN


def _count_pair(results: Table, slot: int, rows: Table, entries: Table, entry: int, now: Access, address: int) -> None:
    row, lane = entries[entry, c.ROW], entries[entry, c.LANE]
    distance = 1 + abs((rows[row, c.WARP] - rows[now.row, c.WARP]) * 32 + lane - now.lane)
    distance += (rows[row, c.BLOCK] != rows[now.row, c.BLOCK]) * 4096 + (
        rows[row, c.WARP] != rows[now.row, c.WARP]
    ) * 64
    results[slot, c.PAIRS] += 1
    if distance > results[slot, c.DISTANCE]:
        results[slot, c.DISTANCE] = distance
        for start in range(c.NEAR if results[slot, c.PAIRS] == 1 else c.FAR, c.FAR + 1, c.FAR - c.NEAR):
            results[slot, start], results[slot, start + 1] = row, lane
            results[slot, start + 2], results[slot, start + 3], results[slot, start + 4] = now.row, now.lane, address


def _covered(rows: Table, sites: Table, order: Order, entries: Table, now: Access, patience: int) -> int:
    """How much of its own history precedes `now`. It gives up after `patience` unordered entries."""
    entry = entries[now.entry, c.PREVIOUS]
    floor, covers = -1, entry
    while entry > floor:
        if ordered(rows, sites, order, entries, entry, now):
            floor = max(floor, entries[entry, c.COVERS])
        else:
            patience -= 1
            if patience == 0:
                return floor
            covers = entries[entry, c.PREVIOUS]
        entry = entries[entry, c.PREVIOUS]
    return int(max(covers, floor))


def _append(
    rows: Table,
    sites: Table,
    order: Order,
    histories: Table,
    entries: Table,
    history: int,
    now: Access,
    last_write: int,
) -> None:
    site, block = rows[now.row, c.SITE], rows[now.row, c.BLOCK]
    entries[now.entry, c.ROW], entries[now.entry, c.LANE] = now.row, now.lane
    entries[now.entry, c.PREVIOUS], entries[now.entry, c.CHAIN] = histories[history, c.LAST], -1
    patience = 32 if histories[history, c.LENGTH] % 16 == 15 else 1
    entries[now.entry, c.COVERS] = _covered(rows, sites, order, entries, now, patience)
    if last_write >= 0 and (sites[site, c.OBSERVES] or sites[site, c.UPDATES]):
        source = entries[last_write, c.ROW]
        written, between = rows[source, c.SITE], scope_between(rows, source, now.row)
        if sites[written, c.ELEMENT] == sites[site, c.ELEMENT] and morally_strong(sites, site, written, between):
            carried = entries[last_write, c.CHAIN]
            entries[now.entry, c.CHAIN] = carried if carried >= 0 else last_write
    histories[history, c.LAST] = now.entry
    histories[history, c.LENGTH] += 1
    if histories[history, c.ONE_BLOCK] != block:
        histories[history, c.ONE_BLOCK] = -1
    if sites[site, c.WRITES] and not rows[now.row, c.UNCHANGED] >> now.lane & 1:
        histories[history, c.CHANGED] = now.entry


def _survey(
    rows: Table, sites: Table, histories: Table, head: int, now: Access, rivals: Table
) -> tuple[int, int, int, int]:
    """Fills `rivals` with the cell's histories that conflict with `now`.

    Returns their number, the history that `now` belongs in, the last write to its bytes, and the last to alter them.
    """
    site, dropped = rows[now.row, c.SITE], rows[now.row, c.UNUSED] >> now.lane & 1
    count, own, last_write = 0, -1, -1
    changed = -1 if rows[now.row, c.UNCHANGED] >> now.lane & 1 else now.entry
    history = head
    while history >= 0:
        if histories[history, c.BITS] & now.bits:
            other = histories[history, c.OWNER]
            if other == site and histories[history, c.DROPPED] == dropped and histories[history, c.BITS] == now.bits:
                own = history
            if sites[other, c.WRITES]:
                last_write, changed = (
                    max(last_write, histories[history, c.LAST]),
                    max(changed, histories[history, c.CHANGED]),
                )
            if sites[site, c.WRITES] or sites[other, c.WRITES]:
                rivals[count] = history
                count += 1
        history = histories[history, c.NEXT]
    return count, own, last_write, changed


def _start_history(rows: Table, histories: Table, history: int, head: int, cell: int, now: Access) -> None:
    for column in range(c.HISTORY_COLUMNS):
        histories[history, column] = -1
    histories[history, c.NEXT], histories[history, c.OWNER] = head, rows[now.row, c.SITE]
    histories[history, c.BITS], histories[history, c.DROPPED] = now.bits, rows[now.row, c.UNUSED] >> now.lane & 1
    histories[history, c.FIRST], histories[history, c.LENGTH] = now.entry, 0
    histories[history, c.ONE_BLOCK], histories[history, c.CELL] = rows[now.row, c.BLOCK], cell
    histories[history, c.POLLED] = rows[now.row, c.EXCUSED] >> now.lane & 1


def slot_of(table: Table, key: int) -> int:
    """The row of an open hash table that holds `key`, or else the empty one where it belongs. Keys are positive."""
    slot = (key ^ key >> 21 ^ key >> 42) % (1 << 31) * 0x9E3779B1 >> 16 & len(table) - 1
    while table[slot, c.KEY] != key and table[slot, c.KEY] != 0:
        slot = slot + 1 & len(table) - 1
    return int(slot)


def _sweep_rows(
    rows: Table,
    span: Table,
    offsets: Table,
    sites: Table,
    order: Order,
    cells: Table,
    histories: Table,
    entries: Table,
    results: Table,
    scratch: Table,
    used: Table,
) -> None:
    """Works through `span` from its first row, and stops early where a table could run out of room."""
    rivals, partners = scratch[PARTNERS + 1 :], scratch[: PARTNERS + 1]
    while span[0] < span[1] and _has_room(
        cells, histories, entries, results, sites, used, _reach(rows, offsets, span[0])
    ):
        row = span[0]
        span[0] += 1
        site, lane, pieces = rows[row, c.SITE], -1, rows[row, c.MASK]
        for piece in range(rows[row, c.OFFSETS], rows[row, c.OFFSETS] + (rows[row, c.RUNS] or 32)):
            # The next active lane. All the runs of a region belong to its first.
            if lane < 0 or not rows[row, c.RUNS]:
                if not pieces >> lane + 1:
                    break
                lane += 1
                while not pieces >> lane & 1:
                    lane += 1
            start = rows[row, c.BASE] + offsets[0, piece]
            end = min(start + (offsets[1, piece] or sites[site, c.BYTES]), span[3])
            clock = order.states[rows[row, c.STATE], c.WHOLE_WARP if sites[site, c.WARP_WIDE] else lane]
            for line in range(max(start, span[2]) // CELL_BYTES * CELL_BYTES, end, CELL_BYTES):
                address = max(start, line)
                bits = (1 << min(end - line, CELL_BYTES)) - (1 << address - line)
                now = Access(used[c.ENTRIES], row, lane, clock, bits)
                cell = slot_of(cells, address // CELL_BYTES + 1)
                head = cells[cell, c.HEAD] if cells[cell, c.KEY] else -1
                count, own, last_write, changed = _survey(rows, sites, histories, head, now, rivals)
                for rival in rivals[:count]:
                    found = _check_history(rows, sites, order, histories, entries, head, rival, now, partners)
                    for entry in partners[: min(found, PARTNERS)]:
                        nature = _nature(rows, sites, order, entries, entry, now, changed)
                        unfenced = nature == c.NO_PROXY_FENCE and not sites[site, c.WRITES]
                        shared = bits & histories[rival, c.BITS]
                        if unfenced and replaced(rows, sites, histories, entries, head, entry, shared):
                            continue
                        pair = histories[rival, c.OWNER] * len(sites) + site + 1
                        key = pair * c.NATURES + nature
                        slot = slot_of(results, key)
                        used[c.RESULTS] += results[slot, c.KEY] == 0
                        results[slot, c.KEY] = key
                        results[slot, c.CAPPED] |= found > PARTNERS
                        _count_pair(results, slot, rows, entries, entry, now, address)
                if own < 0:
                    own = used[c.HISTORIES]
                    used[c.HISTORIES] += 1
                    used[c.CELLS] += head < 0
                    cells[cell, c.KEY], cells[cell, c.HEAD] = address // CELL_BYTES + 1, own
                    _start_history(rows, histories, own, head, cells[cell, c.KEY], now)
                _append(rows, sites, order, histories, entries, own, now, last_write)
                used[c.ENTRIES] += 1


def _reach(rows: Table, offsets: Table, row: int) -> int:
    """At least as many cells as the row touches."""
    cells = 64
    for run in range(rows[row, c.OFFSETS], rows[row, c.OFFSETS] + rows[row, c.RUNS]):
        cells += offsets[1, run] // CELL_BYTES + 2
    return cells


def _has_room(
    cells: Table, histories: Table, entries: Table, results: Table, sites: Table, used: Table, reach: int
) -> bool:
    """For one more row, which pairs its site with at most every site."""
    return bool(
        2 * (used[c.CELLS] + reach) <= len(cells)
        and used[c.HISTORIES] + reach <= len(histories)
        and used[c.ENTRIES] + reach <= len(entries)
        and 2 * (used[c.RESULTS] + c.NATURES * len(sites)) <= len(results)
    )


def _index_cells(cells: Table, histories: Table, count: int) -> None:
    cells[:, c.KEY] = 0
    for history in range(count):
        slot = slot_of(cells, histories[history, c.CELL])
        cells[slot, c.KEY], cells[slot, c.HEAD] = histories[history, c.CELL], history


def advance(
    rows: Table,
    spans: Table,
    offsets: Table,
    sites: Table,
    order: Order,
    cells: Table,
    histories: Table,
    entries: Table,
    results: Table,
    scratch: Table,
    used: Table,
) -> None:
    """Works through `spans` until they are done, or until a table has to grow."""
    while used[c.SPAN] < len(spans):
        span = spans[used[c.SPAN]]
        if span[0] == span[1]:
            used[c.SPAN] += 1
            used[c.CELLS] = used[c.HISTORIES] = used[c.ENTRIES] = used[c.SLOTS] = 0
            continue
        reach = used[c.REACH] = _reach(rows, offsets, span[0])
        if not _has_room(cells, histories, entries, results, sites, used, reach):
            return
        slots = used[c.SLOTS] or FEWEST_SLOTS
        while slots < 2 * (used[c.CELLS] + reach):
            slots *= 2
        if slots != used[c.SLOTS]:
            used[c.SLOTS] = slots
            _index_cells(cells[:slots], histories, used[c.HISTORIES])
        _sweep_rows(rows, span, offsets, sites, order, cells[:slots], histories, entries, results, scratch, used)
