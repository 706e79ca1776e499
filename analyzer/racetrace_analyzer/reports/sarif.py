"""The SARIF 2.1.0 report, for code scanning services and editors."""

import json
import os
from itertools import groupby
from pathlib import Path
from urllib.parse import quote

from racetrace_analyzer.findings import Change, Edit, Finding, Fix, Kind, Report, Severity
from racetrace_analyzer.reports.notes import describe_side, notes
from racetrace_analyzer.reports.words import printable

FINGERPRINT = "racetraceId/v1"
FORMER_IDS = "formerIds"
LEVELS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.PEDANTIC: "note"}
_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_ROOT = "%SRCROOT%"
_RULES = {
    "data-race": "Conflicting accesses that nothing orders",
    "barrier-phase": "A barrier can be in another phase than its user expects",
    "barrier-divergence": "Threads that must reach one barrier together reach different ones, or a mask is wrong",
    "deadlock": "No thread can go on",
    "invalid-access": "An access is out of bounds, misaligned, or to memory that may be gone",
    "assert-failed": "A device assertion or a trap fired",
    "assert-race": "Another thread's fault can hide the message of a failed assertion",
}
_Object = dict[str, object]


def render_sarif(report: Report, pedantic: bool) -> str:
    """Suppressed findings are left out, because not every service honours SARIF's own mark for them."""
    from importlib.metadata import version

    root = next((folder for folder in (Path.cwd(), *Path.cwd().parents) if (folder / ".git").exists()), Path.cwd())
    state = {"baselineState": "new"} if report.baselined else {}
    results = [_result(finding, root) | state for finding in report.listed(pedantic)]
    results += [_result(finding, root) | {"baselineState": "unchanged"} for finding in report.baselined]
    rules = [{"id": kind, "shortDescription": {"text": _RULES[kind]}} for kind in Kind]
    invocation = {
        "executionSuccessful": report.complete,
        "exitCode": report.exit_code,
        "toolExecutionNotifications": [
            *({"level": "error", "message": _message(f"incomplete: {gap}")} for gap in report.gaps),
            *({"level": "note", "message": _message(f"not checked: {what}")} for what in report.unchecked),
        ],
        "toolConfigurationNotifications": [
            {"level": "warning", "message": _message(f"unused suppression: {entry}")}
            for entry in report.unused_suppressions
        ],
    }
    run = {
        "tool": {"driver": {"name": "racetrace", "version": version("racetrace"), "rules": rules}},
        "originalUriBaseIds": {_ROOT: {"uri": root.as_uri().rstrip("/") + "/"}},
        "invocations": [invocation],
        "results": results,
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2)


def _message(text: str) -> _Object:
    """In a message, braces would be a placeholder and brackets could be a link (SARIF 3.11.5 and 3.11.6)."""
    text = printable(text).replace("{", "{{").replace("}", "}}")
    if "](" in text:
        text = text.replace("\\", "\\\\").replace("[", "\\[").replace("]", "\\]")
    return {"text": text}


def _artifact(file: str, root: Path) -> _Object:
    path = Path(os.path.normpath(Path.cwd() / file))
    if not path.is_relative_to(root):
        return {"uri": path.as_uri()}
    return {"uri": quote(os.fsencode(path.relative_to(root))), "uriBaseId": _ROOT}


def _location(file: str, line: int, words: str, root: Path) -> _Object:
    region = {"region": {"startLine": line}} if line > 0 else {}
    physical = {"physicalLocation": {"artifactLocation": _artifact(file, root), **region}} if file else {}
    return {**physical, "message": _message(words)}


def _result(finding: Finding, root: Path) -> _Object:
    first, *related = (_location(side.file, side.line, describe_side(side), root) for side in finding.sites)
    if miss := finding.explanation and finding.explanation.near_miss:
        related.append(_location(miss.file, miss.line, miss.message, root))
    return {
        "ruleId": finding.kind,
        "ruleIndex": list(Kind).index(finding.kind),
        "level": LEVELS[finding.severity],
        "message": _message("\n".join([finding.message, *(f"{label}: {text}" for label, text in notes(finding))])),
        "locations": [first | {"logicalLocations": [{"name": finding.kernel, "kind": "function"}]}],
        "relatedLocations": [{"id": number, **location} for number, location in enumerate(related, 1)],
        "fingerprints": {FINGERPRINT: finding.id},
        "partialFingerprints": {FINGERPRINT: finding.id},
        "properties": {"space": finding.space, "count": finding.count, FORMER_IDS: finding.former_ids},
        **({"fixes": [_fix(finding.fix, root)]} if finding.fix else {}),
    }


def _fix(fix: Fix, root: Path) -> _Object:
    changes = [
        {"artifactLocation": _artifact(file, root), "replacements": [_replacement(edit) for edit in edits]}
        for file, edits in groupby(sorted(fix.edits, key=lambda e: (e.file, e.line)), key=lambda edit: edit.file)
    ]
    return {"description": _message(fix.message), "artifactChanges": changes}


def _replacement(edit: Edit) -> _Object:
    if edit.change == Change.REPLACE:
        return {"deletedRegion": {"startLine": edit.line}, "insertedContent": {"text": edit.text}}
    start = {"startLine": edit.line, "startColumn": 1, "endColumn": 1}
    return {"deletedRegion": start, "insertedContent": {"text": f"{edit.text}\n"}}
