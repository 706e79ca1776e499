"""The list of findings above a row of tabs. See docs/tui.md."""

import subprocess
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import ClassVar

from textual.app import App, ComposeResult, SuspendNotSupported
from textual.binding import Binding, BindingType
from textual.widgets import Footer, Input, Static, TabbedContent, TabPane, Tabs

from racetrace_analyzer.findings import Finding
from racetrace_analyzer.reports.text import summary
from racetrace_analyzer.words import printable
from racetrace_trace.errors import RacetraceError
from racetrace_tui.data.finding_query import query_for
from racetrace_tui.dialogs import Filters, Help, Question
from racetrace_tui.editor import editor_command
from racetrace_tui.finding_list import FindingList, Narrowing
from racetrace_tui.panes.barrier import BarrierPane
from racetrace_tui.panes.memory import MemoryPane
from racetrace_tui.panes.pane import Pane
from racetrace_tui.panes.run import RunPane
from racetrace_tui.panes.source import SourcePane
from racetrace_tui.panes.sql import SqlPane
from racetrace_tui.panes.timeline import TimelinePane
from racetrace_tui.panes.why import WhyPane
from racetrace_tui.workspace import Workspace

_PANES = (SourcePane, WhyPane, TimelinePane, MemoryPane, BarrierPane, RunPane, SqlPane)
_ON_A_FINDING = ("suppress", "edit", "to_query", "move")
_ON_THE_LIST = ("search", "filter", "clear")
_ON_THE_SOURCE = ("ptx", "stack")


