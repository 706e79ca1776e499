"""Compare-and-swap loops that retry with the value that they found, and the loads that start them off."""

from collections.abc import Callable, Iterator

from racetrace_collector.ptx.dataflow.control import Control, condition_of
from racetrace_collector.ptx.dataflow.graph import Graph, Loop, Operation, Role, Value
from racetrace_collector.ptx.dataflow.signals import Signals
from racetrace_collector.ptx.dataflow.uses import acts_on
from racetrace_collector.ptx.flow import BRANCHES


def _is_swap(operation: Operation) -> bool:
    return operation.instruction.name == "atom" and "cas" in operation.instruction.modifiers


class Swaps:
    def __init__(self, graph: Graph, signals: Signals, control: Control) -> None:
        self._graph, self._signals, self._control = graph, signals, control
        self.retries: dict[Operation, Loop] = {}
        """Each swap that expects what the word last held, with its loop. A lock's swap expects something else."""
        for swap in filter(_is_swap, signals.loads):
            loop = next(iter(control.loops_around(swap)), None)
            if loop and signals.endings(swap, loop) and self._expects_what_it_saw(swap, loop):
                self.retries[swap] = loop

    def seeds(self) -> Iterator[Operation]:
        """A strong load is a legal way to seed a loop, so that its value may also go elsewhere."""
        for retry, loop in self.retries.items():
            # A compiler may peel the first attempts off the loop.
            attempts = [retry]
            for attempt in attempts:
                attempts += [read for read in self._expected_reads(attempt) if _is_swap(read) and read not in attempts]
            for load in {read for attempt in attempts for read in self._expected_reads(attempt)}:
                if load.instruction.name == "ld" and (load.strong or self._only_seeds(load, attempts, loop)):
                    yield load

    def _expected(self, swap: Operation) -> set[Operation]:
        return self._signals.origins(swap.context.values_of(swap.instruction.operands[2:3]))

    def _expected_reads(self, swap: Operation) -> set[Operation]:
        return self._expected(swap).intersection(self._signals.on_word(swap))

    def _within(self, operation: Operation, loop: Loop) -> bool:
        return loop in self._control.loops_around(operation)

    def _expects_what_it_saw(self, swap: Operation, loop: Loop) -> bool:
        renewals = {origin for origin in self._expected(swap) if self._within(origin, loop)}
        reads = renewals & self._expected_reads(swap)
        return bool(reads) and all(origin in self._signals.relayed for origin in renewals - reads)

    def _only_seeds(self, load: Operation, attempts: list[Operation], loop: Loop) -> bool:
        """Whether a stale value could do no more than to make an attempt fail."""
        first, last = min(attempts, key=lambda swap: swap.index), attempts[0]

        def follows_attempt(values: list[Value]) -> bool:
            return any(self._signals.reaches(attempt, values) for attempt in attempts)

        reached = _reached_from(load, lambda _: False)
        renewed_each_turn = self._within(load, loop)
        never_renewed = (
            set()
            if renewed_each_turn
            else _reached_from(load, lambda value: len(value.definitions) > 1 and follows_attempt([value]))
        )
        may_skip = any(load.index < branch.index < first.index for branch in self._control.branches_to(first))
        for value in reached:
            for user in (reader for reader in value.readers if value in acts_on(reader)):
                branches = user.instruction.name in BRANCHES
                if user in attempts:
                    harmless = value not in user.context.values_of([user.address])
                elif user.index < first.index:
                    harmless = branches and not self._decides_effects(user, first)
                elif user.index < last.index or self._within(user, loop):
                    harmless = branches and follows_attempt(condition_of(user))
                else:
                    harmless = value not in never_renewed and not may_skip
                if not harmless:
                    return False
        return True

    def _decides_effects(self, branch: Operation, swap: Operation) -> bool:
        return any(
            branch in self._control.branches_to(operation)
            for operation in self._graph.operations[branch.index : swap.index + 1]
            if operation.strong
            or (operation.role is Role.ACT and operation.instruction.name not in (*BRANCHES, "call"))
        )


def _reached_from(load: Operation, stops: Callable[[Value], bool]) -> set[Value]:
    """The values that are computed from its result, without passing memory or a value that `stops`."""
    found: set[Value] = set()
    pending = list(load.writes)
    while pending:
        if (value := pending.pop()) not in found and not stops(value):
            found.add(value)
            pending += [result for reader in value.readers if reader.role is not Role.LOAD for result in reader.writes]
    return found
