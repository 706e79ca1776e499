"""The tensor core's pipelines, and tcgen05.commit (ISA 9.7.16.6).

mma, cp and shift are unordered even in one thread (9.7.16.6.1), except for the listed pairs. For those it is enough
that one was issued before the other, by any threads (9.7.16.6.3). The later one's completion implies the earlier one's.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from racetrace_analyzer.ordering.clocks import EMPTY
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.ordering.threads import Threads, Warp
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import Engine

_Thread = tuple[Warp, int]
"""A warp, and the mask of one of its lanes."""


class _Chain(NamedTuple):
    """A set of operations that can be the first of a pipelined pair."""

    engine: Engine
    variant: int | None = None
    """A product's accumulator, shape and kind. None stands for all."""


class _Issue(NamedTuple):
    seq: int
    epoch: int
    done: int
    """The completion of this issue and of its thread's earlier ones in the chain."""


_ANY_PRODUCT, _ANY_COPY, _ANY_SHIFT = map(_Chain, (Engine.TENSOR_MMA, Engine.TENSOR_COPY, Engine.TENSOR_SHIFT))


def operation_key(seq: int) -> int:
    """Names the agent of one operation. The keys of warps are not negative."""
    return -1 - seq


def _predecessors(engine: Engine, variant: int) -> list[_Chain]:
    """The five pairs of ISA 9.7.16.6.2, by their second operation. A kernel has only one cta_group."""
    if engine == Engine.TENSOR_MMA:
        return [_Chain(engine, variant), _ANY_COPY, _ANY_SHIFT]
    if engine == Engine.TENSOR_SHIFT:
        return [_ANY_PRODUCT]
    is_4x256b = bool(variant)
    return [_ANY_SHIFT] if is_4x256b else []


class Pipelines:
    def __init__(self, threads: Threads, assume: Assume) -> None:
        self._threads, self._join = threads, threads.clocks.join
        self._execution, self._own_operands = Assume.EXECUTION in assume, Assume.OWN_OPERANDS in assume
        self._chains: dict[tuple[int, _Chain], dict[_Thread, list[_Issue]]] = defaultdict(lambda: defaultdict(list))
        """By cluster and chain, what each thread has issued."""
        self._completions: dict[tuple[int, int], int] = defaultdict(int)
        """By a warp's key and a lane's mask, the completion of all that the thread has issued."""
        self._readers: dict[_Thread, dict[range, int]] = defaultdict(lambda: defaultdict(int))
        """For each range of tensor memory, the completion of the thread's operations that read it."""
        self._reads: list[range] = []
        self._writes: list[range] = []

    def note_range(self, warp: Warp, row: Row, site: Site) -> None:
        """Tensor memory that the next issue uses."""
        ranges = self._writes if site.writes else self._reads
        ranges.append(range(row.target, row.operand))

    def issue(self, warp: Warp, row: Row, site: Site) -> None:
        threads, thread, operation = self._threads, (warp, row.mask), operation_key(row.seq)
        known = threads.publish(warp, row.mask, row.seq, row.epoch)
        earlier = list(self._pipelined_before(warp, row, site, known))
        if self._own_operands and site.engine != Engine.TENSOR_SHIFT:
            earlier += self._overwritten_readers(thread)
        before = threads.join_all(earlier)
        threads.start(operation, row.seq, self._join(known, before))
        if self._execution:
            threads.enrol(operation)

        done = self._join(before, threads.entry(operation, row.seq))
        self.commit(warp, row.mask, done)
        for chain in (_Chain(site.engine), _Chain(site.engine, row.target)):
            issues = self._chains[warp.cluster, chain][thread]
            so_far = issues[-1].done if issues else EMPTY
            issues.append(_Issue(row.seq, row.epoch, self._join(so_far, done)))
        readers = self._readers[thread]
        for read in self._reads:
            readers[read] = self._join(readers[read], done)
        self._reads, self._writes = [], []

    def commit(self, warp: Warp, lane: int, clock: int) -> int:
        """Adds `clock` to what a commit by this thread covers, and returns that.

        ISA 9.7.16.12.1: it is all the thread's own earlier operations, and never another thread's.
        """
        thread = warp.key, lane
        self._completions[thread] = self._join(self._completions[thread], clock)
        return self._completions[thread]

    def _pipelined_before(self, warp: Warp, row: Row, site: Site, known: int) -> Iterator[int]:
        """The completions of the operations that form a pair with this one, and were issued before it."""
        for chain in _predecessors(site.engine, row.target):
            for (issuer, lane), issues in self._chains[warp.cluster, chain].items():
                epoch = row.epoch if issuer.block == warp.block else 0  # Epochs order nothing between blocks.
                yield self._issued_before(issues, issuer, lane, known, epoch)

    def _issued_before(self, issues: list[_Issue], issuer: Warp, lane: int, known: int, epoch: int) -> int:
        """The completion of those of one thread's issues that `known` knows of, or that precede `epoch`."""
        clocks, agent = self._threads.clocks, issuer.agent
        assert agent is not None

        def is_unordered(issue: _Issue) -> bool:
            return issue.epoch >= epoch and not clocks.knows(known, agent, issue.seq, lane)

        ordered = bisect_left(issues, True, key=is_unordered)
        return issues[ordered - 1].done if ordered else EMPTY

    def _overwritten_readers(self, thread: _Thread) -> Iterator[int]:
        """The completions of the thread's own operations that read what it is about to write."""
        for read, done in self._readers[thread].items():
            if any(read.start < write.stop and write.start < read.stop for write in self._writes):
                yield done
