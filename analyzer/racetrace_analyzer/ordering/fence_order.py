"""The order of two fence.sc, where only one is possible (ISA 8.9.3, 8.9.4 and 8.10.6).

F1 synchronizes with F2 if their scopes cover each other, F1 happens before a strong write W, a strong read R observes
W, and R happens before F2. With F2 first, R would precede a write that it observed. W and R may be other threads' than
the fences. The order that two fences had in the trace is never used, since a lucky schedule would hide a race.
"""

from racetrace_analyzer.ordering.clocks import EMPTY
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.ledger import Ledger
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.ordering.threads import Threads, Warp
from racetrace_trace.vocabulary import Scope


class FenceOrder:
    def __init__(self, threads: Threads, assume: Assume) -> None:
        self._threads, self._reads_fence = threads, Assume.READS_FENCE in assume
        self._fences = Ledger(threads, "fence.sc")
        self._reads = Ledger(threads, "observation")

    def fence(self, warp: Warp, row: Row, scope: Scope) -> None:
        """Every fence is first an F2, and then an F1."""
        done: set[tuple[int, int]] = set()
        # What it learns from one F1 may include further reads.
        while fresh := set(self._reads.known_to(warp, row.mask, Scope.SYS)) - done:
            done |= fresh
            for lanes, preceding in fresh:
                self._threads.learn(warp, lanes, self._fences.recall(preceding, warp, scope))
        self._fences.note_fence(warp, row, scope)

    def write(self, warp: Warp, row: Row) -> int:
        """What a W leaves on its location: a clock with the tokens of the fences that precede it."""
        return self._threads.known(warp, row.mask) if self._fences else EMPTY

    def read(self, warp: Warp, row: Row, preceding: int) -> None:
        """An R, which finds what the W that it observes left."""
        if self._reads_fence:
            self._threads.learn(warp, row.mask, self._fences.recall(preceding, warp, Scope.SYS))
        if preceding:
            self._reads.note(warp, row.mask, row.seq, Scope.SYS, preceding)
