"""A trace's report, kept in the user's cache by the trace's content and the analyzer's own."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import racetrace_trace
from racetrace_analyzer.findings import Report
from racetrace_analyzer.records import restore
from racetrace_trace.cache import cache_folder, digest, digest_files, write_atomically
from racetrace_trace.errors import RacetraceError
from racetrace_trace.progress import Progress, no_progress
from racetrace_trace.reader import Trace


def examine(trace: Trace, progress: Progress = no_progress) -> Report:
    """The full report on a trace, made afresh."""
    from racetrace_analyzer.analysis import analyze

    report = analyze(trace, progress)
    if not report.findings:
        return report

    from racetrace_analyzer.explain import explain

    return explain(trace, report, progress)


def report_for(trace: Trace, progress: Progress = no_progress) -> Report:
    """Analyzes the trace, unless that has been done. A cache that cannot be used is simply not used."""
    packages = (Path(__file__).parent, Path(racetrace_trace.__file__).parent)
    code = digest_files(
        path for package in packages for pattern in ("*.py", "*.sql") for path in package.rglob(pattern)
    )
    name = f"{digest(code, trace.fingerprint)}.json"
    with suppress(OSError, RacetraceError, ValueError, LookupError, TypeError):
        checksum, _, text = (cache_folder("reports") / name).read_text().partition("\n")
        if checksum == digest(text):
            return restore(Report, json.loads(text))

    report = examine(trace, progress)
    text = json.dumps(asdict(report))
    with suppress(OSError, RacetraceError):
        write_atomically(cache_folder("reports") / name, f"{digest(text)}\n{text}".encode())
    return report
