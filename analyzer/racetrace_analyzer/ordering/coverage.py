"""Which accesses a fence covers (ISA 9.7.13.4). One replay serves accesses that all fences treat alike."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.threads import Warp
from racetrace_trace.vocabulary import Covers, Space, SyncKind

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
    rank: int | None = None
    """The block whose shared memory it is. None stands for the fencing thread's own."""
    inits: bool = False
    """Whether it is mbarrier.init that is to be ordered."""

    def is_covered(self, warp: Warp, fence: Row) -> bool:
        if fence.target == Covers.OWN_SHARED and self.rank not in (None, warp.rank):
            return False
        return fence.target == Covers.ALL or _SPACES.get(fence.target) == self.space


def depends_on_rank(events: pa.Table) -> bool:
    """Whether some fence covers the shared memory of only one block."""
    kinds, targets = (events[Row._fields.index(name)].to_numpy() for name in ("kind", "target"))
    return bool(np.any(np.isin(kinds, list(FENCES)) & (targets == Covers.OWN_SHARED)))
