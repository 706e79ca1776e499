"""Where the results of strong loads and atomics go, and which accesses share a word."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from racetrace_collector.ptx.dataflow.control import Control, condition_of
from racetrace_collector.ptx.dataflow.graph import Graph, Loop, Operation, Role, Value
from racetrace_collector.ptx.dataflow.marks import Marks, causes_of, mark_each, marks_on, positions, propagate
from racetrace_collector.ptx.dataflow.terms import Term, Terms
from racetrace_collector.ptx.effects import is_plain_access
from racetrace_collector.ptx.syntax import Immediate, Special

_NEIGHBOURS = 32
"""How many accesses to its word an access is compared with, each way. It keeps an unrolled loop linear work."""
_IDENTITIES = ("%tid", "%laneid", "%warpid", "%ctaid", "%clusterid", "%cluster_cta", "%smid")


def _sources(operation: Operation) -> list[Value]:
    """An atomic returns what was there, whatever it puts in its place."""
    if operation.instruction.name != "atom":
        return causes_of(operation)
    operands = operation.context.values_of(operation.instruction.operands[2:])
    return [value for value in causes_of(operation) if value not in operands]


class Signals:
    """It adds edges to the graph, from stores to the loads that pass their value on to other threads."""

    def __init__(self, graph: Graph, terms: Terms, control: Control, carried: list[Value]) -> None:
        self._graph, self.terms, self._control, self._carried = graph, terms, control, carried
        self.loads = [load for load in graph.loads if load.strong]
        self._numbers = {load: n for n, load in enumerate(self.loads)}
        self.relayed: dict[Operation, list[Value]] = {}
        """For a load of shared memory, what the last store before it put there: one thread may poll for its block."""
        self._relay()
        self._marks = mark_each(graph, self.loads, _sources)
        self._endings: dict[Loop, dict[int, list[Operation]]] = {}

    def word(self, access: Operation) -> Term | None:
        return self.terms.of(access.context, address) if (address := access.address) else None

    def on_word(self, access: Operation) -> list[Operation]:
        """The nearest accesses to the same address, itself included."""
        accesses = self._by_word[self.word(access)]
        own = bisect_left(accesses, access.index, key=lambda other: other.index)
        return accesses[max(0, own - _NEIGHBOURS) : own + _NEIGHBOURS]

    def reaches(self, load: Operation, values: Iterable[Value]) -> bool:
        return bool(marks_on(self._marks, values) >> self._numbers[load] & 1)

    def computes(self, load: Operation, values: Iterable[Value]) -> bool:
        """As `reaches`, but not by way of a branch or an address."""
        return bool(marks_on(self._data_marks, values) >> self._numbers[load] & 1)

    def endings(self, load: Operation, loop: Loop) -> list[Operation]:
        """The branches by which the load's value takes part in deciding when the loop ends."""
        if loop not in self._endings:
            self._endings[loop] = defaultdict(list)
            for branch in self._control.ending(loop):
                for n in positions(marks_on(self._marks, condition_of(branch))):
                    self._endings[loop][n].append(branch)
        return self._endings[loop].get(self._numbers[load], [])

    def varies(self, values: list[Value]) -> bool:
        """Whether they may differ between threads, or from one turn of a loop to the next."""
        return bool(marks_on(self._marks, values) or marks_on(self._varying, values))

    def origins(self, values: Iterable[Value]) -> set[Operation]:
        """The operations whose results these values are unchanged copies of."""
        found: set[Operation] = set()
        pending = list(values)
        seen = set(pending)
        for value in pending:
            for definition in value.definitions:
                copied = _copied_by(definition)
                if not copied and not _is_placeholder(definition, value):
                    found.add(definition)
                fresh = set(copied + self.relayed.get(definition, [])) - seen
                seen |= fresh
                pending += fresh
        return found

    @cached_property
    def _by_word(self) -> dict[Term | None, list[Operation]]:
        found: dict[Term | None, list[Operation]] = defaultdict(list)
        for access in self._graph.operations:
            if _is_access(access):
                found[self.word(access)].append(access)
        return found

    @cached_property
    def _data_marks(self) -> Marks:
        return mark_each(self._graph, self.loads, lambda operation: operation.reads + self.relayed.get(operation, []))

    @cached_property
    def _varying(self) -> Marks:
        identities = [
            value
            for operation in self._graph.operations
            for operand in operation.instruction.operands
            if isinstance(operand, Special) and operand.name.startswith(_IDENTITIES)
            for value in operation.writes
        ]
        return propagate(self._graph, [(identities + self._carried, 1)], causes_of)

    def _relay(self) -> None:
        stored: dict[Term | None, list[Value]] = {}
        for access in self._graph.operations:
            instruction = access.instruction
            if instruction.name not in ("ld", "st") or "global" in instruction.modifiers or not _is_access(access):
                continue
            if instruction.name == "st":
                stored[self.word(access)] = access.context.values_of(instruction.operands[1:2])
            elif values := stored.get(self.word(access)):
                self.relayed[access] = values
                access.steer(values)


def _is_access(operation: Operation) -> bool:
    return operation.role in (Role.LOAD, Role.ACT) and is_plain_access(operation.instruction)


def _copied_by(operation: Operation) -> list[Value]:
    instruction = operation.instruction
    if instruction.name == "selp" and not any(isinstance(operand, Immediate) for operand in instruction.operands):
        return operation.reads[:2]
    return operation.reads[:1] if operation.role is Role.COPY else []


def _is_placeholder(definition: Operation, value: Value) -> bool:
    """Triton clears a register just before a guarded load into it."""
    guarded_load = any(other.guard and other.block is definition.block for other in value.definitions[1:2])
    return definition.role is Role.COPY and guarded_load
