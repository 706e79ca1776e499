"""barrier-phase: an mbarrier could be in another phase than its user expects, even if this run was lucky."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.checks.execution import event_of
from racetrace_analyzer.checks.faults import Account, Fault, make_finding, one_for_each_line
from racetrace_analyzer.findings import Finding, Kind
from racetrace_analyzer.ordering.clocks import EMPTY
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.mbarriers import contribution
from racetrace_analyzer.ordering.threads import Threads, Warp
from racetrace_analyzer.places import nearest_buffer
from racetrace_trace.vocabulary import ALL_LANES, FaultKind, Space, SyncKind

_CONTRIBUTIONS = (SyncKind.MBARRIER_ARRIVE, SyncKind.MBARRIER_EXPECT, SyncKind.MBARRIER_COMPLETE)
_HOLD_BACK = (
    "Give each stage a barrier of its own, or make the arriving side wait until the waiter is done with the last phase."
)
_WORDS = {
    "overrun": (
        "{barrier} can run a phase ahead of its waiter",
        "Nothing holds the arrival for phase {phase} back until the wait for the phase before has passed. "
        "A wait sees only the parity, "
        "so if the waiter is slow it misses its phase, and hangs or goes on at the wrong time.",
        _HOLD_BACK,
    ),
    "early": (
        "a wait on {barrier} can pass a phase too early",
        "Nothing makes this wait for phase {phase} start after the phase before has ended. Until then its parity names "
        "an older phase, which is already complete.",
        "Wait for every phase in turn, or wait first on something that follows the end of the earlier phase.",
    ),
    "bytes": (
        "a transfer can count toward the wrong phase of {barrier}",
        "Its bytes are meant for phase {phase}, but nothing makes it start after the phase before has ended.",
        _HOLD_BACK,
    ),
    "init": (
        "{barrier} can be used before its init",
        "Nothing makes this use wait for the init.",
        "Put __syncthreads() after the init, or a cluster barrier if another block uses it.",
    ),
    "inval": (
        "{barrier} can be invalidated or initialized again while it is in use",
        "Nothing makes this wait for the other thread's use, or for the operation that will arrive on the barrier.",
        "Wait for the last phase, and put a barrier before the inval.",
    ),
}


@dataclass
class _Phase:
    contributions: int = EMPTY
    causes: int = EMPTY
    """All that precedes the end of the phase."""
    last: Row | None = None
    waits: list[Row] = field(default_factory=list)


@dataclass
class _Barrier:
    init: Row
    agent: int
    """Its time is the last phase that some thread is known to have waited for."""
    phases: dict[int, _Phase] = field(default_factory=lambda: defaultdict(_Phase))
    uses: dict[int, tuple[int, Row]] = field(default_factory=dict)
    unheld: dict[int, Row] = field(default_factory=dict)
    """By site, an arrival that no wait for the phase before holds back."""
    any_wait: Row | None = None


class PhaseCheck:
    def __init__(self, catalog: Catalog, threads: Threads) -> None:
        self._catalog, self._threads, self._clocks = catalog, threads, threads.clocks
        self._barriers: dict[tuple[int, int], _Barrier] = {}
        self._all: list[_Barrier] = []
        self._found: dict[tuple[str, tuple[int, ...]], tuple[list[Row], int]] = {}

    def before(self, warp: Warp, row: Row) -> None:
        if not SyncKind.MBARRIER_INIT <= row.kind <= SyncKind.MBARRIER_WAIT:
            return
        barrier = self._barriers.get((warp.cluster, row.target))
        if row.kind in (SyncKind.MBARRIER_INIT, SyncKind.MBARRIER_INVAL):
            self._retire(warp, row, barrier)
        elif barrier and row.kind == SyncKind.MBARRIER_PHASE:
            self._end_phase(row, barrier)
        elif barrier:
            self._use(warp, row, barrier)

    def _retire(self, warp: Warp, row: Row, barrier: _Barrier | None) -> None:
        known = self._threads.publish(warp, row.mask, row.seq)
        for uses, example in barrier.uses.values() if barrier else ():
            if not self._clocks.covers(known, uses):
                self._report("inval", example, row)
        self._barriers.pop((warp.cluster, row.target), None)
        if row.kind == SyncKind.MBARRIER_INIT:
            self._all.append(_Barrier(row, self._threads.enrol(("mbarrier", row.seq))))
            self._barriers[warp.cluster, row.target] = self._all[-1]

    def _use(self, warp: Warp, row: Row, barrier: _Barrier) -> None:
        clocks, phase, init = self._clocks, barrier.phases[row.phase], barrier.init
        initialized = self._threads.agents[init.key]
        for known, lanes in warp.viewpoints(row.mask).items():
            if not clocks.knows(known, initialized, init.seq, init.mask) and (
                row.key != init.key or lanes & ~init.mask
            ):
                self._report("init", init, row)
            if row.phase <= 0 or clocks.knows(known, barrier.agent, row.phase - 1, ALL_LANES):
                continue
            previous = barrier.phases[row.phase - 1]
            if row.kind == SyncKind.MBARRIER_ARRIVE:
                barrier.unheld.setdefault(row.site, row)
            elif previous.last and not clocks.covers(
                self._threads.publish(warp, lanes, row.seq), previous.contributions
            ):
                self._report("early" if row.kind == SyncKind.MBARRIER_WAIT else "bytes", previous.last, row)
        itself = contribution(self._threads, warp, row, self._catalog.sites[row.site])
        barrier.uses[row.site] = (clocks.join(barrier.uses.get(row.site, (EMPTY,))[0], itself), row)
        if row.kind in _CONTRIBUTIONS:
            phase.contributions, phase.last = clocks.join(phase.contributions, itself), row
            phase.causes = clocks.join(phase.causes, self._threads.publish(warp, row.mask, row.seq))
        else:
            phase.waits.append(row)
            barrier.any_wait = barrier.any_wait or row
            self._threads.learn(warp, row.mask, clocks.entry(barrier.agent, row.phase, ALL_LANES))

    def _end_phase(self, row: Row, barrier: _Barrier) -> None:
        ended = barrier.phases[row.phase]
        barrier.phases.pop(row.phase - 2, None)
        for wait in barrier.phases[row.phase - 1].waits:
            passed = self._threads.entry(wait.key, wait.seq, wait.mask)
            if ended.last and not self._clocks.covers(ended.causes, passed):
                self._report("overrun", wait, ended.last)

    def _report(self, problem: str, *rows: Row) -> None:
        key = (problem, tuple(row.site for row in rows))
        example, count = self._found.get(key, (list(rows), 0))
        self._found[key] = (example, count + rows[-1].mask.bit_count())

    def findings(self) -> Iterator[Finding]:
        for barrier in self._all:
            for arrival in barrier.unheld.values():
                self._report("overrun", *filter(None, (barrier.any_wait, arrival)))
        for (problem, _), (rows, count) in self._found.items():
            events, last = [event_of(row) for row in rows], rows[-1]
            buffer = nearest_buffer(self._catalog, events[-1], Space.SHARED, last.target)
            name = f"the mbarrier in {buffer.name}" if buffer else "an mbarrier"
            message, why, advice = (text.format(barrier=name, phase=last.phase) for text in _WORDS[problem])
            account = Account(message, why, advice, Space.SHARED, buffer.place(last.target) if buffer else None)
            yield make_finding(self._catalog, Kind.BARRIER_PHASE, "", events, count, account)


def misused_mbarriers(catalog: Catalog, faults: list[Fault]) -> Iterator[Finding]:
    def describe(fault: Fault) -> Account:
        advice = "Initialize the barrier with the number of arrivals in one phase, before any thread can use it."
        return Account(
            fault.message or "an mbarrier is misused", "The ISA leaves the result undefined.", advice, Space.SHARED
        )

    return one_for_each_line(
        catalog, Kind.BARRIER_PHASE, (f for f in faults if f.kind == FaultKind.BAD_MBARRIER), describe
    )
