"""Operations that complete in order, through commit and wait.

They are cp.async and bulk stores (ISA 9.7.9.25.1.1), wgmma (9.7.15.7), and tcgen05.ld and st (9.7.16.8.5), whose wait
is recorded as a commit and a wait. Each warp has one queue of each kind, an agent whose time is the last operation
known to be complete. A commit or a wait covers only its caller's earlier operations of its kind.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from racetrace_analyzer.ordering.clocks import EMPTY
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.ordering.threads import WARPGROUP_WARPS, Threads, Warp
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import Engine


class Queue(NamedTuple):
    warp: int
    engine: Engine
    bulk_writes: bool
    """A bulk store's reads can be waited for without its writes, so they are two queues."""


class _Commit(NamedTuple):
    seq: int
    lanes: int
    met: int
    """What the warpgroup had done when it met at the group's last wgmma."""


def queue_of(warp: int, engine: Engine, writes: bool = False) -> Queue:
    return Queue(warp, engine, writes and engine == Engine.BULK_GROUP)


def copy_queues(warp: int) -> list[Queue]:
    """Those that each lane fills and waits for by itself."""
    return [queue_of(warp, Engine.COPY), queue_of(warp, Engine.BULK_GROUP), queue_of(warp, Engine.BULK_GROUP, True)]


class Groups:
    def __init__(self, threads: Threads, assume: Assume) -> None:
        self._threads, self._assume = threads, assume
        self._commits: dict[tuple[Warp, Engine], list[_Commit]] = defaultdict(list)
        self._meetings: dict[tuple[int, int], int] = defaultdict(int)
        """By warpgroup and round, what its warps had done when they met at a wgmma."""
        self._last_meeting: dict[Warp, tuple[int, int]] = {}

    def meet(self, warp: Warp, row: Row, site: Site) -> None:
        """By the ISA a wgmma orders no thread's own accesses, so this runs only under Assume.WGMMA_CONVERGES."""
        meeting = self._last_meeting[warp] = (warp.warpgroup, row.phase)
        own = self._threads.own_work(warp, row.mask, row.seq)
        self._meetings[meeting] = self._threads.clocks.join(self._meetings[meeting], own)

    def commit(self, warp: Warp, row: Row, site: Site) -> None:
        """ISA 9.7.9.25.3.2 and 9.7.15.7.2: each lane's earlier operations become a group, which may be empty."""
        met = EMPTY
        if site.engine == Engine.WGMMA and warp in self._last_meeting:
            met = self._meetings[self._last_meeting[warp]]
        self._commits[warp, site.engine].append(_Commit(row.seq, row.mask, met))
        if site.engine == Engine.WGMMA and Assume.WGMMA_CONVERGES in self._assume:
            self._threads.learn(warp, row.mask, self._threads.own_work(warp, row.mask, row.seq))

    def wait(self, warp: Warp, row: Row, site: Site) -> None:
        """ISA 9.7.9.25.3.3 and 9.7.15.7.3: all but each lane's newest N groups are complete."""
        threads, queues = self._threads, self._awaited_queues(warp, row, site.engine)
        for seq, lanes, met in _last_complete(self._commits[warp, site.engine], row.mask, spared=row.number):
            complete = threads.join_all(threads.entry(queue, seq, lanes) for queue in queues)
            if site.engine.warp_wide:
                threads.learn(warp, lanes, threads.clocks.join(complete, met))
            else:
                threads.learn_privately(warp, complete)

    def _awaited_queues(self, warp: Warp, row: Row, engine: Engine) -> list[Queue]:
        if engine == Engine.WGMMA and Assume.WARPGROUP_WAITS in self._assume:
            return [queue_of(warp.warpgroup + index, engine) for index in range(WARPGROUP_WARPS)]
        only_reads = row.target  # cp.async.bulk.wait_group.read
        if engine == Engine.BULK_GROUP and not only_reads:
            return [queue_of(warp.key, engine), queue_of(warp.key, engine, writes=True)]
        return [queue_of(warp.key, engine)]


def _last_complete(commits: list[_Commit], mask: int, spared: int) -> Iterator[_Commit]:
    """For the lanes of `mask`, the commit that comes before each one's newest `spared`."""
    lanes_by_count = {spared: mask}  # By how many more of their commits the lanes have to pass over.
    for commit in reversed(commits):
        remaining: dict[int, int] = defaultdict(int)
        for count, lanes in lanes_by_count.items():
            if absent := lanes & ~commit.lanes:
                remaining[count] |= absent
            present = lanes & commit.lanes
            if present and count > 0:
                remaining[count - 1] |= present
            elif present:
                yield commit._replace(lanes=present)
        if not remaining:
            return
        lanes_by_count = remaining
