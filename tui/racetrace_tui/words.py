"""Short forms that several panes use."""

from pathlib import PurePath
from string import ascii_uppercase

from rich.text import Text

from racetrace_analyzer.words import printable

SIDE_STYLES = ("bold reverse yellow", "bold reverse cyan")


def letter(index: int) -> str:
    """Each side of a finding goes by a letter in every pane."""
    return ascii_uppercase[index % len(ascii_uppercase)]


def badge(index: int) -> Text:
    return Text(letter(index), SIDE_STYLES[index % len(SIDE_STYLES)])


def one_line(text: str, style: str = "") -> Text:
    """Text from a trace, which must be neither markup nor a control sequence."""
    return Text(printable(text).replace("\n", " "), style)


def place(file: str, line: int) -> str:
    return f"{PurePath(file).name}:{line}"
