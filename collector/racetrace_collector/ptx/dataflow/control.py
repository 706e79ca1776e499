"""Which branches decide whether a block runs, and which loops lie around it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce

from racetrace_collector.ptx.dataflow.graph import Context, Graph, Loop, Operation, Role, Value
from racetrace_collector.ptx.flow import BRANCHES, Block, Flow
from racetrace_collector.ptx.linkage import Routine
from racetrace_collector.ptx.syntax import Register

_Edge = tuple[Block, Block]
_Edges = dict[Block, list[Block]]
_MAX_LATCHES = _MAX_ARM_BLOCKS = 64
_OUTSIDE = Block(-1, ())
"""Where a function's last blocks lead."""


def _successors(block: Block) -> list[Block]:
    leaves = block.instructions[-1].name in ("ret", "exit", "trap")
    return [*block.successors, _OUTSIDE] if leaves else block.successors


class _Dominators:
    """The tree of Cooper, Harvey and Kennedy. In `order`, each block but the first follows one of its predecessors."""

    def __init__(self, order: Sequence[Block], predecessors: Callable[[Block], Iterable[Block]]) -> None:
        self._position = {block: position for position, block in enumerate(order)}
        self.parent = {order[0]: order[0]}
        latest_first = {block: sorted(predecessors(block), key=self._position.__getitem__)[::-1] for block in order[1:]}
        changed = True
        while changed:
            changed = False
            for block, before in latest_first.items():
                parent = reduce(self.common, (other for other in before if other in self.parent))
                changed |= self.parent.get(block) is not parent
                self.parent[block] = parent

    def common(self, first: Block, second: Block) -> Block:
        while first is not second:
            if self._position[first] > self._position[second]:
                first = self.parent[first]
            else:
                second = self.parent[second]
        return first


def _inner_loops(loop: frozenset[Block], header: Block, predecessors: _Edges) -> Iterator[frozenset[Block]]:
    """A loop that comes first in another shares its header, and only its own way back tells it apart."""
    latches = [block for block in predecessors[header] if block in loop]
    for latch in latches if 1 < len(latches) <= _MAX_LATCHES else ():
        found, pending = {header}, [latch]
        for block in pending:
            if block in loop and block not in found:
                found.add(block)
                pending += predecessors[block]
        yield frozenset(found)


def _post_dominators(flow: Flow, successors: _Edges, predecessors: _Edges) -> dict[Block, Block]:
    """An endless loop is taken to end after its last block, and that edge is added to `successors`."""
    backwards: dict[Block, None] = {}
    for end in (_OUTSIDE, *reversed(flow.blocks)):
        if end in backwards:
            continue
        if end is not _OUTSIDE:
            successors[end] = [*successors[end], _OUTSIDE]
        backwards[end], found = None, [end]
        for block in found:
            fresh = [other for other in predecessors[block] if other not in backwards]
            backwards.update(dict.fromkeys(fresh))
            found += fresh
    return _Dominators(list(backwards), successors.__getitem__).parent


class _Shape:
    """One function's control dependences and loops."""

    def __init__(self, flow: Flow) -> None:
        successors = {block: _successors(block) for block in flow.blocks}
        predecessors: _Edges = defaultdict(list)
        for block, following in successors.items():
            for successor in following:
                predecessors[successor].append(block)
        self.before = _Dominators(flow.blocks, predecessors.__getitem__)
        self._after = after = _post_dominators(flow, successors, predecessors)
        self.deciders: dict[Block, list[_Edge]] = defaultdict(list)
        """The edges that commit a thread to running each block."""
        for block, following in successors.items():
            for successor in following:
                decided = successor
                while decided is not after[block]:
                    self.deciders[decided].append((block, successor))
                    decided = after[decided]
        self.loops: dict[Block, list[frozenset[Block]]] = defaultdict(list)
        """Largest first."""
        self._position = position = {block: number for number, block in enumerate(flow.blocks)}
        loops = dict.fromkeys(flow.loops)
        for loop in flow.loops:
            loops.update(dict.fromkeys(_inner_loops(loop, min(loop, key=position.__getitem__), predecessors)))
        for loop in sorted(loops, key=len, reverse=True):
            for block in loop:
                self.loops[block].append(loop)

    def arms(self, fork: Block) -> list[Block] | None:
        """The blocks between a branch and where its paths meet again. None if they hold a loop, or are too many."""
        found = [fork]
        for block in found:
            for successor in block.successors:
                if self._position[successor] <= self._position[block] or len(found) > _MAX_ARM_BLOCKS:
                    return None
                if successor is not self._after[fork] and successor not in found:
                    found.append(successor)
        return found[1:]

    def branches(self, blocks: Iterable[Block], stops: Callable[[_Edge], bool]) -> list[Block]:
        """The blocks whose branches lead to `blocks`, directly or through other such branches."""
        found: dict[Block, None] = {}
        pending = list(blocks)
        for block in pending:
            for edge in self.deciders[block]:
                if edge[0] not in found and not stops(edge):
                    found[edge[0]] = None
                    pending.append(edge[0])
        return list(found)


