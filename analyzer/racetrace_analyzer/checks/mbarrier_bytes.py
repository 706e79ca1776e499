"""barrier-phase: an mbarrier's memory is put to another use between its init and its inval (ISA 9.7.13.15)."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from racetrace_analyzer.checks.listener import Execution, Listener, Problem, Uses
from racetrace_analyzer.findings import Finding, Severity
from racetrace_analyzer.ordering.events import MBARRIER_USES, Derived, Row
from racetrace_analyzer.ordering.threads import Warp
from racetrace_trace.vocabulary import SyncKind

_UNDEFINED = "From its init to its inval, only mbarrier operations may touch those bytes."
_INVALIDATE = "Put mbarrier.inval after the barrier's last use, and then a barrier before its memory is reused."
_CORRUPTED = Problem(
    "overwritten",
    "{barrier} is overwritten while it is in use",
    f"{_UNDEFINED} This write replaces its counts and its phase, and the barrier is used afterwards.",
    "Keep the barrier apart from the data, or write those bytes before the init.",
)
_REUSED = Problem(
    "reused", "the memory of {barrier} is reused with no inval", _UNDEFINED, _INVALIDATE, Severity.WARNING
)
_READ = Problem(
    "read",
    "{barrier} is read as ordinary memory",
    f"{_UNDEFINED} What the read returns is opaque.",
    "To meet the letter of the ISA, keep the read away from the barrier.",
    Severity.PEDANTIC,
)
_INITIALIZED_AGAIN = Problem(
    "initialized again",
    "{barrier} is initialized again with no inval",
    "The ISA leaves an init of a valid mbarrier undefined, even after its last use.",
    "To meet the letter of the ISA, put mbarrier.inval before the second init.",
    Severity.PEDANTIC,
)
_UNORDERED = Problem(
    "unordered",
    "an ordinary write can land on {barrier} while it is valid",
    f"{_UNDEFINED} Nothing keeps this write before the init, or after the inval.",
    "Put a barrier between the two.",
)


@dataclass
class _Word:
    init: Row | None = None
    """While it is a valid mbarrier."""
    used: bool = False
    inval: Row | None = None
    writes: dict[int, Uses] = field(default_factory=lambda: defaultdict(Uses))
    """By site, those since the last init, inval or use."""


class MbarrierBytesCheck(Listener):
    def __init__(self, execution: Execution) -> None:
        super().__init__(execution)
        self._words: dict[tuple[int, int], _Word] = defaultdict(_Word)

    def before(self, warp: Warp, row: Row) -> None:
        if row.kind in MBARRIER_USES:
            word = self._words[warp.cluster, row.target]
            word.used = True
            self._settle_writes(word, _CORRUPTED)
        elif row.kind == Derived.ON_MBARRIER:
            self._access(warp, row, self._words[warp.cluster, row.target])
        elif row.kind == SyncKind.MBARRIER_INIT:
            self._retire(warp, row, self._words[warp.cluster, row.target])
            self._words[warp.cluster, row.target] = _Word(init=row)
        elif row.kind == SyncKind.MBARRIER_INVAL:
            self._retire(warp, row, self._words[warp.cluster, row.target])
            self._words[warp.cluster, row.target] = _Word(inval=row)

    def _access(self, warp: Warp, row: Row, word: _Word) -> None:
        threads = self._threads
        if not self._catalog.sites[row.site].writes:
            if word.init:
                self._report(_READ, word.init, row)
            return
        if word.inval and not threads.follows(warp, row, word.inval):
            self._report(_UNORDERED, word.inval, row)
        word.writes[row.site].add(self._clocks, threads.own_work(warp, row.mask, row.seq + 1), row)

    def _retire(self, warp: Warp, row: Row, word: _Word) -> None:
        """An init or an inval ends whatever the word was before."""
        if row.kind == SyncKind.MBARRIER_INIT and word.init and word.used:
            self._report(_INITIALIZED_AGAIN, word.init, row)
        for site, writes in list(word.writes.items()):
            if not self._clocks.covers(self._threads.publish(warp, row.mask, row.seq), writes.clock):
                self._report(_UNORDERED, writes.last, row)
                del word.writes[site]
        self._settle_writes(word, _REUSED)

    def _settle_writes(self, word: _Word, problem: Problem) -> None:
        """What comes next tells how bad the writes to a valid barrier were."""
        while word.init and word.writes:
            _, writes = word.writes.popitem()
            self._report(problem, word.init, writes.last)

    def findings(self) -> Iterator[Finding]:
        for word in self._words.values():
            self._settle_writes(word, _REUSED)
        return super().findings()
