"""Instantiating, updating and launching graphs. The trace gives each chain of nodes a stream of its own."""

import heapq
from collections import defaultdict
from dataclasses import dataclass, replace

from racetrace_collector.cuda.graph import Edge, Graph, Node, NodeType, Work
from racetrace_collector.standin.call import Call, Placement
from racetrace_collector.standin.calls.allocation import Allocate, release
from racetrace_collector.standin.calls.graphs import ChildGraph, clone, graph_at
from racetrace_collector.standin.errors import Code, CudaError, look_up, require
from racetrace_collector.standin.registry import Unsigned, api, both
from racetrace_collector.standin.state import Stream
from racetrace_trace.vocabulary import CallKind

_AUTO_FREE = 1
_TOPOLOGY_CHANGED, _NODE_TYPE_CHANGED = 2, 3


@dataclass
class Step:
    """A node as it was when its graph was instantiated."""

    work: Work
    name: str
    caller: int
    edges: dict[int, Edge]
    """By position in the graph."""
    chain: Stream
    enabled: bool = True


def _in_order(graph: Graph) -> list[tuple[int, Node]]:
    """Each node after those that it depends on, and otherwise in the order in which they were made."""
    missing, dependents = [len(node.edges) for node in graph.nodes], defaultdict(list)
    for index, node in enumerate(graph.nodes):
        for source in node.edges:
            dependents[source].append(index)
    ready, order = [index for index, count in enumerate(missing) if not count], []
    while ready:
        order.append((index := heapq.heappop(ready), graph.nodes[index]))
        for dependent in dependents[graph.nodes[index]]:
            missing[dependent] -= 1
            if not missing[dependent]:
                heapq.heappush(ready, dependent)
    require(len(order) == len(graph.nodes))
    return order


def _ends_later(node: Node, edge: Edge) -> bool:
    """Whether the node is complete only when the source of this edge is, as the calls of one stream are."""
    return edge == Edge.FULL or (edge.programmatic and node.work.type == NodeType.KERNEL)


def instantiated(call: Call, work: Work) -> Work:
    return Executable(call, work.graph) if isinstance(work, ChildGraph) else work


class Executable(Work):
    type = NodeType.GRAPH

    def __init__(self, call: Call, graph: Graph, flags: int = 0) -> None:
        self.handle, self.graph, self.flags = call.new_handle(), graph, flags
        self.positions = {node.handle: index for index, node in enumerate(graph.nodes)}
        self.steps: dict[int, Step] = {}
        self.last_end: dict[int, Edge] = {}
        tails: dict[int, Stream] = {}
        for index, node in _in_order(graph):
            edges = {self.positions[source.handle]: edge for source, edge in node.edges.items()}
            tail = next((s for s, edge in edges.items() if s in tails and _ends_later(node, edge)), None)
            tails[index] = Stream(-call.new_handle(), blocking=False) if tail is None else tails.pop(tail)
            self.steps[index] = Step(instantiated(call, node.work), node.name, node.caller, edges, tails[index])

    def run(self, call: Call, stream: Stream) -> None:
        """A launch also follows the earlier launches of the same executable graph."""
        self._free_leftovers(call, stream)
        call.record(CallKind.MARKER, stream, self.last_end)
        start = call.trace.next_call - 1
        ends: dict[int, int] = {}
        try:
            for index, step in self.steps.items():
                edges = {ends[source]: edge if step.enabled else Edge.FULL for source, edge in step.edges.items()}
                place = Placement(start, index, step.caller, edges or {start: Edge.FULL})
                inner, before = replace(call, name=step.name, placement=place), call.trace.next_call
                if step.enabled:
                    step.work.run(inner, step.chain)
                if call.trace.next_call == before:
                    inner.record(CallKind.MARKER, step.chain)
                ends[index] = call.trace.next_call - 1
        except CudaError:
            if not call.process.fault:  # As on a GPU, a kernel's fault is for the next wait to report.
                raise
            call.process.fault_seen = False
        finally:
            tails = {self.steps[index].chain: end for index, end in ends.items()}
            call.record(CallKind.MARKER, stream, dict.fromkeys(tails.values(), Edge.FULL))
            self.last_end = {call.trace.next_call - 1: Edge.FULL}

    def _free_leftovers(self, call: Call, stream: Stream) -> None:
        for step in self.steps.values():
            if isinstance(step.work, Allocate) and (allocation := call.device.memory.find(step.work.address)):
                if not self.flags & _AUTO_FREE:
                    raise call.refuse("a graph was launched again before its allocations were freed", Code.InvalidValue)
                release(call, allocation, stream)

    def step(self, node: int) -> Step:
        return self.steps[look_up(self.positions, node, Code.InvalidValue)]


def executable_at(call: Call, handle: int) -> Executable:
    return look_up(call.process.executables, handle, Code.InvalidValue)


@api("cudaGraphInstantiate", "cuGraphInstantiate", "cuGraphInstantiate_v2", *both("GraphInstantiateWithFlags"))
def instantiate(call: Call, out: int, graph: int, flags: int) -> None:
    has_flags = not call.driver or "With" in call.name
    executable = Executable(call, graph_at(call, graph), flags if has_flags else 0)
    call.put(out, "Q", executable.handle)
    call.process.executables[executable.handle] = executable


@api(*both("GraphInstantiateWithParams"))
def instantiate_with_parameters(call: Call, out: int, graph: int, parameters: int) -> None:
    instantiate(call, out, graph, call.get(parameters, "Q")[0])
    call.put(parameters + 16, "Qi", 0, 0)


@api(*both("GraphLaunch"))
def launch_graph(call: Call, handle: int, stream_handle: int) -> None:
    executable, stream = executable_at(call, handle), call.stream(stream_handle)
    call.submit(stream, ChildGraph(clone(call, executable.graph)) if stream.capture else executable)


@api(*both("GraphUpload"))
def upload_graph(call: Call, handle: int, stream_handle: int) -> None:
    """It changes only timing, but is queued behind the graph's earlier launches."""
    executable, stream = executable_at(call, handle), call.stream(stream_handle)
    if not call.capture_of(stream):
        call.record(CallKind.MARKER, stream, executable.last_end)


@api(*both("GraphExecDestroy"))
def destroy_executable(call: Call, handle: int) -> None:
    require(call.process.executables.pop(handle, None))


@api(*both("GraphExecGetFlags"))
def executable_flags(call: Call, handle: int, out: int) -> None:
    call.put(out, "Q", executable_at(call, handle).flags)


@api("cudaGraphExecUpdate", "cuGraphExecUpdate_v2")
def update(call: Call, handle: int, graph: int, result: int) -> None:
    old, new = executable_at(call, handle).steps, Executable(call, graph_at(call, graph)).steps
    if old.keys() != new.keys() or any(step.edges != new[index].edges for index, step in old.items()):
        problem = _TOPOLOGY_CHANGED
    else:
        problem = _NODE_TYPE_CHANGED * any(step.work.type != new[index].work.type for index, step in old.items())
    call.put(result, "i4x2Q", problem, 0, 0)
    require(not problem, Code.GraphExecUpdateFailure)
    for index, step in old.items():
        old[index] = replace(new[index], chain=step.chain, enabled=step.enabled)


@api(*both("GraphNodeSetEnabled"))
def set_enabled(call: Call, handle: int, node: int, enabled: Unsigned) -> None:
    executable_at(call, handle).step(node).enabled = bool(enabled)


@api(*both("GraphNodeGetEnabled"))
def get_enabled(call: Call, handle: int, node: int, out: int) -> None:
    call.put(out, "I", executable_at(call, handle).step(node).enabled)
