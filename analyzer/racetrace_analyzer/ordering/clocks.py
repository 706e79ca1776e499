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
from math import ceil
from struct import Struct
from typing import Generic, TypeVar

from racetrace_trace.vocabulary import ALL_LANES, WARP_SIZE, lanes_of

FANOUT_BITS = 3
_FANOUT = 1 << FANOUT_BITS
_BRANCH_MASK = _FANOUT - 1
_NO_AGENT = -1
EMPTY = 0
TIME_BIAS = 4
"""Added to each time in a leaf, since a time can be slightly negative and 0 stands for none."""
LEAF_BYTES = 8 * WARP_SIZE
RECENT_ITEMS = 1 << 16
_FIELD_BITS = 64
_TOP_BIT = _FIELD_BITS - 1
_FIELD = (1 << _FIELD_BITS) - 1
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
    """A leaf with 1 in the fields of these lanes. Multiplying by it puts a number into each of them."""
    return sum(1 << (_FIELD_BITS * lane) for lane in lanes_of(lanes))


_TOP_BITS = _ones(ALL_LANES) << _TOP_BIT


class Pool(Generic[_Item]):
    """Numbers distinct items, so that equal ones are recognised by one comparison.

    A `forgetful` one recognises only recent items. An equal one that comes much later gets a number of its own.
    """

    def __init__(self, empty: _Item, forgetful: bool = False) -> None:
        self.items, self._numbers = [empty], {empty: EMPTY}
        self._forgetful = forgetful

    def number(self, item: _Item) -> int:
        fresh = len(self.items)
        number = self._numbers.setdefault(item, fresh)
        if number == fresh:
            self.items.append(item)
            if fresh % RECENT_ITEMS == 0 and self._forgetful:
                self._numbers = {self.items[EMPTY]: EMPTY}
        return number


