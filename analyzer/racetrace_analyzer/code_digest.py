"""Tells one version of the analyzer from another."""

from pathlib import Path

import racetrace_trace
from racetrace_trace.system.cache import digest_files


def code_digest() -> str:
    """Of all that decides a report, apart from the trace."""
    packages = (Path(__file__).parent, Path(racetrace_trace.__file__).parent)
    return digest_files(
        path for package in packages for pattern in ("*.py", "*.sql") for path in package.rglob(pattern)
    )
