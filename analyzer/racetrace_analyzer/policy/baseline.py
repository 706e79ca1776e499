"""The findings of an earlier report."""

import json
from pathlib import Path

from racetrace_analyzer.findings import Severity
from racetrace_analyzer.policy.files import read_text
from racetrace_analyzer.reports.sarif import FINGERPRINT, LEVELS
from racetrace_trace.errors import RacetraceError

_ADVICE = "A baseline is a report that racetrace wrote with --format json or --format sarif."


def load_baseline(path: Path) -> dict[str, Severity]:
    """Each finding's severity, by its id."""
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise RacetraceError(f"{path}:{error.lineno}: this is not JSON: {error.msg}. {_ADVICE}") from None
    except (RecursionError, ValueError):
        content = None
    try:
        if "runs" in content:
            severities = {level: severity for severity, level in LEVELS.items()}
            results = [result for run in content["runs"] for result in run["results"]]
            return {result["fingerprints"][FINGERPRINT]: severities[result["level"]] for result in results}
        return {f["id"]: Severity(f["severity"]) for f in content["findings"] + content.get("baselined", [])}
    except (LookupError, TypeError, ValueError):
        raise RacetraceError(f"{path} is not a report. {_ADVICE}") from None