class RacetraceApp(App[None]):
    TITLE = "racetrace"
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (140, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-short"), (34, "-tall")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("question_mark", "help", "Help"),
        Binding("q", "quit", "Quit"),
        Binding("slash", "search", "Search"),
        Binding("f", "filter", "Filter"),
        Binding("t", "ptx", "PTX"),
        Binding("left_square_bracket", "stack(-1)", "Stack", key_display="[ ]"),
        Binding("right_square_bracket", "stack(1)", show=False),
        Binding("o", "other_side", "Other"),
        Binding("e", "edit", "Edit"),
        Binding("s", "to_query", "SQL"),
        Binding("x", "suppress", "Suppress"),
        Binding("n", "move(1)", show=False),
        Binding("N", "move(-1)", show=False),
        Binding("p", "pedantic", show=False),
        Binding("escape", "clear", show=False),
        *(Binding(str(index + 1), f"tab({index})", show=False) for index in range(len(_PANES))),
    ]

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.animation_level = "none"  # Each frame costs a layout, also for the tabs' hidden underline.
        self._workspace, self._narrowing, self._pedantic = workspace, Narrowing(), workspace.policy.pedantic
        self._panes: list[Pane] = [pane(workspace) for pane in _PANES]
        self._summary, self._list = Static(id="summary"), FindingList()
        self._search = Input(
            placeholder="Search messages, kernels, files, source lines and ids", compact=True, id="search"
        )
        self._tabs = TabbedContent(initial=_id(SourcePane if workspace.report.listed(self._pedantic) else RunPane))

    def compose(self) -> ComposeResult:
        yield self._summary
        yield self._search
        yield self._list
        with self._tabs:
            for number, pane in enumerate(self._panes, 1):
                yield TabPane(f"{number} {pane.TITLE}", pane, id=_id(type(pane)))
        yield Footer(compact=True)

    def on_mount(self) -> None:
        self.query_one(Tabs).can_focus = False
        self._fill()

    def on_unmount(self) -> None:
        self._workspace.close()

    @property
    def _pane(self) -> Pane:
        return next((pane for pane in self._panes if _id(type(pane)) == self._tabs.active), self._panes[0])

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "other_side":
            sides = self._list.selected.sites if self._list.selected else ()
            return isinstance(self._pane, SourcePane) and len(sides) > 2
        if action in _ON_THE_SOURCE:
            return isinstance(self._pane, SourcePane) and self._list.selected is not None
        if action in _ON_A_FINDING:
            return self._pane.ABOUT_FINDING and self._list.selected is not None
        return action not in _ON_THE_LIST or self._pane.ABOUT_FINDING

    def _fill(self) -> None:
        report = self._workspace.report
        verdict = summary(report, self._pedantic, "p")[-1]
        if report.gaps and report.listed(pedantic=False):
            name, rest = verdict.divide([len("racetrace: ")])
            verdict = name.append("incomplete; ", "bold yellow") + rest
        self._summary.update(verdict)
        self._list.show(report.listed(self._pedantic or "severity" in self._narrowing.facets), self._narrowing)
        self._follow()

    def _follow(self) -> None:
        self._pane.select(self._list.selected)
        self.refresh_bindings()

    def on_option_list_option_highlighted(self) -> None:
        self._follow()

    def on_tabbed_content_tab_activated(self) -> None:
        self._list.display = self._pane.ABOUT_FINDING
        self._follow()
        self._focus_pane()

    def _focus_pane(self) -> None:
        widget = self._pane.main_widget() if self._list.selected or not self._pane.ABOUT_FINDING else None
        (widget or self._list).focus()

    def action_tab(self, index: int) -> None:
        self._open(_PANES[index])

    def _open(self, pane: type[Pane]) -> None:
        # Hiding a tab that holds the focus would pass it to a neighbour, which would bring the tab back.
        if self._tabs.active != _id(pane):
            self.set_focus(None)
            self._tabs.active = _id(pane)

    def action_move(self, step: int) -> None:
        self._list.highlighted = ((self._list.highlighted or 0) + step) % self._list.option_count

    def action_help(self) -> None:
        self.push_screen(Help())

    def action_pedantic(self) -> None:
        self._pedantic = not self._pedantic
        self._fill()
        if self._list.selected and isinstance(self._pane, RunPane):
            self._open(SourcePane)

    def action_search(self) -> None:
        self._search.display = True
        self._search.focus()

    def on_input_changed(self, event: Input.Changed) -> None:
        if event.input is self._search:
            self._narrowing = replace(self._narrowing, search=event.value.strip())
            self._fill()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if event.input is self._search:
            self._focus_pane()

    def on_input_blurred(self) -> None:
        self._search.display = False

    def action_clear(self) -> None:
        self._narrowing, self._search.value = Narrowing(), ""
        self._fill()
        self._focus_pane()

    def action_filter(self) -> None:
        def choose(facets: Mapping[str, str] | None) -> None:
            if facets is not None:
                self._narrowing = replace(self._narrowing, facets=facets)
                self._fill()

        if findings := self._workspace.report.findings:
            self.push_screen(Filters(findings, self._narrowing.facets), choose)

    def action_ptx(self) -> None:
        self.query_one(SourcePane).toggle_ptx()

    def action_stack(self, step: int) -> None:
        self.query_one(SourcePane).walk_stack(step)

    def action_other_side(self) -> None:
        self.query_one(SourcePane).next_side()

    def action_to_query(self) -> None:
        if finding := self._list.selected:
            self._open(SqlPane)
            self.query_one(SqlPane).ask(query_for(finding))

    def action_edit(self) -> None:
        if not (finding := self._list.selected):
            return
        frame = self.query_one(SourcePane).line_in_view(finding)
        try:
            with editor_command(frame.file, frame.line, self._workspace.sources.get(frame.file)) as command:
                failure = self._run_editor(command)
        except (RacetraceError, OSError, SuspendNotSupported) as error:
            failure = str(error)
        if failure:
            self._complain(failure)

    def _run_editor(self, command: list[str]) -> str | None:
        """The screen comes back only if nothing is raised while it is away."""
        with self.suspend():
            try:
                subprocess.run(command, check=False)
            except OSError as error:
                return f"cannot run {command[0]}: {error.strerror}"
        return None

    def action_suppress(self) -> None:
        if finding := self._list.selected:
            path = self._workspace.policy.suppressions.path
            question = f"Why is {finding.id} acceptable? The reason goes into {path}."
            self.push_screen(Question("Suppress this finding", question), partial(self._suppress, finding))

    def _suppress(self, finding: Finding, reason: str | None) -> None:
        if reason is None:
            return
        try:
            file = self._workspace.policy.suppressions.add(finding, reason)
        except RacetraceError as error:
            self._complain(str(error))
            return
        self._workspace.policy = replace(self._workspace.policy, suppressions=file)
        self._fill()

    def _complain(self, message: str) -> None:
        self.notify(printable(message), title="Error", severity="error", markup=False)


def _id(pane: type[Pane]) -> str:
    return pane.TITLE.lower()
