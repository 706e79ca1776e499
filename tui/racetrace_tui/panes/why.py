"""The whole explanation, in the words of the text report."""

from collections.abc import Container

from rich.console import Group
from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.widget import Widget
from textual.widgets import Static

from racetrace_analyzer.findings import Finding
from racetrace_analyzer.reports.notes import describe_side, notes
from racetrace_analyzer.reports.text import edit_lines, heading
from racetrace_tui.panes.pane import Pane
from racetrace_tui.words import badge, one_line, place


def notes_table(finding: Finding, labels: Container[str] | None = None) -> Table:
    """With `labels` it has only those notes, and leaves the lines of the fix to the source above it."""
    table = Table.grid(padding=(0, 1))
    table.add_column(justify="right", no_wrap=True)
    table.add_column(overflow="fold")
    for label, text in notes(finding):
        if labels is None or label in labels:
            lines = [Text(text), *(edit_lines(finding) if label == "fix" and labels is None else ())]
            table.add_row(Text(f"{label}:", "bold green" if label == "fix" else "bold"), Text("\n").join(lines))
    return table


class WhyPane(Pane):
    TITLE = "Why"

    def compose(self) -> ComposeResult:
        with VerticalScroll():
            yield Static()

    def main_widget(self) -> Widget:
        return self.query_one(VerticalScroll)

    async def fill(self, finding: Finding | None) -> None:
        assert finding
        sides = [
            Text.assemble(
                badge(index), one_line(f" {place(side.lines[0].file, side.lines[0].line)}: {describe_side(side)}")
            )
            for index, side in enumerate(finding.sites)
        ]
        self.query_one(Static).update(Group(heading(finding), *sides, notes_table(finding)))
        self.main_widget().scroll_home(animate=False)
