"""Sparse clocks: what a thread knows to have happened before it.

A clock maps agents to times. An agent is a warp, whose lanes may be known up to different times, or a block,
whose time is an epoch. Clocks are immutable trees that share their unchanged branches, so a join costs only
as much as the two sides differ, and nothing is sized threads by threads. One agent's entry is kept outside
the tree, because most steps change only that one.

A leaf holds a time for each lane in the 64-bit fields of one integer, so that all 32 are compared in a few operations.
Clocks, nodes and leaves are numbered, and 0 is always the empty one.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from enum import IntEnum
from functools import lru_cache
from struct import Struct
from typing import Generic, TypeVar

from racetrace_trace.vocabulary import ALL_LANES, WARP_SIZE, lanes_of

FANOUT_BITS = 3
_FANOUT = 1 << FANOUT_BITS
_NO_AGENT = -1
EMPTY = 0
TIME_BIAS = 4
"""Added to each time in a leaf, since a time can be slightly negative and 0 stands for none."""
LEAF_BYTES = 8 * WARP_SIZE
RECENT_ITEMS = 1 << 16
_FIELD = (1 << 64) - 1
_LEAF = Struct(f"<{WARP_SIZE}Q")

_Item = TypeVar("_Item", bound=Hashable)


class Plane(IntEnum):
    """What is known to accesses through each proxy. Agents' entries go into the first."""

    GENERIC = 0
    ASYNC = 1
    TENSORMAP = 2
    MULTICAST = 3
    """It has no clock of its own: a multicast uses ASYNC, also to follow the asynchronous reads of other blocks."""
    OWN_SHARED = 4
    """The first of RANK_PLANES, which add to ASYNC for the shared memory of one block each."""


RANK_PLANES = _FANOUT - Plane.OWN_SHARED


@lru_cache(4096)
def _ones(lanes: int) -> int:
    return sum(1 << 64 * lane for lane in lanes_of(lanes))


_TOP_BITS = _ones(ALL_LANES) << 63


class Pool(Generic[_Item]):
    """Numbers distinct items, so that equal ones are recognised by one comparison.

    A `forgetful` one recognises only recent items. An equal one that comes much later gets a number of its own.
    """

    def __init__(self, empty: _Item, forgetful: bool = False) -> None:
        self.items, self._numbers = [empty], {empty: EMPTY}
        self._forgetful = forgetful

    def number(self, item: _Item) -> int:
        fresh = len(self.items)
        if (number := self._numbers.setdefault(item, fresh)) == fresh:
            self.items.append(item)
            if fresh % RECENT_ITEMS == 0 and self._forgetful:
                self._numbers = {self.items[EMPTY]: EMPTY}
        return number


