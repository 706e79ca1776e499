"""barrier-phase: an mbarrier could be in another phase than its user expects, even if this run was lucky."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.checks.faults import Account, Fault, one_for_each_line
from racetrace_analyzer.checks.listener import Execution, Listener, Problem, Uses, event_of
from racetrace_analyzer.findings import Finding, Kind, Severity
from racetrace_analyzer.ordering.clocks import EMPTY
from racetrace_analyzer.ordering.events import CONTRIBUTIONS, Row
from racetrace_analyzer.ordering.mbarriers import contribution
from racetrace_analyzer.ordering.threads import Warp
from racetrace_analyzer.queries import query, sql
from racetrace_trace.vocabulary import ALL_LANES, RANK_SHIFT, FaultKind, Space, SyncKind

_HOLD_BACK = (
    "Give each stage a barrier of its own, or make the arriving side wait until the waiter is done with the last phase."
)
_OVERRUN = Problem(
    "",
    "{barrier} can run a phase ahead of its waiter",
    "Nothing holds the arrival for phase {phase} back until the wait for the phase before has passed. A wait sees "
    "only the parity, so if the waiter is slow it misses its phase, and hangs or goes on at the wrong time.",
    _HOLD_BACK,
)
_LANES_APART = Problem(
    "lanes",
    "{barrier} is held back for only some lanes of a waiting warp",
    "The lanes wait in one instruction, but phase {phase} can end once some of them have passed. "
    "DeepGEMM relies on their passing together.",
    "To meet the letter of the ISA, put __syncwarp() after the wait.",
    Severity.PEDANTIC,
)
_AHEAD_OF_WAIT = Problem(
    "ahead",
    "a peer can arrive on {barrier} before the phase before has been waited for",
    "Phase {phase} cannot end before that wait, and the arrival follows each instruction that arrived in the phase "
    "before, if only through another of its lanes. DeepGEMM's clusters rely on this.",
    "To meet the letter of the ISA, let the arrival follow a wait on this same barrier.",
    Severity.PEDANTIC,
)
_EARLY = Problem(
    "",
    "a wait on {barrier} can pass a phase too early",
    "Nothing makes this wait for phase {phase} start after the phase before has ended. Until then its parity names "
    "an older phase, which is already complete.",
    "Wait for every phase in turn, or wait first on something that follows the end of the earlier phase.",
)
_BYTES = Problem(
    "",
    "a transfer can count toward the wrong phase of {barrier}",
    "Its bytes are meant for phase {phase}, but nothing makes it start after the phase before has ended.",
    _HOLD_BACK,
)
_INIT = Problem(
    "",
    "{barrier} can be used before its init",
    "Nothing makes this use wait for the init.",
    "Put __syncthreads() after the init, or a cluster barrier if another block uses it.",
)
_INVAL = Problem(
    "",
    "{barrier} can be invalidated or initialized again while it is in use",
    "Nothing makes this wait for the other thread's use, or for the operation that will arrive on the barrier.",
    "Wait for the last phase, and put a barrier before the inval.",
)


@dataclass
class _Phase:
    contributions: int = EMPTY
    causes: int = EMPTY
    """All that precedes the end of the phase."""
    last: Row | None = None
    waits: list[Row] = field(default_factory=list)
    instructions: list[Row] = field(default_factory=list)
    """For each contribution, the first row of the instruction that made it. Its lanes may go to several barriers."""
    ahead: dict[int, Row] = field(default_factory=dict)
    """By site, a peer's arrival that no wait holds back, but that cannot count toward the phase before."""


@dataclass
class _Barrier:
    init: Row
    agent: int
    """Its time is the last phase that some thread is known to have waited for."""
    phases: dict[int, _Phase] = field(default_factory=lambda: defaultdict(_Phase))
    uses: dict[int, Uses] = field(default_factory=lambda: defaultdict(Uses))
    unheld: dict[int, Row] = field(default_factory=dict)
    """By site, an arrival that no wait for the phase before holds back."""
    first_waits: dict[int, Row] = field(default_factory=dict)
    """By phase."""


