"""What the symbols of a picture mean."""

from collections.abc import Mapping

from rich.text import Text
from textual.geometry import Size
from textual.widget import Widget


class Legend(Widget):
    """It breaks its lines between entries, never inside one."""

    def __init__(self, meanings: Mapping[str, str]) -> None:
        super().__init__()
        self._meanings = meanings

    def show(self, meanings: Mapping[str, str]) -> None:
        self._meanings = meanings
        self.refresh(layout=True)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._lines(width))

    def render(self) -> Text:
        return Text("\n").join(self._lines(self.size.width))

    def _lines(self, width: int) -> list[Text]:
        lines: list[Text] = []
        for symbol, meaning in self._meanings.items():
            entry = Text.assemble((symbol, "bold"), (f" {meaning}", "dim"))
            if lines and len(lines[-1]) + 2 + len(entry) <= width:
                lines[-1].append("  ").append(entry)
            else:
                lines.append(entry)
        return lines
