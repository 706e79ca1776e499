"""Small pieces of wording that the checks, the reports and the commands share."""

import os
import re
from collections.abc import Iterable
from pathlib import PurePath

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Text from a trace must not reach the terminal as a control sequence."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def short_path(file: str) -> str:
    path, here = PurePath(file), os.getcwd()  # noqa: PTH109
    return printable(str(path.relative_to(here)) if path.is_relative_to(here) else file)


def plural(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith(("s", "ch")) else "s"
    return f"{count:,} {noun}{ending}"


def line_name(file: str, line: int, home: str) -> str:
    """A line of the file `home` needs no file name."""
    return f"line {line}" if file == home else f"{PurePath(file).name}:{line}"


def capital(text: str) -> str:
    """Unlike str.capitalize, it leaves the rest alone."""
    return text[:1].upper() + text[1:]


def runs_of(numbers: Iterable[int]) -> list[range]:
    """The stretches of consecutive numbers, in order."""
    runs: list[range] = []
    for number in sorted(set(numbers)):
        start = runs.pop().start if runs and runs[-1].stop == number else number
        runs.append(range(start, number + 1))
    return runs


def run_name(run: range) -> str:
    return f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0])


def ranges(numbers: Iterable[int]) -> str:
    """0, 1, 2 and 5 give 0-2,5."""
    return ",".join(map(run_name, runs_of(numbers)))
