"""Lists a trace's findings and shows the source of both sides."""

from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, VerticalScroll
from textual.widgets import Footer, OptionList, Static

from racetrace_analyzer.findings import Finding, Report
from racetrace_analyzer.reports.text import notes, summary
from racetrace_trace.reader import Trace
from racetrace_tui.finding_list import FindingList
from racetrace_tui.source_view import SourceView

_SIDE_BY_SIDE_COLUMNS = 140


class FindingsApp(App[None]):
    TITLE = "racetrace"
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (_SIDE_BY_SIDE_COLUMNS, "-wide")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q", "quit", "Quit"),
        Binding("tab", "app.focus_next", "Next pane", priority=True),
        Binding("p", "toggle_pedantic", "Pedantic findings"),
    ]

    def __init__(self, trace: Trace, report: Report) -> None:
        super().__init__()
        self._report, self._pedantic = report, False
        with trace.connect() as db:
            self._sources: dict[str, str] = dict(db.sql("SELECT file, text FROM sources").fetchall())

    def compose(self) -> ComposeResult:
        yield Static(id="summary")
        yield FindingList()
        with Container(id="sides"):
            yield SourceView()
            yield SourceView()
        with VerticalScroll(id="details"):
            yield Static(id="notes")
        yield Footer()

    def on_mount(self) -> None:
        self._fill()

    def action_toggle_pedantic(self) -> None:
        self._pedantic = not self._pedantic
        self._fill()

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        if finding := self.query_one(FindingList).selected:
            self._show(finding)

    def _fill(self) -> None:
        findings = self._report.listed(self._pedantic)
        self.query_one("#summary", Static).update(Text("\n").join(summary(self._report, self._pedantic, "the p key")))
        self.screen.set_class(not findings, "-empty")
        self.query_one(FindingList).show(findings)

    def _show(self, finding: Finding) -> None:
        for index, view in enumerate(self.query(SourceView)):
            view.display = index < len(finding.sites)
            if view.display:
                view.show(finding.sites[index], self._sources.get(finding.sites[index].file))
        lines = (Text.assemble((f"{label}: ", "bold"), text) for label, text in notes(finding))
        self.query_one("#notes", Static).update(Text("\n").join(lines))
