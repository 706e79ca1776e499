"""Variations of the ordering rules. A race that one of them removes tells what the program is missing."""

from enum import Flag, auto

from racetrace_analyzer.catalog import Site
from racetrace_trace.vocabulary import Op, Scope


class Assume(Flag):
    NOTHING = 0
    SHUFFLES_FORWARD = auto()
    """A shuffle passes on what its source lane had acquired from other warps."""
    PRODUCTION = auto()
    """What shipping libraries count on: mbarriers reach the cluster, a warpgroup completes a wgmma together, and a
    thread's tensor core does not overwrite what its own earlier product still reads."""
    READS_ACQUIRE = auto()
    """Every strong read is followed by an acquiring fence."""
    WIDE_SCOPES = auto()
    """Every strong operation has the scope of the whole device."""
    EXECUTION = auto()
    """Execution order: whatever makes one thread wait for another is an edge. It never orders data."""

    def scope(self, site: Site) -> Scope:
        if site.scope and self & (Assume.WIDE_SCOPES | Assume.EXECUTION):
            return Scope.SYS
        return max(site.scope, Scope.CLUSTER) if site.op == Op.BARRIER and Assume.PRODUCTION in self else site.scope

    def acquires(self, site: Site) -> bool:
        return site.semantics.acquires or bool(self & (Assume.READS_ACQUIRE | Assume.EXECUTION))

    def releases(self, site: Site) -> bool:
        return site.semantics.releases or Assume.EXECUTION in self
