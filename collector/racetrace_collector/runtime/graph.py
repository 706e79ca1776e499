"""Graphs of work, and the capture of streams into them."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from racetrace_collector.runtime.call import Call
    from racetrace_collector.runtime.state import Stream

RELAXED_CAPTURE = 2
"""cudaStreamCaptureModeRelaxed."""


class NodeType(IntEnum):
    """cudaGraphNodeType."""

    KERNEL = 0
    COPY = 1
    SET = 2
    HOST = 3
    GRAPH = 4
    EMPTY = 5
    WAIT_EVENT = 6
    RECORD_EVENT = 7
    ALLOCATE = 10
    FREE = 11


class Work:
    """What a stream or a graph node holds. This one does nothing."""

    type: ClassVar[NodeType] = NodeType.EMPTY

    def run(self, call: "Call", stream: "Stream") -> None:
        """Carries it out, and records it in the trace."""


Edges = dict["Node", bool]
"""The nodes to wait for. True marks a programmatic edge, which only griddepcontrol.wait completes."""


@dataclass(eq=False)
class Node:
    handle: int
    graph: "Graph"
    work: Work
    edges: Edges
    name: str
    caller: int
    """The API call that made it, and where."""
    original: "Node | None" = None


@dataclass(eq=False)
class Graph:
    handle: int
    nodes: list[Node] = field(default_factory=list)


@dataclass(eq=False)
class Capture:
    id: int
    graph: Graph
    origin: "Stream"
    thread: int
    relaxed: bool
    frontiers: dict["Stream", Edges] = field(default_factory=dict)
    """For each stream that takes part, what its next node depends on."""
    invalidated: bool = False


def merged(first: Edges, second: Edges) -> Edges:
    """A full edge wins over a programmatic one."""
    return {node: first.get(node, True) and second.get(node, True) for node in first | second}
