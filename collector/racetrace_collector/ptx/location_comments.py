"""Triton 3.6 and older name the callers of inlined code only in a comment. This makes directives of those.

.loc 1 6 16  // kernel.py:6:16 @[ kernel.py:9:15 @[ kernel.py:14:22 ] ]
"""

import re
from collections import defaultdict

_FILE = re.compile(r'^[ \t]*\.file[ \t]+(\d{1,9})[ \t]+"(?:[^"\n]*/)?([^"/\n]*)"', re.MULTILINE)
_LOC = re.compile(r"^[ \t]*\.loc[ \t]+(\d+[ \t]+\d+[ \t]+\d+)[ \t]*//[^@\n]*(@\[.*)", re.MULTILINE)
_CALLER = re.compile(r"@\[ (?:[^@\n]*/)?([^@/\n]*?):(\d{1,9})(?::(\d{1,9}))?(?= [@\]])")
NAMELESS = "$nameless"
"""Stands for the label of a function's name, which the comment does not give."""


def spell_out_callers(text: str) -> str:
    """Every line keeps its number."""
    if " @[ " not in text:
        return text
    files: dict[str, list[str]] = defaultdict(list)
    for index, name in _FILE.findall(text):
        files[name].append(index)

    def directives(match: re.Match[str]) -> str:
        positions: list[str] = []
        for name, line, column in reversed(_CALLER.findall(match[2])):
            # The comment has no folders. The kernel's file is listed first, and another that is in doubt is left out.
            if len(files[name]) == 1 or (files[name] and not positions):
                positions.append(f"{files[name][0]} {line} {column or 0}")
        positions.append(match[1])
        inner = zip(positions[1:], positions, strict=False)
        return f".loc {positions[0]}" + "".join(
            f" .loc {position}, function_name {NAMELESS}, inlined_at {caller}" for position, caller in inner
        )

    return _LOC.sub(directives, text)
