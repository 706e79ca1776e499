"""Carries bits along the graph's edges."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from racetrace_collector.ptx.dataflow.graph import Graph, Operation, Value

Marks = dict[Value, int]
Selections = Mapping[Operation, list[Value]]
"""For a branch, the values to which it passes the marks of its condition."""


def marks_on(marks: Mapping[Value, int], values: Iterable[Value]) -> int:
    bits = 0
    for value in values:
        if more := marks.get(value):
            bits |= more
    return bits


def positions(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def data_of(operation: Operation) -> list[Value]:
    return operation.reads + operation.guard


def causes_of(operation: Operation) -> list[Value]:
    return operation.reads + operation.guard + operation.steers


def propagate(
    graph: Graph,
    seeds: Iterable[tuple[Iterable[Value], int]],
    sources: Callable[[Operation], list[Value]],
    selections: Selections | None = None,
) -> Marks:
    """Each value's marks: its own seed, and the marks on the `sources` of the operations that define it."""
    marks: Marks = {}
    stale = bytearray(len(graph.operations))

    def mark(values: Iterable[Value], bits: int) -> None:
        for value in values:
            old = marks.get(value, 0)
            if (new := old | bits if old else bits) != old:
                marks[value] = new
                for reader in value.readers:
                    stale[reader.index] = 1

    for values, bits in seeds:
        mark(values, bits)
    # Whole passes in order settle in a few rounds, where a stack of work could take one for each load.
    while (index := stale.find(1)) >= 0:
        while index >= 0:
            stale[index] = 0
            operation = graph.operations[index]
            if operation.writes:
                mark(operation.writes, marks_on(marks, sources(operation)))
            elif selections and operation in selections:
                mark(selections[operation], marks_on(marks, sources(operation)))
            index = stale.find(1, index + 1)
    return marks


def mark_each(
    graph: Graph,
    loads: Iterable[Operation],
    sources: Callable[[Operation], list[Value]],
    selections: Selections | None = None,
) -> Marks:
    """Bit n stands for the result of the nth of `loads`."""
    return propagate(graph, ((load.writes, 1 << n) for n, load in enumerate(loads)), sources, selections)
