"""Where loaded values go. These facts let the analyzer grade a race without parsing PTX.

The graph covers a kernel and all that it calls, and ignores the order of instructions: compilers assign
nearly every register once.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from racetrace_collector.executor.callgraph import CallGraph, parse_call
from racetrace_collector.executor.effects import (
    COLLECTIVES,
    MEMORY_OPS,
    destination,
    effect_of,
    is_plain_access,
    sources,
)
from racetrace_collector.executor.flow import Block
from racetrace_collector.executor.image import Routine
from racetrace_collector.ptx.syntax import Address, Instruction, Operand, Register, Variable, leaves
from racetrace_trace.vocabulary import Op, Semantics

_MAX_LINKS = 256
"""A value that mixes more loads than this, or a load with more uses, is recorded as unknown."""
_POOLED = 1
_USES = (*MEMORY_OPS, *COLLECTIVES, "bra", "brx", "call", "ret", "exit", "trap", "bar", "barrier")
_FRAME_REGISTERS = ("%SP", "%SPL")


@dataclass(frozen=True)
class Use:
    instruction: Instruction
    as_guard: bool
    """A guard uses its value in every lane that reaches the instruction, also in those that skip it."""


@dataclass
class Facts:
    uses: dict[Instruction, list[Use]] = field(default_factory=dict)
    """For each ordinary load whose uses are all known."""
    inputs: dict[Instruction, list[Instruction]] = field(default_factory=dict)
    """For each store, the loads that its value is computed from."""
    pooled: set[Instruction] = field(default_factory=set)
    """Stores whose value passed through a warp collective."""
    polls: set[Instruction] = field(default_factory=set)
    unread: set[Instruction] = field(default_factory=set)
    waiting_loops: list[frozenset[Block]] = field(default_factory=list)
    """Loops that may be waiting for another thread."""


def _nodes(operands: Iterable[Operand | None]) -> list[Hashable]:
    found = (leaf for operand in operands if operand for leaf in leaves(operand))
    return [
        leaf for leaf in found if isinstance(leaf, Register) or (isinstance(leaf, Variable) and leaf.space == "param")
    ]


def _private_place(routine: Routine, instruction: Instruction) -> Hashable | None:
    """Names the parameter or stack slot that a memory instruction accesses, if it is one."""
    match [operand for operand in instruction.operands if isinstance(operand, Address)]:
        case [Address(Variable(space="param") as variable)]:
            return variable
        case [Address(Register(name), offset)] if name in _FRAME_REGISTERS:
            return routine, offset
    return routine if effect_of(instruction).private else None


class _Graph:
    def __init__(self, calls: CallGraph) -> None:
        self.calls = calls
        self.feeds: dict[Hashable, list[Hashable]] = defaultdict(list)
        self.fed_by: dict[Hashable, list[Hashable]] = defaultdict(list)
        self.writes: dict[Instruction, list[Hashable]] = {}
        self.loads: list[Instruction] = []
        self.origins: dict[Hashable, int] = defaultdict(int)
        """A bit for each load that reaches the node, above the bit _POOLED."""
        for routine in calls.routines:
            for instruction in calls.instructions(routine):
                self._add(routine, instruction)
        pending = list(self.origins)
        while pending:
            node = pending.pop()
            for target in self.feeds.get(node, ()):
                if self.origins[node] & ~self.origins[target]:
                    self.origins[target] |= self.origins[node]
                    pending.append(target)

    def origins_of(self, operands: Iterable[Operand | None]) -> int:
        bits = 0
        for node in _nodes(operands):
            bits |= self.origins.get(node, 0)
        return bits

    def loads_in(self, bits: int) -> list[Instruction]:
        found, bits = [], bits >> 1
        while bits:
            found.append(self.loads[(bits & -bits).bit_length() - 1])
            bits &= bits - 1
        return found

    def _link(self, origins: Iterable[Hashable], targets: list[Hashable]) -> None:
        for origin in origins:
            self.feeds[origin] += targets
            for target in targets:
                self.fed_by[target].append(origin)

    def _add(self, routine: Routine, instruction: Instruction) -> None:
        targets = self.writes[instruction] = _nodes([destination(instruction)])
        self._link(_nodes([instruction.guard]), targets)
        if instruction.name == "call":
            call = parse_call(routine, instruction)
            for callee in self.calls.targets(routine, instruction):
                for argument, parameter in zip(call.arguments, callee.function.parameters, strict=False):
                    self._link(_nodes([argument]), [parameter])
                self._link(callee.function.results, _nodes(call.results))
        elif is_plain_access(instruction):
            place = _private_place(routine, instruction)
            if place is not None and targets:
                self._link([place], targets)
            elif place is not None:
                self.writes[instruction] = [place]
                self._link(_nodes(instruction.operands[1:]), [place])
            elif targets:
                self.loads.append(instruction)
                self._link([instruction], targets)
                self.origins[instruction] = 1 << len(self.loads)
        else:
            self._link(_nodes(sources(instruction)), targets)
            if instruction.name in COLLECTIVES or "red" in instruction.modifiers:
                for target in targets:
                    self.origins[target] |= _POOLED


def find_facts(calls: CallGraph) -> Facts:
    graph, facts = _Graph(calls), Facts()
    _find_uses(graph, facts)
    strong = {load for load in graph.loads if effect_of(load).semantics != Semantics.WEAK}
    if strong:
        _find_polling(graph, strong, facts)
    return facts


def _find_uses(graph: _Graph, facts: Facts) -> None:
    facts.uses = {load: [] for load in graph.loads if effect_of(load).op == Op.READ}
    unknown = read = 0
    for instruction in graph.writes:
        if instruction.name not in _USES and destination(instruction) is not None and not _has_address(instruction):
            continue
        for as_guard, operands in ((True, [instruction.guard]), (False, sources(instruction))):
            bits = graph.origins_of(operands)
            read |= bits
            if bits.bit_count() > _MAX_LINKS or instruction.name not in _USES:
                unknown |= bits
                continue
            for load in graph.loads_in(bits):
                if load in facts.uses:
                    facts.uses[load].append(Use(instruction, as_guard))
        if (
            instruction.name in ("st", "stmatrix")
            and (bits := graph.origins_of(instruction.operands[1:2])).bit_count() <= _MAX_LINKS
        ):
            facts.inputs[instruction] = graph.loads_in(bits)
            if bits & _POOLED or instruction.name == "stmatrix":
                facts.pooled.add(instruction)
    facts.unread = {load for load in graph.loads if load.name == "atom"} - set(graph.loads_in(read))
    for load in graph.loads_in(unknown) + [load for load, uses in facts.uses.items() if len(uses) > _MAX_LINKS]:
        facts.uses.pop(load, None)


def _has_address(instruction: Instruction) -> bool:
    return any(isinstance(operand, Address) for operand in instruction.operands)


def _find_polling(graph: _Graph, strong: set[Instruction], facts: Facts) -> None:
    calls = graph.calls
    beneath: dict[Routine, set[Instruction]] = {}
    for routine in calls.routines:
        for loop in calls.flows[routine].loops:
            inside = set()
            for instruction in (instruction for block in loop for instruction in block.instructions):
                inside.add(instruction)
                for callee in calls.targets(routine, instruction):
                    if callee not in beneath:
                        beneath[callee] = {i for r in calls.reachable(callee) for i in calls.instructions(r)} & strong
                    inside |= beneath[callee]
            if inside := inside & strong:
                facts.waiting_loops.append(loop)
                facts.polls.update(inside & _controllers(graph, loop))
    # A compiler may peel a loop's first turn off. That copy of the load polls too.
    places = {load.location for load in facts.polls} - {None}
    facts.polls.update(load for load in strong if load.location in places)


def _controllers(graph: _Graph, loop: frozenset[Block]) -> set[Hashable]:
    """Everything that decides whether `loop` ends, by data or by a branch around an assignment."""
    entries = Counter(successor for block in loop for successor in block.successors)
    steered: dict[Hashable, list[Hashable]] = defaultdict(list)
    pending: list[Hashable] = []
    for block in loop:
        last = block.instructions[-1]
        condition = _nodes([last.guard, *last.operands]) if last.name in ("bra", "brx", "ret", "exit", "trap") else []
        if last.name not in ("bra", "brx") or not loop.issuperset(block.successors):
            pending += condition
            continue
        for arm in block.successors if condition else ():
            while entries[arm] == 1 and arm is not block:
                for node in (node for instruction in arm.instructions for node in graph.writes[instruction]):
                    steered[node] += condition
                if len(arm.successors) != 1:
                    break
                arm = arm.successors[0]
    found: set[Hashable] = set()
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += graph.fed_by.get(node, []) + steered.get(node, [])
    return found
