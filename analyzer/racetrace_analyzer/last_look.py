"""What can be said of a trace in the few seconds that are left after SIGTERM."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice, product

from racetrace_analyzer.analysis import analyze, report_on
from racetrace_analyzer.conflicts import compiled
from racetrace_analyzer.conflicts.candidates import COMPILE_LANES
from racetrace_analyzer.conflicts.tallies import BATCH_ROWS, HeadStart
from racetrace_analyzer.explain import explain
from racetrace_analyzer.findings import Report, merge_reports
from racetrace_analyzer.interim import Interim
from racetrace_trace.interrupts import time_limit
from racetrace_trace.reader import Trace
from racetrace_trace.vocabulary import WARP_SIZE
from racetrace_trace.windows import event_rows, telling_launches, window_at

FIRST_SECONDS = 6.0
"""For the first and the last launch and for what is already found, which take a second unless the machine is busy."""
WINDOW_SECONDS, WHOLE_SECONDS = 2.0, 3.5
"""When the other windows, and the whole trace, are given up. All count from the start."""
SMALL_WINDOW, _LARGE_WINDOW = 1 << 13, 1 << 20
_TINY_WINDOW = COMPILE_LANES // WARP_SIZE
"""It never needs the compiled sweep, which there is no time to compile."""
PARTLY_ANALYZED = "there was no time to analyze all that had been recorded"
_NO_FIX = "None was found before racetrace was stopped."


def last_look(trace: Trace, interim: Interim, head_start: HeadStart) -> Report:
    """`interim` is what an analysis of the trace had got to, if one had begun."""
    report = interim.report or _Look(trace, head_start).report(interim)
    findings = (f if f.fix or f.no_fix else replace(f, no_fix=_NO_FIX) for f in report.findings)
    return replace(report, findings=tuple(findings))


class _Look:
    def __init__(self, trace: Trace, head_start: HeadStart) -> None:
        self._trace, self._head_start, self._start = trace, head_start, time.monotonic()
        self._pieces: list[Report] = []

    def report(self, earlier: Interim) -> Report:
        trace, whole = self._trace, Interim()
        sizes = [SMALL_WINDOW] if compiled.is_ready() else [_TINY_WINDOW, SMALL_WINDOW]
        small = event_rows(trace.files) <= sizes[0]
        if not small:
            self._sample(earlier, sizes)
        with self._until(FIRST_SECONDS if small else WHOLE_SECONDS):
            whole.report = analyze(trace, head_start=self._head_start, found=whole.found)
        if whole.report:
            with self._until(WHOLE_SECONDS):
                explain(trace, whole.report, interim=whole)
            return whole.report
        if len(whole.found) > len(earlier.found):
            with self._until(FIRST_SECONDS):
                self._pieces.append(report_on(trace, whole.found))
        return self._merged()

    def _sample(self, earlier: Interim, sizes: list[int]) -> None:
        trace, launches = self._trace, telling_launches(self._trace)
        ends = list(islice(launches, 2))
        with self._until(FIRST_SECONDS):
            for index, (rows, launch) in enumerate(product(sizes, ends)):
                self._add_window(launch, rows)
                if index == 0:  # This reads all the small tables, which a very long run makes slow.
                    self._pieces.append(report_on(trace, earlier.found))
        with self._until(WINDOW_SECONDS):
            for launch in launches:
                self._add_window(launch, sizes[0])
            tallied, _ = self._head_start.done_for(trace)
            if event_rows(trace.files[tallied:]) > 2 * BATCH_ROWS:  # Even one scan of it would take too long.
                for launch in telling_launches(trace):
                    self._add_window(launch, _LARGE_WINDOW)

    def _add_window(self, launch: int, rows: int) -> None:
        """Its gaps are not the run's, and a pedantic finding may come only of its being cut."""
        report = analyze(window_at(self._trace, launch, rows))
        self._pieces.append(replace(report, findings=report.listed(pedantic=False), gaps=()))

    def _merged(self) -> Report:
        merged = merge_reports(self._pieces)
        return Report(
            findings=tuple(replace(finding, count_exact=False) for finding in merged.findings),
            gaps=tuple(dict.fromkeys([*self._trace.gaps, *merged.gaps, PARTLY_ANALYZED])),
            unchecked=tuple(self._trace.manifest.unchecked),
            launches=max((piece.launches for piece in self._pieces), default=0),
            filtered_launches=max((piece.filtered_launches for piece in self._pieces), default=0),
            accesses=max((piece.accesses for piece in self._pieces), default=0),
        )

    @contextmanager
    def _until(self, seconds: float) -> Iterator[None]:
        """A step that fails, as on a full disk, must not cost what the others have found."""
        with suppress(Exception), time_limit(self._start + seconds - time.monotonic()):
            yield
