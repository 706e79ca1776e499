"""Where each loaded value has an effect. The core watches which lanes get there."""

from collections import defaultdict

from racetrace_collector.executor.dataflow.exchanges import ANY_LANE, spread_of
from racetrace_collector.executor.dataflow.facts import Facts, Use
from racetrace_collector.executor.dataflow.graph import BRANCHES, Graph, Operation, Role, Value
from racetrace_collector.executor.dataflow.marks import (
    Marks,
    causes_of,
    data_of,
    mark_each,
    marks_on,
    positions,
    propagate,
)
from racetrace_collector.executor.dataflow.terms import Terms
from racetrace_collector.executor.effects import COLLECTIVES, is_plain_access
from racetrace_collector.ptx.syntax import Instruction, Register

_MAX_LINKS = 256
"""A value that mixes more loads than this, or a load with more uses, is recorded as unknown."""
_WATCHED = (*BRANCHES, *COLLECTIVES, "call", "bar", "barrier")
"""With plain accesses, the instructions whose effect lies in the lanes that run them."""


def acts_on(operation: Operation) -> list[Value]:
    """The values that do more at this operation than to pass on into its result."""
    instruction, values_of = operation.instruction, operation.context.values_of
    if operation.role is Role.ACT:
        return data_of(operation)
    if operation.role is Role.LOAD:
        return (
            causes_of(operation)
            if instruction.name == "wgmma"
            else operation.guard + values_of(instruction.operands[1:])
        )
    if instruction.name in COLLECTIVES:
        return operation.guard + values_of(instruction.operands[-1:])
    if instruction.name in ("ld", "st") and (address := operation.address) and isinstance(address.base, Register):
        return values_of([address])
    return []


def find_uses(graph: Graph, terms: Terms, facts: Facts) -> None:
    marks, count = mark_each(graph, graph.loads, data_of), len(graph.loads)
    spreads = _mark_spreads(graph, terms, marks)
    found: dict[Instruction, dict[Use, None]] = defaultdict(dict)
    unknown = used = 0
    for operation in graph.operations:
        if not (values := acts_on(operation)) or not (bits := marks_on(marks, values)):
            continue
        used |= bits
        instruction = operation.instruction
        if bits.bit_count() > _MAX_LINKS or not (instruction.name in _WATCHED or is_plain_access(instruction)):
            unknown |= bits
            continue
        guarding, spread = marks_on(marks, operation.guard), marks_on(spreads, values)
        planes = [(1 << bit, spread >> bit * count) for bit in positions(ANY_LANE)] if spread else []
        for n in positions(bits):
            lanes = sum(bit for bit, plane in planes if plane >> n & 1)
            found[graph.loads[n].instruction][Use(instruction, bool(guarding >> n & 1), lanes)] = None
    unsure = {graph.loads[n].instruction for n in positions(unknown)}
    for n, load in enumerate(graph.loads):
        instruction = load.instruction
        facts.reading_at(load).unread = instruction.name == "atom" and not used >> n & 1
        if instruction.name in ("ld", "ldu") and instruction not in unsure and len(found[instruction]) <= _MAX_LINKS:
            facts.uses[instruction] = list(found[instruction])


def _mark_spreads(graph: Graph, terms: Terms, marks: Marks) -> Marks:
    """One plane of marks for each bit of a lane's number: the loads that came from a lane that may differ in it."""
    seeds = []
    for exchange in graph.operations:
        if exchange.role is Role.EXCHANGE and (bits := marks_on(marks, data_of(exchange))):
            planes = (bits << bit * len(graph.loads) for bit in positions(spread_of(exchange, terms)))
            seeds.append((exchange.writes, sum(planes)))
    return propagate(graph, seeds, data_of)