def condition_of(branch: Operation) -> list[Value]:
    return branch.guard + branch.reads if branch.instruction.name in BRANCHES else []


def _only_computes(operation: Operation) -> bool:
    name, address = operation.instruction.name, operation.address
    if name in ("call", "activemask") or (address and isinstance(address.base, Register)):
        return False
    return name == "bra" or operation.role in (Role.COMPUTE, Role.COPY)


def places_of(operation: Operation) -> Iterator[Operation]:
    """The operation, and the calls that it may run beneath, innermost first."""
    places, seen = [operation], {operation.context}
    for place in places:
        yield place
        if place is operation or place.context not in seen:
            seen.add(place.context)
            places += place.context.callers


class Control:
    def __init__(self) -> None:
        self._shapes: dict[Routine, _Shape] = {}

    def _shape(self, context: Context) -> _Shape:
        if context.routine not in self._shapes:
            self._shapes[context.routine] = _Shape(context.flow)
        return self._shapes[context.routine]

    def loops_around(self, operation: Operation) -> dict[Loop, Operation]:
        """Innermost first, each with the operation or the call to it that lies in the loop's own function."""
        return {
            Loop(place.context, blocks): place
            for place in places_of(operation)
            if place.context.flow.loops
            for blocks in reversed(self._shape(place.context).loops[place.block])
        }

    def branches_to(self, operation: Operation) -> list[Operation]:
        """All that take part in deciding whether it runs."""
        return [
            place.context.ends[block]
            for place in places_of(operation)
            for block in self._shape(place.context).branches([place.block], lambda _: False)
        ]

    def conditions_around(self, operation: Operation) -> list[Value]:
        """Of the last branches on the way to it, in its function and in each caller."""
        return [
            value
            for place in places_of(operation)
            for block, _ in self._shape(place.context).deciders[place.block]
            for value in condition_of(place.context.ends[block])
        ]

    def ending(self, loop: Loop) -> list[Operation]:
        """The branches that leave the loop, and those within it that lead to them."""
        exits = [block for block in loop.blocks if not loop.blocks.issuperset(_successors(block))]
        leading = self._shape(loop.context).branches(exits, lambda edge: edge[0] not in loop.blocks)
        return [loop.context.ends[block] for block in dict.fromkeys(exits + leading)]

    def selections(self, graph: Graph) -> dict[Operation, list[Value]]:
        """The branches that only choose between results, as in a maths library, with the values that each decides."""
        assigned: dict[tuple[Context, Block], list[Value]] = defaultdict(list)
        acting = set()
        for operation in graph.operations:
            if _only_computes(operation):
                assigned[operation.context, operation.block] += operation.writes
            else:
                acting.add((operation.context, operation.block))
        found = {}
        for context in graph.contexts:
            for block, branch in context.ends.items():
                if len(block.successors) < 2 or (arms := self._shape(context).arms(block)) is None:
                    continue
                if branch.instruction.name == "bra" and acting.isdisjoint((context, arm) for arm in arms):
                    found[branch] = [value for arm in arms for value in assigned[context, arm]]
        return found

    def steer_merges(self, graph: Graph) -> None:
        """A value that is assigned in several places depends on the branches that choose between them."""
        for context in graph.contexts:
            choices: dict[frozenset[Block], list[Value]] = {}
            for value in context.values.values():
                if len(value.definitions) < 2:
                    continue
                if any(definition.context is not context for definition in value.definitions):
                    self._steer_from_outside(value)
                elif len(blocks := frozenset(definition.block for definition in value.definitions)) > 1:
                    if blocks not in choices:
                        choices[blocks] = self._choosing(context, blocks)
                    value.definitions[-1].steer(choices[blocks])

    def _steer_from_outside(self, value: Value) -> None:
        """Callees assign it through a pointer. The calls that pass a parameter are no choice: each has its result."""
        for definition in value.definitions:
            if definition.instruction.name != "call":
                definition.steer(self.conditions_around(definition))

    def _choosing(self, context: Context, blocks: frozenset[Block]) -> list[Value]:
        shape = self._shape(context)
        common = shape.deciders[reduce(shape.before.common, blocks)]
        choosers = shape.branches(blocks, common.__contains__)
        return [value for block in choosers for value in condition_of(context.ends[block])]

    def carried(self, graph: Graph) -> list[Value]:
        """The values that may still hold what an earlier turn of a loop assigned."""
        values = (value for operation in graph.operations for value in operation.writes)
        return [value for value in dict.fromkeys(values) if value.readers and self._is_carried(value)]

    def _is_carried(self, value: Value) -> bool:
        if value.readers[0].index <= value.definitions[0].index:
            return True
        if len(value.definitions) == 1:
            return False
        return len({next(iter(self.loops_around(definition)), None) for definition in value.definitions}) > 1
