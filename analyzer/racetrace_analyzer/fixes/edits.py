"""Writes a proposal down: as lines of the user's source, and as a sentence."""

import re

from racetrace_analyzer.findings import Change, Edit, Fix
from racetrace_analyzer.fixes.outline import Language
from racetrace_analyzer.fixes.proposals import Insert, Proposal, Rewrite
from racetrace_analyzer.fixes.sources import Sources
from racetrace_analyzer.words import capital, line_name

_TRITON_ALIAS = re.compile(r"^\s*(?:import triton\.|from triton import )language as (\w+)", re.MULTILINE)


def written_fix(sources: Sources, changes: Proposal, home: str, checked: str) -> Fix:
    """`home` is the file whose lines need no file name."""

    def source_order(numbered: tuple[int, Insert | Rewrite]) -> tuple[int, int, int]:
        """Of two insertions beside one statement, the later was put farther from it."""
        number, change = numbered
        if isinstance(change, Rewrite):
            return change.line, 2, 0
        point = change.point
        return (point.beside + 1, 0, number) if point.after else (point.beside, 1, -number)

    edits = [(change, edit_of(sources, change)) for _, change in sorted(enumerate(changes), key=source_order)]
    message = ", and ".join(_phrase(change, edit, home) for change, edit in edits)
    return Fix(f"{capital(message)}.", tuple(edit for _, edit in edits), checked)


def edit_of(sources: Sources, change: Insert | Rewrite) -> Edit:
    if isinstance(change, Rewrite):
        return Edit(Change.REPLACE, change.file, change.line, change.text)
    point, lines = change.point, sources.lines(change.point.file)
    own = lines[point.statement.first - 1 : point.statement.last]
    model = next((line for line in own if not line.lstrip().startswith("#")), own[0])
    text = change.instruction.texts[point.language]
    if point.language == Language.TRITON:
        alias = _TRITON_ALIAS.search("\n".join(lines))
        text = text.replace("tl.", f"{alias[1] if alias else 'triton.language'}.")
    line = point.beside + 1 if point.after else point.beside
    indent = model.removesuffix(model.lstrip())
    return Edit(Change.INSERT, point.file, line, indent + text)


def _phrase(change: Insert | Rewrite, edit: Edit, home: str) -> str:
    if isinstance(change, Rewrite):
        what = f"lower the count to {change.counts[1]}" if change.counts else "widen the scope"
        return f"{what} at {line_name(edit.file, edit.line, home)}"
    place = line_name(edit.file, change.point.beside, home)
    name = re.sub(r'^asm volatile\("(.*)" :::.*', r"\1", edit.text.strip()).rstrip(";").replace(";", " and")
    return f"insert {name} {'after' if change.point.after else 'before'} {place}"
