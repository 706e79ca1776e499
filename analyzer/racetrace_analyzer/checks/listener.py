"""What the checks that listen to execution order share: each counts its problems by their sites, and words them."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import pyarrow as pa

from racetrace_analyzer.catalog import Catalog, Event
from racetrace_analyzer.checks.faults import Account, make_finding
from racetrace_analyzer.findings import Finding, Kind, Severity
from racetrace_analyzer.ordering.clocks import EMPTY, Clocks
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.threads import BLOCK_BITS, WARP_BITS, Threads, Warp
from racetrace_analyzer.places import nearest_buffer
from racetrace_trace.vocabulary import RANK_SHIFT, Space, first_lane


@dataclass(frozen=True)
class Execution:
    """A replay of some clusters in execution order."""

    catalog: Catalog
    threads: Threads
    causal_events: Callable[[], pa.Table]
    """Loads the events of happens-before for the same clusters."""


@dataclass(frozen=True)
class Problem:
    """Its words may hold {barrier} for an mbarrier, {number} for a named barrier, {phase} and {rank}."""

    detail: str
    """Part of the finding's id."""
    message: str
    why: str
    help: str
    severity: Severity = Severity.ERROR
    kind: Kind = Kind.BARRIER_PHASE
    in_shared_memory: bool = True


class Uses:
    """The events at one site, which something later has to follow."""

    __slots__ = ("clock", "last")
    last: Row

    def __init__(self) -> None:
        self.clock = EMPTY

    def add(self, clocks: Clocks, clock: int, row: Row) -> None:
        self.clock = clocks.join(self.clock, clock)
        self.last = row


class Listener(ABC):
    def __init__(self, execution: Execution) -> None:
        self._catalog, self._threads, self._clocks = execution.catalog, execution.threads, execution.threads.clocks
        self._examples: dict[tuple[Problem, tuple[int, ...]], tuple[Row, ...]] = {}
        self._counts: Counter[tuple[Problem, tuple[int, ...]]] = Counter()

    @abstractmethod
    def before(self, warp: Warp, row: Row) -> None:
        """Sees each event just before it takes effect."""

    def findings(self) -> Iterator[Finding]:
        """After the last event."""
        for key, rows in self._examples.items():
            problem, _ = key
            yield self._finding(problem, rows, self._counts[key])

    def _report(self, problem: Problem, *rows: Row) -> None:
        """The last of `rows` has the barrier or the address, the phase, and the threads to count."""
        key = (problem, tuple(row.site for row in rows))
        self._examples.setdefault(key, rows)
        self._counts[key] += rows[-1].mask.bit_count()

    def _finding(self, problem: Problem, rows: tuple[Row, ...], count: int) -> Finding:
        events, last = [event_of(row) for row in rows], rows[-1]
        space = Space.SHARED if problem.in_shared_memory else None
        buffer = None if space is None else nearest_buffer(self._catalog, events[-1], space, last.target)
        names = {
            "barrier": f"the mbarrier in {buffer.name}" if buffer else "an mbarrier",
            "number": last.target,
            "phase": last.phase,
            "rank": last.target >> RANK_SHIFT,
        }
        account = Account(problem.message.format_map(names), problem.why.format_map(names), problem.help, space)
        if buffer:
            account = replace(account, place=buffer.place(last.target))
        return make_finding(self._catalog, problem.kind, problem.detail, events, count, account, problem.severity)


def event_of(row: Row) -> Event:
    place, warp = divmod(row.key, 1 << WARP_BITS)
    launch, block = divmod(place, 1 << BLOCK_BITS)
    return Event(row.site, launch, block, warp, first_lane(row.mask), row.seq)
