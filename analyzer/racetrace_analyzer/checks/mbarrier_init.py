"""barrier-phase, pedantic: a use of an mbarrier waits for its init, but no release and acquire lie between the two."""

from collections import defaultdict
from collections.abc import Iterator

from racetrace_analyzer.checks.listener import Execution, Listener, Problem
from racetrace_analyzer.findings import Finding, Severity
from racetrace_analyzer.ordering.coverage import Served
from racetrace_analyzer.ordering.events import MBARRIER_USES, Row
from racetrace_analyzer.ordering.replay import Replay, spare_agents
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.ordering.threads import Threads, Warp, block_key
from racetrace_trace.vocabulary import ALL_LANES, Role, Space, SyncKind

_UNPUBLISHED = Problem(
    "unpublished",
    "the init of {barrier} is ordered before its use only by execution order",
    "The use waits for the init, but only through a relaxed arrival, an atomic or a warp collective, which order no "
    "memory.",
    "To meet the letter of the memory model, put fence.mbarrier_init.release.cluster before a relaxed cluster arrival, "
    "or a barrier or __syncwarp() after the init.",
    Severity.PEDANTIC,
)


class InitOrderCheck(Listener):
    """It notes each lane's first use that no block-wide barrier settles, and replays happens-before up to the last."""

    def __init__(self, execution: Execution) -> None:
        super().__init__(execution)
        self._causal_events = execution.causal_events
        self._inits: dict[tuple[int, int], Row] = {}
        self._users: dict[tuple[int, Warp], int] = defaultdict(int)
        self._doubtful: dict[int, Row] = {}
        """The init of each such use, by the use's seq."""

    def before(self, warp: Warp, row: Row) -> None:
        if row.kind == SyncKind.MBARRIER_INIT and self._catalog.sites[row.site].role == Role.MBARRIER_INIT:
            self._inits[warp.cluster, row.target] = row  # SASS would not show fence.mbarrier_init.
        elif row.kind in MBARRIER_USES and (init := self._inits.get((warp.cluster, row.target))):
            if _after_block_barrier(init, row) or _same_thread(init, row):
                return
            if row.mask & ~self._users[init.seq, warp] and self._threads.follows(warp, row, init):
                self._doubtful[row.seq] = init
            self._users[init.seq, warp] |= row.mask

    def findings(self) -> Iterator[Finding]:
        if self._doubtful:
            self._replay_happens_before()
        return super().findings()

    def _replay_happens_before(self) -> None:
        catalog, events, last = self._catalog, self._causal_events(), max(self._doubtful)
        threads = Threads(catalog.launches, {}, {}, spare_agents(events, catalog.sites))
        blocks = {init.key: threads.enrol(block_key(init.key)) for init in self._doubtful.values()}
        served = Served(Space.SHARED, inits=True)
        for warp, row in Replay(catalog.sites, threads, Assume.PRODUCTION, served).run(events):
            if row.seq > last:
                break
            init = self._doubtful.get(row.seq)
            if init is None or threads.follows(warp, row, init):
                continue
            views = warp.viewpoints(row.mask)
            if not all(threads.clocks.knows(view, blocks[init.key], init.epoch, ALL_LANES) for view in views):
                self._report(_UNPUBLISHED, init, row)


def _after_block_barrier(init: Row, use: Row) -> bool:
    return block_key(use.key) == block_key(init.key) and use.epoch > init.epoch


def _same_thread(init: Row, use: Row) -> bool:
    return use.key == init.key and not use.mask & ~init.mask
