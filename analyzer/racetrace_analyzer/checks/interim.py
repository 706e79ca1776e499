"""What an analysis has so far, for whoever has to stop it."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from racetrace_analyzer.findings import Report

if TYPE_CHECKING:
    from racetrace_analyzer.checks.jobs import Outcome


@dataclass
class Interim:
    found: "Outcome" = field(default_factory=list)
    report: Report | None = None
    """Once the verdict stands. Explanations and fixes are added as they are found."""
