"""The list of findings."""

from textual.widgets import OptionList

from racetrace_analyzer.findings import Finding
from racetrace_analyzer.reports.text import heading


class FindingList(OptionList):
    BORDER_TITLE = "Findings"
    _findings: tuple[Finding, ...] = ()

    def show(self, findings: tuple[Finding, ...]) -> None:
        self._findings = findings
        self.clear_options()
        self.add_options([heading(finding) for finding in findings])
        if findings:
            self.highlighted = 0
            self.focus()

    @property
    def selected(self) -> Finding | None:
        return None if self.highlighted is None else self._findings[self.highlighted]
