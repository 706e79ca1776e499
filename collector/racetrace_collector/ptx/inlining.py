"""Turns a function's .loc directives into inline stacks.

A directive names its caller only by file, line and column, and nvcc spells out each caller's own callers just
once. When a library function is inlined twice, later directives fit both copies, and the choice is a best guess.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import islice, pairwise

from racetrace_collector.ptx.limits import MAX_INLINE_DEPTH
from racetrace_collector.ptx.syntax import Location

Position = tuple[int, int, int]
_RECENT_COPIES = 8


@dataclass(frozen=True)
class Directive:
    position: Position
    function: str | None
    caller: Position | None
    instruction: int
    """How many instructions precede it."""


def resolve_locations(directives: list[Directive]) -> list[Location | None]:
    """The location in force after each directive."""
    # A directive that is followed at once by its callee spells out one frame.
    spelled = {
        index: (outer.position, inner.function)
        for index, (outer, inner) in enumerate(pairwise(directives))
        if inner.caller == outer.position and inner.instruction == outer.instruction
    }
    totals, seen = Counter[object](spelled.values()), Counter[object]()
    copies: dict[object, dict[Location, None]] = defaultdict(dict)
    latest: dict[Position, Location] = {}
    found: list[Location | None] = []
    previous = current = None
    for index, directive in enumerate(directives):
        frame, call = spelled.get(index), (directive.caller, directive.function)
        if directive.caller is None:
            parent = None
        elif index - 1 in spelled:
            parent = previous
        elif frame and totals[frame] == totals[call] and seen[frame] < len(copies[call]):
            parent = list(copies[call])[seen[frame]]  # Once for each copy, so in the order of the copies.
        else:
            fallback = latest.get(directive.caller) or Location(*directive.caller)
            recent = islice(reversed(copies[call]), _RECENT_COPIES)
            parent = max(recent, key=lambda copy: _common_frames(copy, previous), default=fallback)
        if parent and parent.depth >= MAX_INLINE_DEPTH:
            parent = parent.inlined_at
        depth = parent.depth + 1 if parent else 1
        previous = latest[directive.position] = Location(*directive.position, directive.function, parent, depth)
        if frame:
            seen[frame] += 1
            copies[frame][previous] = None
        # Line 0 marks code that the compiler merged from several lines: the nearest real line is the best guess.
        current = previous if previous.line else current
        found.append(current)
    return found


def _outermost_first(location: Location | None) -> list[Position]:
    positions = []
    while location:
        positions.append((location.file, location.line, location.column))
        location = location.inlined_at
    return positions[::-1]


def _common_frames(first: Location, second: Location | None) -> int:
    pairs = list(zip(_outermost_first(first), _outermost_first(second), strict=False))
    return next((depth for depth, (a, b) in enumerate(pairs) if a != b), len(pairs))
