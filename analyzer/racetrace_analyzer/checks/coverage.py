"""What the trace holds, or lacks, that keeps an analysis from being complete."""

from collections.abc import Iterator

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.checks.faults import Fault
from racetrace_trace.reader import Trace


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
