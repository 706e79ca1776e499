"""What the search finds."""

from dataclasses import dataclass
from enum import IntEnum

from racetrace_analyzer.catalog import Event
from racetrace_analyzer.conflicts import columns as c
from racetrace_analyzer.ordering.rules import Assume
from racetrace_trace.vocabulary import Space


class Nature(IntEnum):
    PLAIN = c.PLAIN
    EQUAL_STORES = c.EQUAL_STORES
    UNUSED_LOAD = c.UNUSED_LOAD
    ONLY_VOLATILE = c.ONLY_VOLATILE
    IN_FLIGHT = c.IN_FLIGHT
    NO_PROXY_FENCE = c.NO_PROXY_FENCE
    STALE_READ = c.NATURES
    """Order does not matter to it, so it does not come from the sweep."""


@dataclass(frozen=True)
class Example:
    first: Event
    second: Event
    address: int


@dataclass(frozen=True)
class Race:
    """All the racing pairs of one nature between two sites, in one unit."""

    space: Space
    nature: Nature
    pairs: int
    exact: bool
    examples: tuple[Example, Example]
    """The first pair, and the one whose threads are farthest apart."""
    cure: Assume
    """The first assumption under which none of these pairs would race, if there is one."""

    @property
    def tolerated(self) -> bool:
        return self.cure.tolerated