class Clocks:
    def __init__(self, agents: int, planes: bool = False) -> None:
        """With `planes`, the root's branches are whole clocks side by side."""
        self._planes = planes
        self._plane_depth = max(1, ceil((agents - 1).bit_length() / FANOUT_BITS))
        self.depth = self._plane_depth + 1 if planes else self._plane_depth
        self.capacity = _FANOUT**self._plane_depth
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
        leaf = self.leaves.number((time + TIME_BIAS) * _ones(lanes))
        return self.clocks.number((EMPTY, agent, leaf))

    def join(self, first: int, second: int) -> int:
        """All that either knows. The agent outside the tree is `second`'s."""
        if first == second or not first or not second:
            return second or first
        last_first, last_second, joined = self._last_join
        if first == last_first and second == last_second:
            return joined
        root, agent, leaf = self.clocks.items[first]
        other_root, other_agent, other_leaf = self.clocks.items[second]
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
        root, outside, outside_leaf = self.clocks.items[clock]
        ones = _ones(lanes)
        wanted, tops = (time + TIME_BIAS) * ones, ones << _TOP_BIT
        # A field keeps its top bit through the subtraction if it is not the smaller.
        if outside == agent and ((self.leaves.items[outside_leaf] | tops) - wanted) & tops:
            return True
        leaf = self._descend(root, agent)
        return leaf != EMPTY and bool(((self.leaves.items[leaf] | tops) - wanted) & tops)

    def covers(self, clock: int, other: int) -> bool:
        """Whether `clock` knows all that `other` does."""
        # A join keeps the first side's leaf unless the second adds to it, and equal nodes have one number.
        root = self._root(clock)
        return self._join_nodes(root, self._root(other), self.depth) == root

    def to_plane(self, clock: int, target: int, source: int = Plane.GENERIC) -> int:
        """A clock that has nothing but the plane `source` of `clock`, as its plane `target`."""
        planes = [EMPTY] * _FANOUT
        planes[target] = self.nodes.items[self._root(clock)][source]
        return self.clocks.number((self.nodes.number(tuple(planes)), _NO_AGENT, EMPTY))

    def leaf_of(self, clock: int, agent: int) -> int:
        root, outside, outside_leaf = self.clocks.items[clock]
        leaf = self._descend(root, agent)
        return self._join_leaves(leaf, outside_leaf) if outside == agent else leaf

    def _descend(self, node: int, agent: int) -> int:
        """The agent's leaf in a whole tree."""
        nodes = self.nodes.items
        for shift in range(FANOUT_BITS * (self.depth - 1), -1, -FANOUT_BITS):
            node = nodes[node][(agent >> shift) & _BRANCH_MASK]
        return node

    def times_in(self, leaf: int) -> dict[int, int]:
        """Each time in a leaf, with the lanes that have it."""
        lanes: dict[int, int] = defaultdict(int)
        fields = _LEAF.unpack(self.leaves.items[leaf].to_bytes(LEAF_BYTES, "little"))
        for lane, stored in enumerate(fields):
            if stored:
                lanes[stored - TIME_BIAS] |= 1 << lane
        return lanes

    def gather(self, clock: int, visit: Callable[[int, int], int], memo: dict[tuple[int, int], int]) -> int:
        """The join of `visit(agent, leaf)` over the first plane. `memo` spares it the branches that it has seen."""

        def walk(node: int, place: int, level: int) -> int:
            """`place` is the path from the root, after a leading 1 that tells the levels apart."""
            found = memo.get((node, place))
            if found is not None:
                return found
            if level == 0:
                found = visit(place - self.capacity, node)
            else:
                found = EMPTY
                for branch, child in enumerate(self.nodes.items[node]):
                    if child:
                        found = self.join(found, walk(child, (place << FANOUT_BITS) | branch, level - 1))
            memo[node, place] = found
            return found

        root = self._root(clock)
        if self._planes:
            root = self.nodes.items[root][Plane.GENERIC]
        return walk(root, 1, self._plane_depth)

    def restrict(self, clock: int, lanes: int) -> int:
        """What `clock` knows about these lanes of each agent."""
        if clock == EMPTY or lanes == ALL_LANES:
            return clock
        return self.clocks.number((self._restrict(self._root(clock), lanes, self.depth), _NO_AGENT, EMPTY))

    def _restrict(self, node: int, lanes: int, level: int) -> int:
        if level == 0:
            return self.leaves.number(self.leaves.items[node] & (_FIELD * _ones(lanes)))
        key = (node, lanes, level)
        if key not in self._restrictions:
            children = [self._restrict(child, lanes, level - 1) if child else EMPTY for child in self.nodes.items[node]]
            self._restrictions[key] = self.nodes.number(tuple(children))
        return self._restrictions[key]

    def _root(self, clock: int) -> int:
        """The whole clock as one tree."""
        root, agent, leaf = self.clocks.items[clock]
        return self._insert(root, agent, leaf, self.depth) if leaf else root

    def without(self, clock: int, agent: int) -> int:
        root, outside, leaf = self.clocks.items[clock]
        if outside == agent:
            outside, leaf = _NO_AGENT, EMPTY
        return self.clocks.number((self._remove(root, agent, self.depth), outside, leaf))

    def _insert(self, node: int, agent: int, leaf: int, level: int) -> int:
        """The tree with `leaf` joined to the agent's."""
        children = self.nodes.items[node]
        branch = (agent >> (FANOUT_BITS * (level - 1))) & _BRANCH_MASK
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
        branch = (agent >> (FANOUT_BITS * (level - 1))) & _BRANCH_MASK
        children[branch] = self._remove(children[branch], agent, level - 1)
        return self.nodes.number(tuple(children))

    def _join_nodes(self, first: int, second: int, level: int) -> int:
        if first == second or not first or not second:
            return second or first
        # The same children mean leaves at the lowest level and nodes above it, so the level is part of the key.
        # One integer takes less memory than a tuple, and there are millions of them.
        key = (first << 37) | (second << 5) | level
        joined = self._joins.get(key)
        if joined is not None:
            return joined
        children = list(self.nodes.items[first])
        for branch, theirs in enumerate(self.nodes.items[second]):
            if not theirs or theirs == (ours := children[branch]):
                continue
            if not ours:
                children[branch] = theirs
            elif level == 1:
                children[branch] = self._join_leaves(ours, theirs)
            else:
                children[branch] = self._join_nodes(ours, theirs, level - 1)
        joined = self._joins[key] = self.nodes.number(tuple(children))
        return joined

    def _join_leaves(self, first: int, second: int) -> int:
        """The later time in each field."""
        if first == second or not first or not second:
            return second or first
        ours, theirs = self.leaves.items[first], self.leaves.items[second]
        tops_where_later = ((ours | _TOP_BITS) - theirs) & _TOP_BITS
        if tops_where_later == _TOP_BITS:
            return first
        fields_where_later = tops_where_later - (tops_where_later >> _TOP_BIT)
        joined = theirs ^ ((ours ^ theirs) & fields_where_later)
        return second if joined == theirs else self.leaves.number(joined)
