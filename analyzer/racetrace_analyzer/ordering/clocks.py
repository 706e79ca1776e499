"""Sparse clocks: what a thread knows to have happened before it.

A clock maps agents to times. An agent is a warp, whose lanes may be known up to different times, or a block,
whose time is an epoch. Clocks are immutable trees that share their unchanged branches, so a join costs only
as much as the two sides differ, and nothing is sized threads by threads. One agent's entry is kept outside
the tree, because most steps change only that one.

Clocks, nodes and leaves are numbered, and 0 is always the empty one.
"""

from collections.abc import Hashable
from typing import Generic, TypeVar

FANOUT_BITS = 3
_FANOUT = 1 << FANOUT_BITS
_NO_AGENT = -1
EMPTY = 0

_Item = TypeVar("_Item", bound=Hashable)


class Pool(Generic[_Item]):
    """Numbers distinct items, so that equal ones are recognised by one comparison."""

    def __init__(self, empty: _Item) -> None:
        self.items = [empty]
        self._numbers = {empty: EMPTY}

    def number(self, item: _Item) -> int:
        number = self._numbers.setdefault(item, len(self.items))
        if number == len(self.items):
            self.items.append(item)
        return number


class Clocks:
    def __init__(self, agents: int, planes: bool = False) -> None:
        """With `planes`, the root's branches are whole clocks side by side. Agents' entries go into the first."""
        self.depth = max(1, -(-(agents - 1).bit_length() // FANOUT_BITS)) + planes
        self.leaves = Pool((0, 0, EMPTY))
        """(time, lanes, next leaf): a list from the latest time down, in which each lane appears once."""
        self.nodes: Pool[tuple[int, ...]] = Pool((EMPTY,) * _FANOUT)
        self.clocks = Pool((EMPTY, _NO_AGENT, EMPTY))
        """(root node, the agent outside the tree, its leaf)."""
        self._joins: dict[tuple[int, int], int] = {}
        self._paths: dict[tuple[int, int, int], int] = {}

    def entry(self, agent: int, time: int, lanes: int) -> int:
        """The clock that knows only what these lanes of `agent` did up to `time`."""
        return self.clocks.number((EMPTY, agent, self.leaves.number((time, lanes, EMPTY))))

    def join(self, first: int, second: int) -> int:
        """All that either knows. The agent outside the tree is `second`'s."""
        if first in (second, EMPTY) or second == EMPTY:
            return second or first
        (root, agent, leaf), (other_root, other_agent, other_leaf) = self.clocks.items[first], self.clocks.items[second]
        if agent == other_agent:
            other_leaf = self._join_leaves(leaf, other_leaf)
        elif leaf:
            root = self._join_nodes(root, self._path(agent, leaf, self.depth), self.depth)
        return self.clocks.number((self._join_nodes(root, other_root, self.depth), other_agent, other_leaf))

    def knows(self, clock: int, agent: int, time: int, lanes: int) -> bool:
        """Whether any of these lanes of `agent` is known up to `time`."""
        node = self._root(clock)
        for level in range(self.depth, 0, -1):
            node = self.nodes.items[node][_branch(agent, level)]
        while node:
            latest, known, node = self.leaves.items[node]
            if latest >= time and known & lanes:
                return True
        return False

    def covers(self, clock: int, other: int) -> bool:
        root = self._root(clock)
        return self._join_nodes(root, self._root(other), self.depth) == root

    def copy_plane(self, clock: int, source: int, target: int) -> int:
        """A clock that has nothing but the plane `source` of `clock`, as its plane `target`."""
        planes = [EMPTY] * _FANOUT
        planes[target] = self.nodes.items[self._root(clock)][source]
        return self.clocks.number((self.nodes.number(tuple(planes)), _NO_AGENT, EMPTY))

    def _root(self, clock: int) -> int:
        """The whole clock as one tree."""
        root, agent, leaf = self.clocks.items[clock]
        return self._join_nodes(root, self._path(agent, leaf, self.depth), self.depth) if leaf else root

    def without(self, clock: int, agent: int) -> int:
        root, outside, leaf = self.clocks.items[clock]
        kept = (_NO_AGENT, EMPTY) if outside == agent else (outside, leaf)
        return self.clocks.number((self._remove(root, agent, self.depth), *kept))

    def _path(self, agent: int, leaf: int, level: int) -> int:
        """A tree with one leaf."""
        if level == 0:
            return leaf
        if (agent, leaf, level) not in self._paths:
            children = [EMPTY] * _FANOUT
            children[_branch(agent, level)] = self._path(agent, leaf, level - 1)
            self._paths[agent, leaf, level] = self.nodes.number(tuple(children))
        return self._paths[agent, leaf, level]

    def _remove(self, node: int, agent: int, level: int) -> int:
        if level == 0 or node == EMPTY:
            return EMPTY
        children = list(self.nodes.items[node])
        children[_branch(agent, level)] = self._remove(children[_branch(agent, level)], agent, level - 1)
        return self.nodes.number(tuple(children))

    def _join_nodes(self, first: int, second: int, level: int) -> int:
        if first in (second, EMPTY) or second == EMPTY:
            return second or first
        if level == 0:
            return self._join_leaves(first, second)
        # The same children mean leaves at the lowest level and nodes above it, so the level is part of the key.
        key = (first << 5 | level, second)
        if (known := self._joins.get(key)) is None:
            pairs = zip(self.nodes.items[first], self.nodes.items[second], strict=True)
            children = [self._join_nodes(a, b, level - 1) if a and b and a != b else a or b for a, b in pairs]
            known = self._joins[key] = self.nodes.number(tuple(children))
        return known

    def _join_leaves(self, first: int, second: int) -> int:
        if first in (second, EMPTY) or second == EMPTY:
            return second or first
        lanes_at: dict[int, int] = {}
        for leaf in (first, second):
            while leaf:
                time, lanes, leaf = self.leaves.items[leaf]
                lanes_at[time] = lanes_at.get(time, 0) | lanes
        kept, seen = [], 0
        for time in sorted(lanes_at, reverse=True):
            if lanes := lanes_at[time] & ~seen:
                kept.append((time, lanes))
                seen |= lanes
        joined = EMPTY
        for time, lanes in reversed(kept):
            joined = self.leaves.number((time, lanes, joined))
        return joined


def _branch(agent: int, level: int) -> int:
    return agent >> FANOUT_BITS * (level - 1) & _FANOUT - 1
