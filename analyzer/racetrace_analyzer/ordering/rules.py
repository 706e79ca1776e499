"""Variations of the ordering rules. A race that one of them removes tells what the program is missing."""

from enum import Flag, auto

from racetrace_analyzer.catalog import Site
from racetrace_trace.vocabulary import Scope


class Assume(Flag):
    NOTHING = 0
    SHUFFLES_FORWARD = auto()
    """A shuffle passes on what its source lane had acquired from other warps."""
    READS_ACQUIRE = auto()
    """Every strong read is followed by an acquiring fence."""
    WIDE_SCOPES = auto()
    """Every strong operation has the scope of the whole device."""

    def scope(self, site: Site) -> Scope:
        return Scope.SYS if site.scope and Assume.WIDE_SCOPES in self else site.scope
