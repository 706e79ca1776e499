"""A file with one line marked. Only the part in view is highlighted, so its size does not matter."""

from collections.abc import Iterable
from pathlib import PurePath
from typing import ClassVar

from rich.syntax import Syntax
from rich.text import Text
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from racetrace_analyzer.findings import Change, Edit
from racetrace_analyzer.words import printable

_CHUNK_LINES = 100
_MAX_COLUMNS = 1000
_PTX_STYLES = {r"(?<![\w%$.])[a-z]\w*(?=\.|;)": "bright_cyan", r"%[\w.]+": "green", r"//.*|\.loc\s.*": "dim"}
_LEXERS = {".py": "python", ".ptx": "ptx"}


def _highlight(code: str, lexer: str) -> Text:
    if lexer != "ptx":
        return Syntax("", lexer, theme="ansi_dark").highlight(code)
    text = Text(code)  # Pygments takes the :: of today's PTX for an error.
    for pattern, style in _PTX_STYLES.items():
        text.highlight_regex(pattern, style)
    return text


class CodeView(ScrollView, can_focus=True):
    COMPONENT_CLASSES: ClassVar[set[str]] = {"code--marked"}

    def __init__(self) -> None:
        super().__init__()
        self._lines: list[str] = []
        self._numbers: list[str] = []
        self._chunks: dict[int, list[Text]] = {}
        self._row, self._lexer, self._mark, self._gutter = -1, "text", Text(), 0

    def show(self, file: str, text: str, line: int, mark: Text, edits: Iterable[Edit] = ()) -> None:
        """A fix's lines are shown where they would go."""
        lines = text.split("\n")
        numbers = [str(number) for number in range(1, len(lines) + 1)]
        for edit in sorted(edits, key=lambda edit: edit.line)[::-1]:  # Edits at one line keep their order.
            at, sign = (edit.line - 1, "+") if edit.change == Change.INSERT else (edit.line, "~")
            lines.insert(at, edit.text)
            numbers.insert(at, sign)
        self._lines, self._numbers, self._chunks, self._mark = lines, numbers, {}, mark
        self._row = numbers.index(str(line)) if str(line) in numbers else -1
        self._lexer = _LEXERS.get(PurePath(file).suffix.lower(), "cuda") if line else "text"
        self._gutter = len(str(len(lines))) + 4 if line else 0
        self.virtual_size = Size(self._gutter + min(_MAX_COLUMNS, max(map(len, lines))) + 8, len(lines))
        self._center()
        self.call_after_refresh(self._center)
        self.refresh()

    def on_resize(self) -> None:
        self._center()

    def _center(self) -> None:
        height = self.scrollable_content_region.height
        self.scroll_to(0, max(0, self._row - (height - 1) // 2), animate=False, force=True)

    def _highlighted(self, row: int) -> Text:
        chunk, within = divmod(row, _CHUNK_LINES)
        if chunk not in self._chunks:
            lines = self._lines[chunk * _CHUNK_LINES : (chunk + 1) * _CHUNK_LINES]
            code = "\n".join(printable(line[:_MAX_COLUMNS].rstrip("\r")).expandtabs(4) for line in lines)
            coloured = _highlight(code + "\n", self._lexer)
            self._chunks[chunk] = list(coloured.split("\n", allow_blank=True))
        return self._chunks[chunk][within].copy()

    def render_line(self, y: int) -> Strip:
        (left, top), width, console = self.scroll_offset, self.scrollable_content_region.width, self.app.console
        row = top + y
        if row >= len(self._lines):
            return Strip.blank(width, self.rich_style)
        number, code, marked = self._numbers[row], self._highlighted(row), row == self._row
        if not number.isdigit():
            code = Text.assemble((code.plain, "bold green"), ("  ← fix", "green"))
        digits = f"{number:>{max(self._gutter - 3, 0)}} "
        gutter = Text.assemble(self._mark or " ", (f">{digits}", "bold")) if marked else Text(f"  {digits}", "dim")
        code.stylize("bold" if marked else "")
        parts = [Strip(gutter.render(console)).crop(0, self._gutter), Strip(code.render(console)).crop(left)]
        style = self.rich_style + self.get_component_rich_style("code--marked") if marked else self.rich_style
        return Strip.join(parts).apply_style(style).crop_extend(0, width, style)