class Clocks:
    def __init__(self, agents: int, planes: bool = False) -> None:
        """With `planes`, the root's branches are whole clocks side by side."""
        self.depth = max(1, -(-(agents - 1).bit_length() // FANOUT_BITS)) + planes
        self._planes = planes
        self.capacity = _FANOUT ** (self.depth - planes)
        self.leaves = Pool(0, forgetful=True)
        self.nodes: Pool[tuple[int, ...]] = Pool((EMPTY,) * _FANOUT)
        self.clocks = Pool((EMPTY, _NO_AGENT, EMPTY), forgetful=True)
        """(root node, the agent outside the tree, its leaf)."""
        self._joins: dict[int, int] = {}
        self._restrictions: dict[tuple[int, int, int], int] = {}
        self._last_join = (EMPTY, EMPTY, EMPTY)
        """The lanes of a warp mostly ask for the same join, one after another."""

    def entry(self, agent: int, time: int, lanes: int) -> int:
        """The clock that knows only what these lanes of `agent` did up to `time`."""
        return self.clocks.number((EMPTY, agent, self.leaves.number((time + TIME_BIAS) * _ones(lanes))))

    def join(self, first: int, second: int) -> int:
        """All that either knows. The agent outside the tree is `second`'s."""
        if first == second or not first or not second:
            return second or first
        last_first, last_second, joined = self._last_join
        if first == last_first and second == last_second:
            return joined
        (root, agent, leaf), (other_root, other_agent, other_leaf) = self.clocks.items[first], self.clocks.items[second]
        if root != other_root:
            root = self._join_nodes(root, other_root, self.depth)
        if agent == other_agent:
            other_leaf = self._join_leaves(leaf, other_leaf)
        elif leaf:
            root = self._insert(root, agent, leaf, self.depth)
        joined = self.clocks.number((root, other_agent, other_leaf))
        self._last_join = (first, second, joined)
        return joined

    def knows(self, clock: int, agent: int, time: int, lanes: int) -> bool:
        """Whether any of these lanes of `agent` is known up to `time`."""
        node, outside, leaf = self.clocks.items[clock]
        nodes, leaves, ones = self.nodes.items, self.leaves.items, _ones(lanes)
        for shift in range(FANOUT_BITS * (self.depth - 1), -1, -FANOUT_BITS):
            node = nodes[node][agent >> shift & _FANOUT - 1]
        # A field keeps its top bit through the subtraction if it is not the smaller.
        wanted, tops = (time + TIME_BIAS) * ones, ones << 63
        return any(((leaves[n] | tops) - wanted) & tops for n in (node, leaf if outside == agent else EMPTY) if n)

    def covers(self, clock: int, other: int) -> bool:
        """A join keeps the first side's leaf unless the second adds to it, and equal nodes have one number."""
        root = self._root(clock)
        return self._join_nodes(root, self._root(other), self.depth) == root

    def to_plane(self, clock: int, target: int, source: int = Plane.GENERIC) -> int:
        """A clock that has nothing but the plane `source` of `clock`, as its plane `target`."""
        planes = [EMPTY] * _FANOUT
        planes[target] = self.nodes.items[self._root(clock)][source]
        return self.clocks.number((self.nodes.number(tuple(planes)), _NO_AGENT, EMPTY))

    def leaf_of(self, clock: int, agent: int) -> int:
        node, outside, leaf = self.clocks.items[clock]
        for level in range(self.depth, 0, -1):
            node = self.nodes.items[node][_branch(agent, level)]
        return self._join_leaves(node, leaf) if outside == agent else node

    def times_in(self, leaf: int) -> dict[int, int]:
        """Each time in a leaf, with the lanes that have it."""
        lanes: dict[int, int] = defaultdict(int)
        for lane, stored in enumerate(_LEAF.unpack(self.leaves.items[leaf].to_bytes(LEAF_BYTES, "little"))):
            if stored:
                lanes[stored - TIME_BIAS] |= 1 << lane
        return lanes

    def gather(self, clock: int, visit: Callable[[int, int], int], memo: dict[tuple[int, int], int]) -> int:
        """The join of `visit(agent, leaf)` over the first plane. `memo` spares it the branches that it has seen."""

        def walk(node: int, place: int, level: int) -> int:
            """`place` is the path from the root, after a leading 1 that tells the levels apart."""
            if (found := memo.get((node, place))) is None:
                found = EMPTY if level else visit(place - self.capacity, node)
                for branch, child in enumerate(self.nodes.items[node]) if level else ():
                    if child:
                        found = self.join(found, walk(child, place << FANOUT_BITS | branch, level - 1))
                memo[node, place] = found
            return found

        root = self._root(clock)
        return walk(self.nodes.items[root][Plane.GENERIC] if self._planes else root, 1, self.depth - self._planes)

    def restrict(self, clock: int, lanes: int) -> int:
        """What `clock` knows about these lanes of each agent."""
        if clock == EMPTY or lanes == ALL_LANES:
            return clock
        return self.clocks.number((self._restrict(self._root(clock), lanes, self.depth), _NO_AGENT, EMPTY))

    def _restrict(self, node: int, lanes: int, level: int) -> int:
        if level == 0:
            return self.leaves.number(self.leaves.items[node] & _ones(lanes) * _FIELD)
        if (known := self._restrictions.get(key := (node, lanes, level))) is None:
            children = [child and self._restrict(child, lanes, level - 1) for child in self.nodes.items[node]]
            known = self._restrictions[key] = self.nodes.number(tuple(children))
        return known

    def _root(self, clock: int) -> int:
        """The whole clock as one tree."""
        root, agent, leaf = self.clocks.items[clock]
        return self._insert(root, agent, leaf, self.depth) if leaf else root

    def without(self, clock: int, agent: int) -> int:
        root, outside, leaf = self.clocks.items[clock]
        kept = (_NO_AGENT, EMPTY) if outside == agent else (outside, leaf)
        return self.clocks.number((self._remove(root, agent, self.depth), *kept))

    def _insert(self, node: int, agent: int, leaf: int, level: int) -> int:
        """The tree with `leaf` joined to the agent's."""
        children, branch = self.nodes.items[node], agent >> FANOUT_BITS * (level - 1) & _FANOUT - 1
        old = children[branch]
        new = self._join_leaves(old, leaf) if level == 1 else self._insert(old, agent, leaf, level - 1)
        if new == old:
            return node
        changed = list(children)
        changed[branch] = new
        return self.nodes.number(tuple(changed))

    def _remove(self, node: int, agent: int, level: int) -> int:
        if level == 0 or node == EMPTY:
            return EMPTY
        children = list(self.nodes.items[node])
        children[_branch(agent, level)] = self._remove(children[_branch(agent, level)], agent, level - 1)
        return self.nodes.number(tuple(children))

    def _join_nodes(self, first: int, second: int, level: int) -> int:
        if first == second or not first or not second:
            return second or first
        # The same children mean leaves at the lowest level and nodes above it, so the level is part of the key.
        key = (first << 32 | second) << 5 | level
        if (known := self._joins.get(key)) is None:
            children = list(self.nodes.items[first])
            for branch, theirs in enumerate(self.nodes.items[second]):
                if theirs and theirs != (ours := children[branch]):
                    if not ours:
                        children[branch] = theirs
                    elif level == 1:
                        children[branch] = self._join_leaves(ours, theirs)
                    else:
                        children[branch] = self._join_nodes(ours, theirs, level - 1)
            known = self._joins[key] = self.nodes.number(tuple(children))
        return known

    def _join_leaves(self, first: int, second: int) -> int:
        if first == second or not first or not second:
            return second or first
        a, b = self.leaves.items[first], self.leaves.items[second]
        later = ((a | _TOP_BITS) - b) & _TOP_BITS
        if later == _TOP_BITS:
            return first
        joined = b ^ ((a ^ b) & (later - (later >> 63)))
        return second if joined == b else self.leaves.number(joined)


def _branch(agent: int, level: int) -> int:
    return agent >> FANOUT_BITS * (level - 1) & _FANOUT - 1
