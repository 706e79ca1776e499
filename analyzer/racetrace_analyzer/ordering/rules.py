"""Variations of the ordering rules. A race that one of them removes tells what the program is missing."""

from enum import Flag, auto
from functools import cached_property

from racetrace_analyzer.sites import Site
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

    @cached_property
    def _all_wide(self) -> bool:
        """Operations on flags are slow, and a replay asks these at every event."""
        return bool(self & (Assume.WIDE_SCOPES | Assume.EXECUTION))

    @cached_property
    def _all_acquire(self) -> bool:
        return bool(self & (Assume.READS_ACQUIRE | Assume.EXECUTION))

    def scope(self, site: Site) -> Scope:
        if site.scope and self._all_wide:
            return Scope.SYS
        return max(site.scope, Scope.CLUSTER) if site.op == Op.BARRIER and Assume.PRODUCTION in self else site.scope

    def acquires(self, site: Site) -> bool:
        return self._all_acquire or site.semantics.acquires

    def releases(self, site: Site) -> bool:
        return site.semantics.releases or Assume.EXECUTION in self
