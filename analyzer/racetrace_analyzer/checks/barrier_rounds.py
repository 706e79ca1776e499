"""barrier-phase: an arrival at a named barrier could count toward the round before, even if this run was lucky."""

from collections import defaultdict

from racetrace_analyzer.checks.listener import Execution, Listener, Problem
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.threads import Warp
from racetrace_trace.vocabulary import SyncKind

_ARRIVALS = (SyncKind.BLOCK_SYNC, SyncKind.BARRIER_SYNC, SyncKind.BARRIER_ARRIVE)
_WRONG_ROUND = Problem(
    "",
    "an arrival at barrier {number} can count toward the wrong round",
    "The second arrival is meant for round {phase}, but nothing makes it wait until the first has "
    "arrived in the round before. If it comes early, it completes that round in the other warp's place.",
    "Give each group of warps a barrier of its own, or make the arriving warp wait on a second barrier "
    "before it arrives again.",
    in_shared_memory=False,
)


class RoundCheck(Listener):
    """A warp may arrive only once it follows every other warp's arrival in the round before (ISA 9.7.13.1)."""

    def __init__(self, execution: Execution) -> None:
        super().__init__(execution)
        self._rounds: dict[tuple[int, int, int], list[Row]] = defaultdict(list)
        """By block, barrier and round, the arrivals."""

    def before(self, warp: Warp, row: Row) -> None:
        if row.kind not in _ARRIVALS:
            return
        self._rounds[warp.block, row.target, row.phase].append(row)
        self._rounds.pop((warp.block, row.target, row.phase - 2), None)
        earlier = self._rounds.get((warp.block, row.target, row.phase - 1), ())
        if any(other.key == row.key and other.kind != SyncKind.BARRIER_ARRIVE for other in earlier):
            return  # It waited in that round.
        known = self._threads.join_all(warp.clocks)
        for other in earlier:
            agent = self._threads.agents[other.key]
            if other.key != row.key and not self._clocks.knows(known, agent, other.seq - 1, other.mask):
                self._report(_WRONG_ROUND, other, row)
                return
