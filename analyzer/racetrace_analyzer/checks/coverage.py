"""What the trace holds, or lacks, that keeps an analysis from being complete."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.checks.faults import Fault
from racetrace_analyzer.ordering.streams import HostCall, Queue, order_calls
from racetrace_analyzer.queries import run
from racetrace_trace.reader import Trace
from racetrace_trace.vocabulary import CallKind


@dataclass(frozen=True)
class _Extent:
    call: int
    name: str
    writes: bool
    low: int
    high: int


def gaps(trace: Trace, catalog: Catalog, faults: list[Fault]) -> Iterator[str]:
    yield from trace.gaps
    if status := trace.manifest.exit_status:
        yield f"the program itself failed, with exit status {status}"
    if not catalog.launches:
        yield "no kernel ran"
    elif all(launch.filtered for launch in catalog.launches.values()):
        yield "no kernel was traced: the options that select launches and blocks matched none"
    for fault in faults:
        if fault.fatal:
            yield f"some threads of kernel {catalog.launches[fault.event.launch].kernel} did not run to their end"
    yield from _concurrent_work(catalog)


def _concurrent_work(catalog: Catalog) -> Iterator[str]:
    """Races between launches are not searched for, so any chance of one leaves the run incomplete."""
    rows = catalog.db.sql(
        "SELECT call, process, kind, stream, blocking, event FROM stored.host_calls ORDER BY call"
    ).fetchall()
    calls = {call: HostCall(call, process, CallKind(kind), *rest) for call, process, kind, *rest in rows}
    if len({call.queue for call in calls.values() if call.stream is not None}) < 2:
        return
    clocks = order_calls(calls.values())
    earlier: dict[int, dict[Queue, list[_Extent]]] = defaultdict(lambda: defaultdict(list))
    for call, name, allocation, *extent in run(catalog.db, "checks/extents").fetchall():
        new = _Extent(call, name, *extent)
        for queue, extents in earlier[allocation].items():
            for old in reversed(extents):
                if old.call <= clocks[call].get(queue, -1):
                    break
                if (old.writes or new.writes) and old.low < new.high and new.low < old.high:
                    yield (
                        f"{old.name} and {new.name} use the same memory from streams that nothing orders, "
                        "and races between streams are not checked"
                    )
                    return
        earlier[allocation][calls[call].queue].append(new)
