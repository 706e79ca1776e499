"""One side of a finding: its source, with the line marked and in view."""

from rich.syntax import Syntax
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import ScrollableContainer
from textual.content import Content
from textual.widgets import Static

from racetrace_analyzer.findings import Side
from racetrace_analyzer.reports.text import describe_side, printable

_CONTEXT_LINES = 200
_LEXERS = {"py": "python", "ptx": "ptx"}


class SourceView(ScrollableContainer):
    _row = 0

    def compose(self) -> ComposeResult:
        yield Static()

    def show(self, side: Side, source: str | None) -> None:
        name = side.file.rpartition("/")[2]
        self.border_title = Content(printable(f"{name}:{side.line}: {describe_side(side)}"))
        lines = (source or "").split("\n")
        if source is None or not 0 < side.line <= len(lines):
            self.query_one(Static).update(Text(printable(f"The trace does not carry this line of {side.file}.")))
            return
        first = max(1, side.line - _CONTEXT_LINES)
        code = printable("\n".join(lines[first - 1 : side.line + _CONTEXT_LINES]))
        coloured = Syntax("", _LEXERS.get(name.rpartition(".")[2], "cuda"), theme="ansi_dark").highlight(code)
        rows = []
        for number, line in enumerate(coloured.split("\n", allow_blank=True), first):
            marked = number == side.line
            gutter = (f"{'>' if marked else ' '}{number:5} ", "reverse" if marked else "dim")
            rows.append(Text.assemble(gutter, line, style="bold" if marked else ""))
        self.query_one(Static).update(Text("\n").join(rows))
        self._row = side.line - first
        self.call_after_refresh(self._center)

    def on_resize(self) -> None:
        self.call_after_refresh(self._center)

    def _center(self) -> None:
        self.scroll_to(0, self._row - (self.scrollable_content_region.height - 1) // 2, animate=False)
