"""The tensor core's pipelines, and tcgen05.commit (ISA 9.7.16.6).

mma, cp and shift are unordered even in one thread, except for the listed pairs. For those it is enough that one
was issued before the other, by any threads, and the later one's completion implies the earlier one's.
"""

from bisect import bisect_left
from collections import defaultdict
from typing import NamedTuple

from racetrace_analyzer.ordering.clocks import EMPTY
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.ordering.threads import Threads, Warp
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import Engine

_Thread = tuple[Warp, int]
_Chain = tuple[Engine, int | None]
"""An engine, and for a product its accumulator, shape and kind. None stands for all."""


class _Issue(NamedTuple):
    seq: int
    epoch: int
    done: int
    """The completion of this issue and of its thread's earlier ones in the chain."""


def operation_key(seq: int) -> int:
    return -1 - seq


def _predecessors(engine: Engine, variant: int) -> list[_Chain]:
    if engine == Engine.TENSOR_MMA:
        return [(engine, variant), (Engine.TENSOR_COPY, None), (Engine.TENSOR_SHIFT, None)]
    if engine == Engine.TENSOR_SHIFT:
        return [(Engine.TENSOR_MMA, None)]
    return [(Engine.TENSOR_SHIFT, None)] if variant else []  # Only the copy of shape 4x256b follows a shift.


class Pipelines:
    def __init__(self, threads: Threads, assume: Assume) -> None:
        self._threads, self._assume, self._join = threads, assume, threads.clocks.join
        self._chains: dict[tuple[int, _Chain], dict[_Thread, list[_Issue]]] = defaultdict(lambda: defaultdict(list))
        self._issued: dict[tuple[int, int], int] = defaultdict(int)
        self._read: dict[_Thread, dict[tuple[int, int], int]] = defaultdict(dict)
        self._ranges: list[tuple[int, int, bool]] = []

    def note_range(self, row: Row, site: Site) -> None:
        self._ranges.append((row.target, row.operand, site.writes))

    def issue(self, warp: Warp, row: Row, site: Site) -> None:
        threads, thread, ranges = self._threads, (warp, row.mask), self._ranges
        known, earlier, self._ranges = threads.publish(warp, row.mask, row.seq, row.epoch), [], []
        for chain in _predecessors(site.engine, row.target):
            for (other, lane), issues in self._chains[warp.cluster, chain].items():
                earlier.append(self._issued_before(issues, other, lane, known, row.epoch * (other.block == warp.block)))
        if Assume.OWN_OPERANDS in self._assume and site.engine != Engine.TENSOR_SHIFT:
            written = [(low, high) for low, high, writes in ranges if writes]
            earlier += [
                done
                for (a, b), done in self._read[thread].items()
                if any(a < high and low < b for low, high in written)
            ]
        before = threads.join_all(earlier)
        threads.start(operation_key(row.seq), row.seq, self._join(known, before))
        if Assume.EXECUTION in self._assume:
            threads.enrol(operation_key(row.seq))
        done = self._join(before, threads.entry(operation_key(row.seq), row.seq))
        self.add_completion(warp, row.mask, done)
        for chain in {(site.engine, None), (site.engine, row.target)}:
            issues = self._chains[warp.cluster, chain][thread]
            issues.append(_Issue(row.seq, row.epoch, self._join(issues[-1].done if issues else EMPTY, done)))
        for low, high in ((low, high) for low, high, writes in ranges if not writes):
            self._read[thread][low, high] = self._join(self._read[thread].get((low, high), EMPTY), done)

    def _issued_before(self, issues: list[_Issue], issuer: Warp, lane: int, known: int, epoch: int) -> int:
        """The completion of those of one thread's issues that `known` knows of, or that precede `epoch`."""
        clocks, agent = self._threads.clocks, issuer.agent
        assert agent is not None
        count = bisect_left(
            issues, True, key=lambda i: i.epoch >= epoch and not clocks.knows(known, agent, i.seq, lane)
        )
        return issues[count - 1].done if count else EMPTY

    def add_completion(self, warp: Warp, lane: int, clock: int) -> int:
        """Returns what a commit by this thread covers: all its own operations, and never another thread's."""
        thread = warp.key, lane
        self._issued[thread] = self._join(self._issued[thread], clock)
        return self._issued[thread]
