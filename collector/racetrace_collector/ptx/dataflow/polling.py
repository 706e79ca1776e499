"""Which loads and atomics wait for another thread."""

from collections import defaultdict
from collections.abc import Container

from racetrace_collector.ptx.dataflow.conditions import tests_of
from racetrace_collector.ptx.dataflow.control import Control, condition_of
from racetrace_collector.ptx.dataflow.facts import Facts
from racetrace_collector.ptx.dataflow.graph import Context, Loop, Operation
from racetrace_collector.ptx.dataflow.signals import Signals
from racetrace_collector.ptx.dataflow.swaps import Swaps
from racetrace_collector.ptx.flow import Block
from racetrace_collector.ptx.syntax import Location
from racetrace_trace.schema import AWAITS_TURN


def find_polling(signals: Signals, control: Control, swaps: Swaps, facts: Facts) -> None:
    waiting = _Waiting(signals, control, swaps)
    loops = {load: control.loops_around(load) for load in signals.loads}
    facts.waiting_loops = list(dict.fromkeys(loop.blocks for around in loops.values() for loop in around))
    places: dict[tuple[Context, Location | None, str], list[Operation]] = defaultdict(list)
    for load in signals.loads:
        places[load.context, load.instruction.location, load.instruction.name].append(load)
    polling = {load: loop for load, around in loops.items() for loop in reversed(around) if waiting.waits(load, loop)}
    awaited = {load: waiting.awaits(load, loop) for load, loop in polling.items()}
    for load in polling:
        # A compiler may copy turns out of the loop, and a programmer may write the first one before it.
        instruction = load.instruction
        copies = places.pop((load.context, instruction.location, instruction.name), []) if instruction.location else []
        for other in copies + waiting.first_looks(load, awaited):
            if other not in swaps.retries:
                awaited.setdefault(other, awaited[load])
    for load, awaits in awaited.items():
        reading = facts.reading_at(load)
        reading.polls, reading.awaits = True, awaits


class _Waiting:
    def __init__(self, signals: Signals, control: Control, swaps: Swaps) -> None:
        self._signals, self._control, self._swaps = signals, control, swaps

    def waits(self, load: Operation, loop: Loop) -> bool:
        """Its value ends the loop, and the loop does not move the word toward that value by itself."""
        if not self._signals.endings(load, loop) or self._writes_each_turn(load, loop):
            return False
        if self._takes_tickets(load, loop) or self._is_written_back(load):
            return any(test.equality for test in tests_of(load, loop, self._signals))
        return True

    def awaits(self, load: Operation, loop: Loop) -> str | None:
        if load.instruction.name != "ld":
            return None
        awaited = {test.awaits for test in tests_of(load, loop, self._signals)}
        if AWAITS_TURN in awaited:
            return AWAITS_TURN
        return awaited.pop() if len(awaited) == 1 else None

    def first_looks(self, load: Operation, known: Container[Operation]) -> list[Operation]:
        """The further loads of the same word that decide whether a thread comes to this one."""
        alike = [other for other in self._signals.on_word(load) if other.instruction.name == load.instruction.name]
        earlier = [other for other in alike if other.index < load.index and other not in known and other.strong]
        if not earlier:
            return []
        conditions = [value for branch in self._control.branches_to(load) for value in condition_of(branch)]
        return [other for other in earlier if self._signals.reaches(other, conditions)]

    def _writes_each_turn(self, load: Operation, loop: Loop) -> bool:
        """Whether the loop cannot come round without storing to the word, or swapping what it just held."""
        blocks = set()
        for access in self._signals.on_word(load):
            stores = access.instruction.name == "st" and access.context is loop.context and not access.guard
            if self._swaps.retries.get(access) == loop:
                blocks.add(self._control.loops_around(access)[loop].block)
            elif stores and load.instruction.name == "ld":
                blocks.add(access.block)
        return bool(blocks) and not _comes_round(self._control.loops_around(load)[loop].block, loop.blocks - blocks)

    def _takes_tickets(self, load: Operation, loop: Loop) -> bool:
        """Whether it steps a counter that nothing in the loop steps back, as a semaphore would."""
        instruction = load.instruction
        if load in self._swaps.retries:
            return self._swaps.retries[load] != loop
        if instruction.name != "atom" or {"add", "inc", "dec"}.isdisjoint(instruction.modifiers):
            return False
        if any(self._signals.terms.constant(load.context, step) == 0 for step in instruction.operands[2:3]):
            return False
        return not any(self._undoes(other, load, loop) for other in self._signals.on_word(load))

    def _undoes(self, other: Operation, step: Operation, loop: Loop) -> bool:
        if other.instruction.name == "ld" or loop not in self._control.loops_around(other):
            return False
        amounts = {self._signals.terms.of(each.context, each.instruction.operands[-1]) for each in (step, other)}
        return len(amounts) > 1

    def _is_written_back(self, load: Operation) -> bool:
        stores = (store for store in self._signals.on_word(load) if store.instruction.name == "st")
        return load.instruction.name == "ld" and any(
            self._signals.computes(load, store.context.values_of(store.instruction.operands[1:2])) for store in stores
        )


def _comes_round(start: Block, blocks: frozenset[Block]) -> bool:
    found = [start] if start in blocks else []
    seen = set(found)
    for block in found:
        if start in block.successors:
            return True
        fresh = blocks.intersection(block.successors) - seen
        seen |= fresh
        found += fresh
    return False
