"""Shortens what a failed compiler has printed. Later errors mostly follow from the first."""

import re

_PLACE = r"^(?!\s)(?:.*?(?:\(\d+\)|:\d+|>): |[\w+]+ +(?:.*?; )?|[\w+]+: )"
_ERROR = re.compile(
    _PLACE + r"(?:catastrophic |fatal )?(?:error|fatal)\b[^:]{0,12}:|.*: (?:undefined reference|multiple definition)"
)
_WARNING = re.compile(_PLACE + r"(?:warning|remark)\b[^:]{0,12}:|^Remark: ")
_TOTAL = re.compile(r"\d+ (?:catastrophic )?errors? detected in the compilation")
_INDENTED_OR_NOTE = re.compile(r"\s|$|.*: note\b")
_ERRORS, _ERROR_LINES, _LINES, _WIDTH = 3, 8, 30, 400


def first_errors(printed: str) -> str:
    messages = _messages(printed.strip().splitlines())
    errors = [index for index, lines in enumerate(messages) if _ERROR.match(lines[0])]
    shown = messages[: errors[_ERRORS]] if len(errors) > _ERRORS else messages
    if errors:
        start = max((index for index in range(errors[0]) if _WARNING.match(messages[index][0])), default=0)
        shown = [lines for lines in shown[start:] if not _WARNING.match(lines[0]) and not _TOTAL.match(lines[0])]
    lines = [line if len(line) <= _WIDTH else f"{line[:_WIDTH]} ..." for message in shown for line in _clipped(message)]
    if len(lines) > _LINES:
        lines[_LINES:] = [f"... and {len(lines) - _LINES:,} more lines"]
    if len(errors) > _ERRORS:
        lines.append(f"These are the first of {len(errors):,} errors.")
    return "\n".join(lines)


def _messages(lines: list[str]) -> list[list[str]]:
    """Each starts at the margin, and has its quoted source and its notes."""
    messages: list[list[str]] = []
    for line in filter(str.strip, lines):
        if messages and _INDENTED_OR_NOTE.match(line):
            messages[-1].append(line)
        else:
            messages.append([line])
    return messages


def _clipped(lines: list[str]) -> list[str]:
    """The end of a chain of instantiations is in the user's code."""
    return lines if len(lines) <= _ERROR_LINES else [*lines[: _ERROR_LINES - 2], "    ...", lines[-1]]