class PhaseCheck(Listener):
    """ISA 9.7.13.15.4: some thread must have waited for a phase before any arrival in the next one."""

    def __init__(self, execution: Execution) -> None:
        super().__init__(execution)
        self._barriers: dict[tuple[int, int], _Barrier] = {}
        self._all: list[_Barrier] = []
        self._instruction: Row | None = None

    def before(self, warp: Warp, row: Row) -> None:
        self._note_instruction(row)
        if not SyncKind.MBARRIER_INIT <= row.kind <= SyncKind.MBARRIER_WAIT:
            return
        barrier = self._barriers.get((warp.cluster, row.target))
        if row.kind in (SyncKind.MBARRIER_INIT, SyncKind.MBARRIER_INVAL):
            self._retire(warp, row, barrier)
        elif barrier and row.kind == SyncKind.MBARRIER_PHASE:
            self._end_phase(row, barrier)
        elif barrier:
            self._use(warp, row, barrier)

    def _note_instruction(self, row: Row) -> None:
        """Its rows follow each other, and have different lanes."""
        first = self._instruction
        if first and (first.key, first.site) == (row.key, row.site) and not first.mask & row.mask:
            self._instruction = first._replace(mask=first.mask | row.mask)
        elif row.kind != SyncKind.MBARRIER_PHASE:
            self._instruction = row

    def _retire(self, warp: Warp, row: Row, barrier: _Barrier | None) -> None:
        """An init or an inval must follow every use of the barrier that it replaces."""
        if barrier:
            known = self._threads.publish(warp, row.mask, row.seq)
            for uses in barrier.uses.values():
                if not self._clocks.covers(known, uses.clock):
                    self._report(_INVAL, uses.last, row)
            del self._barriers[warp.cluster, row.target]
        if row.kind == SyncKind.MBARRIER_INIT:
            fresh = _Barrier(row, self._threads.enrol(("mbarrier", row.seq)))
            self._all.append(fresh)
            self._barriers[warp.cluster, row.target] = fresh

    def _use(self, warp: Warp, row: Row, barrier: _Barrier) -> None:
        threads, clocks, phase = self._threads, self._clocks, barrier.phases[row.phase]
        if not threads.follows(warp, row, barrier.init):
            self._report(_INIT, barrier.init, row)
        for known, lanes in warp.viewpoints(row.mask).items():
            if row.phase > 0 and not clocks.knows(known, barrier.agent, row.phase - 1, ALL_LANES):
                self._unheld_use(warp, row, lanes, barrier)
        itself = contribution(threads, warp, row, self._catalog.sites[row.site])
        barrier.uses[row.site].add(clocks, itself, row)
        if row.kind in CONTRIBUTIONS:
            phase.last = row
            phase.instructions.append(self._instruction or row)
            phase.contributions = clocks.join(phase.contributions, itself)
            phase.causes = clocks.join(phase.causes, threads.publish(warp, row.mask, row.seq))
        else:
            phase.waits.append(row)
            barrier.first_waits.setdefault(row.phase, row)
            threads.learn(warp, row.mask, clocks.entry(barrier.agent, row.phase, ALL_LANES))

    def _unheld_use(self, warp: Warp, row: Row, lanes: int, barrier: _Barrier) -> None:
        """These lanes follow no wait for the phase before. Only an arrival must: the others need just its end."""
        previous = barrier.phases[row.phase - 1]
        if row.kind == SyncKind.MBARRIER_ARRIVE:
            from_a_peer = row.target >> RANK_SHIFT != warp.rank
            if from_a_peer and self._follows_phase(warp, row, lanes, previous):
                barrier.phases[row.phase].ahead.setdefault(row.site, row)
            else:
                barrier.unheld.setdefault(row.site, row)
        elif previous.last:
            known = self._threads.publish(warp, lanes, row.seq)
            if not self._clocks.covers(known, previous.contributions):
                self._report(_EARLY if row.kind == SyncKind.MBARRIER_WAIT else _BYTES, previous.last, row)

    def _follows_phase(self, warp: Warp, row: Row, lanes: int, phase: _Phase) -> bool:
        """Whether these lanes follow every thread's arrival in it, where one lane of an instruction stands for all."""
        known, agents = self._threads.publish(warp, lanes, row.seq), self._threads.agents
        return all(
            not self._catalog.sites[first.site].engine.asynchronous
            and self._clocks.knows(known, agents[first.key], first.seq, ALL_LANES)
            for first in phase.instructions
        )

    def _end_phase(self, row: Row, barrier: _Barrier) -> None:
        """Every wait for the phase before must precede this end, or its parity names the wrong phase."""
        ended, waits = barrier.phases[row.phase], barrier.phases[row.phase - 1].waits
        barrier.phases.pop(row.phase - 2, None)
        held = bool(waits)
        for wait in waits:
            if not ended.last:
                continue
            late = self._late_lanes(wait, ended.causes)
            if late == wait.mask:
                held = False
                self._report(_OVERRUN, wait, ended.last)
            elif late:
                self._report(_LANES_APART, wait._replace(mask=late), ended.last)
        while ended.ahead:
            site, arrival = ended.ahead.popitem()
            if held:
                self._report(_AHEAD_OF_WAIT, waits[0], arrival)
            else:
                barrier.unheld.setdefault(site, arrival)

    def _late_lanes(self, wait: Row, known: int) -> int:
        if self._clocks.covers(known, self._threads.entry(wait.key, wait.seq, wait.mask)):
            return 0
        times = self._clocks.times_in(self._clocks.leaf_of(known, self._threads.agents[wait.key]))
        return wait.mask & ~sum(lanes for time, lanes in times.items() if time >= wait.seq)

    def findings(self) -> Iterator[Finding]:
        for barrier in self._all:
            for phase in barrier.phases.values():
                for arrival in phase.ahead.values():  # Its phase never ended.
                    self._report(_AHEAD_OF_WAIT, arrival)
        yield from super().findings()
        yield from self._overruns()

    def _overruns(self) -> Iterable[Finding]:
        overruns: dict[tuple[int, ...], Finding] = {}
        for barrier in self._all:
            first_wait = next(iter(barrier.first_waits.values()), None)
            for arrival in barrier.unheld.values():
                wait = barrier.first_waits.get(arrival.phase - 1) or self._stuck_wait(arrival) or first_wait
                rows = (wait, arrival) if wait else (arrival,)
                former = (first_wait, arrival) if first_wait else (arrival,)
                sites = tuple(row.site for row in (*rows, *former))
                known = overruns.get(sites) or self._overrun(rows, former)
                overruns[sites] = replace(known, count=known.count + arrival.mask.bit_count())
        return overruns.values()

    def _stuck_wait(self, arrival: Row) -> Row | None:
        """A waiter that has missed its phase hangs, so it is among the faults and not among the waits that passed."""
        event = event_of(arrival)
        if event.launch not in self._stuck_launches:
            return None
        where = {"launch": event.launch, "block": event.block, "address": arrival.target}
        return next(map(Row._make, query(self._catalog.db, "checks/stuck_waits", **where).rows()), None)

    @cached_property
    def _stuck_launches(self) -> set[int]:
        text = "SELECT DISTINCT launch FROM stored.faults WHERE kind = fault_code('stuck')"
        return set(sql(self._catalog.db, text).column())

    def _overrun(self, rows: tuple[Row, ...], former: tuple[Row, ...]) -> Finding:
        """Older baselines know it by the barrier's first wait."""
        finding = self._finding(_OVERRUN, rows, 0)
        former_id = self._catalog.finding_id(Kind.BARRIER_PHASE, _OVERRUN.detail, [event_of(row) for row in former])
        return finding if former_id == finding.id else replace(finding, former_ids=(former_id,))


def misused_mbarriers(catalog: Catalog, faults: list[Fault]) -> Iterator[Finding]:
    def describe(fault: Fault) -> Account:
        advice = "Initialize the barrier with the number of arrivals in one phase, before any thread can use it."
        message = fault.message or "an mbarrier is misused"
        return Account(message, "The ISA leaves the result undefined.", advice, Space.SHARED)

    misuses = (fault for fault in faults if fault.kind == FaultKind.BAD_MBARRIER)
    return one_for_each_line(catalog, Kind.BARRIER_PHASE, misuses, describe)
