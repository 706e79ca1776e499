"""The JSON report. Fields may be added, never removed or changed."""

import json
from dataclasses import asdict

from racetrace_analyzer.findings import Report, Severity


def render_json(report: Report, pedantic: bool) -> str:
    summary = {
        "launches": report.launches,
        "accesses": report.accesses,
        "errors": report.total(Severity.ERROR),
        "warnings": report.total(Severity.WARNING),
        "pedantic": report.total(Severity.PEDANTIC),
    }
    findings = [asdict(finding) for finding in report.listed(pedantic)]
    content = {"complete": report.complete, "gaps": report.gaps, "unchecked": report.unchecked, "summary": summary}
    return json.dumps({**content, "findings": findings}, indent=2)
