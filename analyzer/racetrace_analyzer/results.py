"""A trace's report, kept in the user's cache by the trace's content and the analyzer's own."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import racetrace_trace
from racetrace_analyzer.findings import Finding, Frame, Kind, Place, Report, Severity, Side
from racetrace_trace.cache import cache_folder, digest, digest_files, write_atomically
from racetrace_trace.errors import RacetraceError
from racetrace_trace.progress import Progress, no_progress
from racetrace_trace.reader import Trace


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
            return _report(json.loads(text))

    from racetrace_analyzer.analysis import analyze

    report = analyze(trace, progress)
    text = json.dumps(asdict(report))
    with suppress(OSError, RacetraceError):
        write_atomically(cache_folder("reports") / name, f"{digest(text)}\n{text}".encode())
    return report


def _report(data: dict[str, Any]) -> Report:
    data.update(findings=tuple(map(_finding, data["findings"])))
    data.update(gaps=tuple(data["gaps"]), unchecked=tuple(data["unchecked"]))
    return Report(**data)


def _finding(data: dict[str, Any]) -> Finding:
    data.update(kind=Kind(data["kind"]), severity=Severity(data["severity"]))
    data.update(sites=tuple(map(_side, data["sites"])), place=data["place"] and Place(**data["place"]))
    return Finding(**data)


def _side(data: dict[str, Any]) -> Side:
    data.update(block=tuple(data["block"]), thread=tuple(data["thread"]))
    data.update(stack=tuple(Frame(**frame) for frame in data["stack"]))
    return Side(**data)
