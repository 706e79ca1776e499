"""The report of a run that SIGTERM has stopped, as a time limit in CI does."""

import re
from dataclasses import replace

from racetrace_analyzer.findings import Report
from racetrace_trace.system.interrupts import TERMINATED

STOPPED = "racetrace was stopped by SIGTERM"
_ECHOES = re.compile(
    rf"the program itself failed, with exit status {TERMINATED}$|the trace was cut short|no kernel ran$"
    r"|the child process .* was killed|a traced process was lost"
)
"""Gaps that only say the same again. The signal often reaches the program too, and sooner."""


def as_stopped(report: Report) -> Report:
    gaps = (STOPPED, *(gap for gap in report.gaps if not _ECHOES.match(gap)))
    # A suppression may be for a finding that the run did not get to.
    return replace(report, gaps=gaps, stopped=True, unused_suppressions=())
