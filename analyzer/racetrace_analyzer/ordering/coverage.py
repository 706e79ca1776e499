"""Which accesses a fence covers (ISA 9.7.13.4). One replay serves accesses that all fences treat alike."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from racetrace_analyzer.ordering.clocks import RANK_PLANES
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.threads import Warp
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import MAX_CLUSTER, Covers, Semantics, Space, SyncKind

FENCES = frozenset((SyncKind.FENCE, SyncKind.PROXY_FENCE))
_SPACES: dict[int, Space] = {
    Covers.GLOBAL: Space.GLOBAL,
    Covers.SHARED: Space.SHARED,
    Covers.OWN_SHARED: Space.SHARED,
    Covers.TENSOR: Space.TENSOR,
}


@dataclass(frozen=True)
class Served:
    space: Space
    ranks: range = range(MAX_CLUSTER)
    """The blocks whose shared memory it is."""
    inits: bool = False
    """Whether it is mbarrier.init that is to be ordered."""

    def is_covered(self, warp: Warp, fence: Row) -> bool:
        if fence.target == Covers.OWN_SHARED and warp.rank not in self.ranks:
            return False
        return fence.target == Covers.ALL or _SPACES.get(fence.target) == self.space


def ranks_at_once(events: pa.Table, sites: Mapping[int, Site]) -> int:
    """For how many blocks' shared memory one replay can serve, given the fences that cover only their own block's.

    A two-way proxy fence has a plane for each of a few ranks. A releasing fence has none.
    """
    kinds, targets, places = (events[Row._fields.index(name)].to_numpy() for name in ("kind", "target", "site"))
    fences = np.unique(places[np.isin(kinds, list(FENCES)) & (targets == Covers.OWN_SHARED)]).tolist()
    if any(sites[fence].semantics == Semantics.RELEASE for fence in fences):
        return 1
    return RANK_PLANES if fences else MAX_CLUSTER
