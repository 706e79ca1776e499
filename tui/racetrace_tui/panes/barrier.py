"""One barrier's phases, with the arrivals and the waiters of each."""

from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widget import Widget
from textual.widgets import Static

from racetrace_analyzer.findings import Finding
from racetrace_tui.data.barriers import Barrier, barriers_of, phases
from racetrace_tui.paged_table import PAGE_ROWS, PagedTable, Rows
from racetrace_tui.panes.pane import Pane
from racetrace_tui.words import badge, one_line


def _lines(texts: list[str]) -> Text:
    return Text("\n").join(map(one_line, texts))


class BarrierPane(Pane):
    TITLE = "Barrier"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("comma", "turn(-1)", "Other barrier", key_display=", ."),
        Binding("full_stop", "turn(1)", show=False),
    ]
    _barriers: tuple[Barrier, ...] = ()
    _index = 0

    def compose(self) -> ComposeResult:
        yield Static()
        yield PagedTable()

    def main_widget(self) -> Widget:
        return self.query_one(PagedTable)

    async def fill(self, finding: Finding | None) -> None:
        assert finding
        self._barriers, self._index = (), 0
        self.query_one(PagedTable).fill([], [])
        self.query_one(Static).update(Text("Reading the trace…", "dim"))
        self._barriers = tuple(await self.workspace.views.call(partial(barriers_of, finding)))
        await self._show()

    def action_turn(self, step: int) -> None:
        if self._barriers:
            self._index = (self._index + step) % len(self._barriers)
            self.load(self._show)

    async def _show(self) -> None:
        if not self._barriers:
            self.query_one(Static).update("No barrier has a part in this finding.")
            return
        barrier = self._barriers[self._index]

        async def page(skip: int) -> Rows:
            rows = await self.workspace.views.call(partial(phases, barrier, skip, PAGE_ROWS))
            return [
                (
                    Text().join(badge(ord(side) - ord("A")) for side in sides),
                    phase,
                    _lines(arrivals),
                    size,
                    _lines(waiters),
                )
                for sides, phase, arrivals, size, waiters in rows
            ]

        where = (
            f" in block {barrier.events[-1].block} ({self._index + 1} of {len(self._barriers)}); numbers are threads"
        )
        lines = [Text.assemble(one_line(barrier.name, "bold"), (where, "dim"))]
        self.query_one(Static).update(Text("\n").join(lines + [one_line(text, "bold red") for text in barrier.stuck]))
        self.query_one(PagedTable).fill(["", "phase", "arrivals", "bytes", "waiters"], await page(0), page)
