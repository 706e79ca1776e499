"""The findings of an earlier report."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from racetrace_analyzer.findings import Finding, Severity
from racetrace_trace.errors import RacetraceError
from racetrace_trace.system.text import read_text

_ADVICE = "A baseline is a report that racetrace wrote with --format json or --format sarif."


@dataclass(frozen=True)
class Baseline:
    severities: Mapping[str, Severity] = field(default_factory=dict)
    """By id."""
    former: Mapping[str, Severity] = field(default_factory=dict)
    """Those of a report from before ids told call sites apart. Each stands for every finding on its lines."""

    def holds(self, finding: Finding) -> bool:
        """A finding that has become worse is new."""
        known = [self.severities.get(finding.id), *map(self.former.get, finding.former_ids)]
        return any(severity.rank <= finding.severity.rank for severity in known if severity)


class _Entry(NamedTuple):
    id: str
    severity: Severity
    by_call_site: bool


def load_baseline(path: Path) -> Baseline:
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise RacetraceError(f"{path}:{error.lineno}: this is not JSON: {error.msg}. {_ADVICE}") from None
    except (RecursionError, ValueError):
        content = None
    try:
        entries = list(_sarif_entries(content) if "runs" in content else _json_entries(content))
        return Baseline(
            {entry.id: entry.severity for entry in entries},
            {entry.id: entry.severity for entry in entries if not entry.by_call_site},
        )
    except (LookupError, TypeError, ValueError):
        raise RacetraceError(f"{path} is not a report. {_ADVICE}") from None


def _json_entries(content: Any) -> Iterator[_Entry]:
    for finding in content["findings"] + content.get("baselined", []):
        yield _Entry(finding["id"], Severity(finding["severity"]), "former_ids" in finding)


def _sarif_entries(content: Any) -> Iterator[_Entry]:
    from racetrace_analyzer.reports.sarif import FINGERPRINT, FORMER_IDS, LEVELS

    severities = {level: severity for severity, level in LEVELS.items()}
    for result in (result for run in content["runs"] for result in run["results"]):
        identity, severity = result["fingerprints"][FINGERPRINT], severities[result["level"]]
        yield _Entry(identity, severity, FORMER_IDS in result.get("properties", ()))
