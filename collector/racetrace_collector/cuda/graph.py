"""Graphs of work, and the capture of streams into them."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, ClassVar, TypeVar

if TYPE_CHECKING:
    from racetrace_collector.standin.call import Call
    from racetrace_collector.standin.state import Stream

_Key = TypeVar("_Key")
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


class Edge(IntEnum):
    """How much of a launch its dependent waits for, strongest first."""

    FULL = 0
    TRIGGER = 1
    """Until it lets its dependents start. griddepcontrol.wait waits for the rest."""
    BLOCK_START = 2
    """Until its blocks have started. griddepcontrol.wait waits for the rest."""
    LAUNCH_COMPLETION = 3
    """Until its blocks have started, and griddepcontrol.wait adds nothing."""

    @property
    def programmatic(self) -> bool:
        return self in (Edge.TRIGGER, Edge.BLOCK_START)


Edges = dict["Node", Edge]
"""The nodes to wait for."""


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


def merged(first: dict[_Key, Edge], second: dict[_Key, Edge]) -> dict[_Key, Edge]:
    """Of two edges from one source, the stronger wins."""
    return {key: min(edge, first.get(key, edge)) for key, edge in (first | second).items()}
