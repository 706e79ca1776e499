"""The small windows: help, filters and a one-line question."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList, Static

from racetrace_analyzer.findings import Finding
from racetrace_tui.finding_list import FACETS, facet_of
from racetrace_tui.words import one_line

_KEYS = {
    "Everywhere": {
        "1 to 7, Tab": "Choose a tab; move between its parts",
        "n  N": "The next or the previous finding",
        "/  f  p  Esc": "Search; filter; list pedantic findings; clear",
        "e  x": "Open the line in $EDITOR; suppress this finding",
        "s": "Turn this finding into a query",
        "?  q": "This help; quit. The mouse clicks and scrolls",
    },
    "Source": {
        "t  [  ]": "Switch to PTX; go into or out of the inline stack",
        "o": "Show another side, if there are more than two",
    },
    "Timeline": {"← →  a  b": "Step through events; jump to side A or B"},
    "Memory": {"arrows  + -  w": "Choose an address; zoom; show the whole launch"},
    "Barrier": {",  .": "The previous or the next barrier"},
    "SQL": {
        "Ctrl-R  Esc": "Run; cancel the query, or else leave the editor",
        "Ctrl-S  Enter": "Save the query; use an entry of the sidebar",
    },
}


class Help(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,question_mark", "dismiss", "Close")]

    def compose(self) -> ComposeResult:
        lines = [
            Text.assemble((f"{'' if index else group:11}", "dim"), (f"{keys:15}", "bold"), meaning)
            for group, entries in _KEYS.items()
            for index, (keys, meaning) in enumerate(entries.items())
        ]
        with VerticalScroll(classes="dialog") as window:
            window.border_title, window.border_subtitle = "Keys", "Esc closes"
            yield Static(Text("\n").join(lines))

    def on_click(self) -> None:
        self.dismiss()


class Filters(ModalScreen[Mapping[str, str]]):
    """Choosing a value sets its filter, and choosing it again clears it."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss", "Close")]

    def __init__(self, findings: Sequence[Finding], chosen: Mapping[str, str]) -> None:
        super().__init__()
        self._chosen = chosen
        self._counts = Counter((facet, facet_of(finding, facet)) for facet in FACETS for finding in findings)

    def compose(self) -> ComposeResult:
        options = OptionList(
            *(
                one_line(f"[{'x' if self._chosen.get(facet) == value else ' '}] {facet:9}{value} ({count})")
                for (facet, value), count in self._counts.items()
            ),
            classes="dialog",
        )
        options.border_title, options.border_subtitle = "Show only", "Enter sets or clears, Esc closes"
        yield options

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        event.stop()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        facet, value = list(self._counts)[event.option_index]
        others = {name: kept for name, kept in self._chosen.items() if name != facet}
        self.dismiss(others if self._chosen.get(facet) == value else others | {facet: value})


class Question(ModalScreen[str]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss", "Cancel")]

    def __init__(self, title: str, question: str) -> None:
        super().__init__()
        self._title, self._question = title, question

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as window:
            window.border_title, window.border_subtitle = self._title, "Enter confirms, Esc cancels"
            yield Static(one_line(self._question))
            yield Input()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if event.value.strip():
            self.dismiss(event.value)
