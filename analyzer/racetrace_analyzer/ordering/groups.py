"""Operations that complete in order, through commit and wait: cp.async, bulk stores, wgmma, tcgen05.ld and st.

Each warp has one queue of each kind, an agent whose time is the last operation known to be complete.
A commit or a wait covers only its caller's earlier operations of its kind (ISA 9.7.9.25, 9.7.15.7 and 9.7.16.8).
"""

from collections import defaultdict

from racetrace_analyzer.ordering.clocks import EMPTY
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.ordering.threads import Threads, Warp
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import Engine

Queue = tuple[int, Engine, bool]


def queue_of(warp: int, engine: Engine, writes: bool = False) -> Queue:
    """A bulk store's reads can be waited for without its writes, so they are two queues."""
    return warp, engine, writes and engine == Engine.BULK_GROUP


class Groups:
    def __init__(self, threads: Threads, assume: Assume) -> None:
        self._threads, self._assume = threads, assume
        self._commits: dict[tuple[Warp, Engine], list[tuple[int, int, int]]] = defaultdict(list)
        self._meetings: dict[tuple[int, int], int] = defaultdict(lambda: EMPTY)
        """By warpgroup and round, what its warps had done when they met at a wgmma."""
        self._rounds: dict[Warp, int] = {}

    def meet(self, warp: Warp, row: Row, site: Site) -> None:
        """By the ISA a wgmma orders no thread's own accesses, so this runs only under Assume.WGMMA_CONVERGES."""
        key, self._rounds[warp] = (warp.key >> 2, row.phase), row.phase
        own = self._threads.own_work(warp, row.mask, row.seq)
        self._meetings[key] = self._threads.clocks.join(self._meetings[key], own)

    def commit(self, warp: Warp, row: Row, site: Site) -> None:
        met = self._meetings[warp.key >> 2, self._rounds[warp]] if warp in self._rounds else EMPTY
        self._commits[warp, site.engine].append((row.seq, row.mask, met if site.engine == Engine.WGMMA else EMPTY))
        if site.engine == Engine.WGMMA and Assume.WGMMA_CONVERGES in self._assume:
            self._threads.learn(warp, row.mask, self._threads.own_work(warp, row.mask, row.seq))

    def wait(self, warp: Warp, row: Row, site: Site) -> None:
        """All but each lane's newest `number` groups are complete. `target` is set by wait_group.read."""
        queues = {queue_of(warp.key, site.engine), queue_of(warp.key, site.engine, not row.target)}
        if site.engine == Engine.WGMMA and Assume.WARPGROUP_WAITS in self._assume:
            queues = {queue_of(warp.key & ~3 | other, site.engine) for other in range(4)}
        spared = {row.number: row.mask}
        for time, committed, met in reversed(self._commits[warp, site.engine]):
            if done := spared.get(0, 0) & committed:
                complete = self._threads.join_all(self._threads.entry(queue, time, done) for queue in queues)
                if site.engine.warp_wide:
                    self._threads.learn(warp, done, self._threads.clocks.join(complete, met))
                else:
                    self._threads.learn_privately(warp, complete)
            spared = _count_down(spared, committed)
            if not spared:
                break


def _count_down(spared: dict[int, int], committed: int) -> dict[int, int]:
    left: dict[int, int] = defaultdict(int)
    for count, lanes in spared.items():
        left[count] |= lanes & ~committed
        left[count - 1] |= lanes & committed
    return {count: lanes for count, lanes in left.items() if lanes and count >= 0}
