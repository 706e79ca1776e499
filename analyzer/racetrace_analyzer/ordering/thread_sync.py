"""tcgen05.fence::before_thread_sync and after_thread_sync (ISA 9.7.16.6.3 and 9.7.16.11.1).

A warp's asynchronous tcgen05 operations run on a side of their own, which takes no part in synchronisation. The first
fence tells the thread what that side has issued and completed, and the second tells that side what the thread knows.
"""

from collections.abc import Hashable
from dataclasses import replace

from racetrace_analyzer.ordering.clocks import EMPTY
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.threads import Rule, Threads, Warp
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import WARP_SIZE, Covers, Engine, SyncKind


def tensor_side(warp: int) -> Hashable:
    return "tensor side", warp


class ThreadSync:
    def __init__(self, threads: Threads, rules: dict[int, Rule]) -> None:
        """`rules` are those for threads that need no such fences."""
        self._threads, self._plain = threads, rules
        self._sides: dict[Warp, Warp] = {}
        on_side = (SyncKind.ISSUE, SyncKind.GROUP_COMMIT, SyncKind.GROUP_WAIT)
        self.rules: dict[int, Rule] = {
            **rules,
            **dict.fromkeys(on_side, self._on_side),
            SyncKind.FENCE: self._fence,
            SyncKind.MBARRIER_ARRIVE: self._arrive,
        }

    def _on_side(self, warp: Warp, row: Row, site: Site) -> None:
        """That side knows of no barrier, so it has no epoch."""
        self._plain[row.kind](self._side(warp), row._replace(epoch=0), site)

    def _fence(self, warp: Warp, row: Row, site: Site) -> None:
        """The trace has before_thread_sync as a release that covers tensor memory, and the other as an acquire."""
        if row.target == Covers.TENSOR and site.semantics.releases:
            self._threads.pass_on(self._side(warp), warp, row)
        self._plain[row.kind](warp, row, site)
        if row.target == Covers.TENSOR and site.semantics.acquires:
            self._threads.pass_on(warp, self._side(warp), row)

    def _arrive(self, warp: Warp, row: Row, site: Site) -> None:
        """ISA 9.7.16.6.4.2: tcgen05.commit implies before_thread_sync."""
        if site.engine == Engine.TENSOR_MMA:
            self._threads.pass_on(self._side(warp), warp, row)
        self._plain[row.kind](warp, row, site)

    def _side(self, warp: Warp) -> Warp:
        if warp not in self._sides:
            agent = self._threads.enrol(tensor_side(warp.key))
            self._sides[warp] = replace(warp, agent=agent, clocks=[EMPTY] * WARP_SIZE, private=EMPTY)
        return self._sides[warp]
