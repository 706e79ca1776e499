"""The faults that a collector recorded, and what the findings made from them share."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from racetrace_analyzer.catalog import Catalog, Event
from racetrace_analyzer.findings import Finding, Kind, Place, Severity
from racetrace_analyzer.words import run_name, runs_of
from racetrace_trace.vocabulary import WARP_SIZE, FaultKind, Misuse, Space, first_lane, lanes_of

_MAX_RUNS = 6
_SURVIVED = (
    FaultKind.ABSENT_LANES,
    FaultKind.NOT_IN_MASK,
    FaultKind.REGISTER_IN_FLIGHT,
    FaultKind.DEPARTURE,
    FaultKind.OVERRUN,
)


@dataclass(frozen=True)
class Fault:
    event: Event
    kind: FaultKind
    space: Space
    address: int
    expected: int
    actual: int
    threads: int
    message: str | None
    mask: int

    @property
    def fatal(self) -> bool:
        """Whether its threads stopped for good."""
        if self.kind == FaultKind.BAD_BARRIER:
            return self.expected in (Misuse.NUMBER, Misuse.COUNT)
        return self.kind not in _SURVIVED


@dataclass(frozen=True)
class Account:
    """The words of a finding."""

    message: str
    why: str
    help: str
    space: Space | None = None
    place: Place | None = None


def load_faults(catalog: Catalog) -> list[Fault]:
    """Of a launch that was filtered out, only those that ended it, since they explain why the program failed."""
    rows = catalog.db.sql(
        "SELECT site, launch, block, warp, mask, seq, kind, space, address, expected, actual, threads, message, mask "
        "FROM stored.faults ORDER BY seq"
    ).fetchall()
    faults = (
        Fault(Event(site, launch, block, warp, first_lane(mask), seq), FaultKind(kind), Space(space), *rest)
        for site, launch, block, warp, mask, seq, kind, space, *rest in rows
    )
    return [fault for fault in faults if fault.fatal or not catalog.launches[fault.event.launch].filtered]


def make_finding(
    catalog: Catalog,
    kind: Kind,
    detail: str,
    events: list[Event],
    count: int,
    account: Account,
    severity: Severity = Severity.ERROR,
) -> Finding:
    return Finding(
        id=catalog.finding_id(kind, detail, events),
        kind=kind,
        severity=severity,
        kernel=catalog.launches[events[0].launch].kernel,
        space=None if account.space is None else account.space.name.lower(),
        count=count,
        count_exact=True,
        message=account.message,
        sites=tuple(map(catalog.side, events)),
        place=account.place,
        why=account.why,
        help=account.help,
    )


def one_for_each_line(
    catalog: Catalog, kind: Kind, faults: Iterable[Fault], describe: Callable[[Fault], Account]
) -> Iterator[Finding]:
    groups: dict[object, list[Fault]] = defaultdict(list)
    for fault in faults:
        family, bug = catalog.launches[fault.event.launch].family, catalog.identities.bug(fault.event.site)
        groups[family, fault.kind, bug].append(fault)
    for group in groups.values():
        threads = sum(fault.threads for fault in group)
        yield make_finding(catalog, kind, group[0].kind.name, [group[0].event], threads, describe(group[0]))


def name_threads(warps: Iterable[tuple[int, int]]) -> str:
    """From warps and their masks, words such as `threads 0-31, 64 and 66`."""
    threads = {warp * WARP_SIZE + lane for warp, mask in warps for lane in lanes_of(mask)}
    runs = runs_of(threads)
    names = list(map(run_name, runs[:_MAX_RUNS]))
    if rest := sum(map(len, runs[_MAX_RUNS:])):
        names.append(f"{rest} more")
    listed = names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
    return f"thread {listed}" if len(threads) == 1 else f"threads {listed}"
