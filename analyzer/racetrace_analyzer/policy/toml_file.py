"""A TOML file that a user wrote, and the line of a mistake in it."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from racetrace_trace.errors import RacetraceError

_POSITION = re.compile(r" \(at (?:line (\d+), column \d+|end of document)\)$")


def one_of(word: str, choices: Iterable[str]) -> str:
    """Advice for a word that is not among the choices."""
    from difflib import get_close_matches

    names = list(choices)
    close = get_close_matches(word.lower(), names, 1)
    return f"Did you mean `{close[0]}`?" if close else f"Use one of {', '.join(names)}."


class TomlFile:
    def __init__(self, path: Path, text: str) -> None:
        import tomllib  # Most runs have no such file.

        self.path, self.lines = path, text.split("\n")
        try:
            self.content = tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            position = _POSITION.search(str(error))
            line = position[1] if position and position[1] else text.rstrip().count("\n") + 1
            raise RacetraceError(f"{path}:{line}: this is not valid TOML: {_POSITION.sub('', str(error))}") from None

    def error(self, message: str, *keys: str | int) -> RacetraceError:
        return RacetraceError(f"{self.path}:{self.line_of(*keys)}: {message}")

    def line_of(self, *keys: str | int) -> int:
        """tomllib keeps no positions, so this looks for the shortest start of the file that holds the value."""
        return bisect_left(range(len(self.lines)), True, key=lambda last: self._holds(last, keys)) + 1

    def _holds(self, last: int, keys: tuple[str | int, ...]) -> bool:
        import tomllib

        for end in range(last + 1, len(self.lines) + 1):
            try:
                value: Any = tomllib.loads("\n".join(self.lines[:end]))
                for key in keys:
                    value = value[key]
            except tomllib.TOMLDecodeError:
                continue  # The cut fell inside a value of several lines.
            except LookupError:
                return False
            break
        return True
