"""The list of findings, and what narrows it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from rich.text import Text
from textual.content import Content
from textual.widgets import OptionList

from racetrace_analyzer.findings import Finding
from racetrace_analyzer.reports.text import SEVERITY_STYLES, heading
from racetrace_analyzer.words import printable
from racetrace_tui.words import one_line

FACETS = ("kind", "severity", "kernel", "space")


def facet_of(finding: Finding, facet: str) -> str:
    """A kernel's template instances count as one."""
    return str(getattr(finding, facet) or "none").partition("<")[0]


@dataclass(frozen=True)
class Narrowing:
    search: str = ""
    facets: Mapping[str, str] = field(default_factory=dict)

    def admits(self, finding: Finding) -> bool:
        sides = (f"{at.file}:{at.line} {(at.text or '').strip()}" for side in finding.sites for at in side.lines)
        text = " ".join([finding.id, heading(finding).plain, finding.kernel, *sides]).lower()
        found = all(word in text for word in self.search.lower().split())
        return found and all(facet_of(finding, facet) == value for facet, value in self.facets.items())

    def __str__(self) -> str:
        parts = [f"{facet}: {value}" for facet, value in self.facets.items()]
        if self.search:
            parts.append(f'"{self.search}"')
        return ", ".join(parts)


class FindingList(OptionList):
    _findings: tuple[Finding, ...] = ()
    _suffix = ""
    _marked: int | None = None

    def show(self, findings: Iterable[Finding], narrowing: Narrowing) -> None:
        """The selection stays on its finding, or else where it was."""
        selected, position = self.selected, self.highlighted or 0
        self._findings, self._marked = tuple(filter(narrowing.admits, findings)), None
        self._suffix = f" with {narrowing} (Esc clears)" if str(narrowing) else ""
        self.clear_options()
        self.add_options([self._prompt(index) for index in range(len(self._findings))])
        if self._findings:
            kept = selected in self._findings
            self.highlighted = self._findings.index(selected) if kept else min(position, len(self._findings) - 1)
        self._mark()

    @property
    def selected(self) -> Finding | None:
        return self._findings[self.highlighted] if self.highlighted is not None and self._findings else None

    def on_option_list_option_highlighted(self) -> None:
        self._mark()

    def _prompt(self, index: int) -> Text:
        finding = self._findings[index]
        lines = ",".join(str(line) for line in dict.fromkeys(side.lines[0].line for side in finding.sites[:2]) if line)
        label = (f"{finding.severity}[{finding.kind}]", SEVERITY_STYLES[finding.severity])
        marker = "> " if index == self._marked else "  "
        return Text.assemble(marker, label, (f" {lines} ", "dim"), one_line(finding.message))

    def _mark(self) -> None:
        """The selection has a marker as well as a colour."""
        previous, self._marked = self._marked, self.highlighted if self._findings else None
        for index in {previous, self._marked}:
            if index is not None:
                self.replace_option_prompt_at_index(index, self._prompt(index))
        position = "No finding" if self._marked is None else f"Finding {self._marked + 1} of {len(self._findings)}"
        self.border_title = Content(printable(position + self._suffix))
