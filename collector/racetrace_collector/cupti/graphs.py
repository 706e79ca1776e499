"""Reads a graph back from the driver when it is instantiated. That serves captured graphs and built ones alike."""

import ctypes
import struct
from contextlib import suppress
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from typing import Any

from racetrace_collector.cuda.graph import NodeType
from racetrace_collector.cupti.replay import Captured, Replayer, ReplayError
from racetrace_collector.gpu.host_calls import Transfer, transfers_of
from racetrace_collector.gpu.launches import Request, shape_of
from racetrace_collector.gpu.link import DriverError
from racetrace_collector.gpu.process import Call
from racetrace_collector.gpu.structs import CONSTANTS, COPY_3D, KERNEL_NODE, MEMSET_NODE, parse

_EDGE_DATA_BYTES = 8
_ATTRIBUTE_BYTES = 64


@dataclass(frozen=True)
class Launch:
    symbol: str
    request: Request
    captured: Captured | ReplayError


@dataclass(frozen=True)
class Transfers:
    parts: list[Transfer]
    pattern: bytes = b""


@dataclass(frozen=True)
class Node:
    handle: int
    after: list[int]
    """Positions of earlier nodes."""
    work: Launch | Transfers | ReplayError


def read_graph(call: Call, replayer: Replayer, graph: int) -> list[Node]:
    """Each node comes after those that it depends on. Child graphs are spliced in."""
    nodes: list[Node] = []

    def add(graph: int, entry: list[int]) -> list[int]:
        positions: dict[int, int] = {}
        edges = _edges(call, graph)
        for handle in TopologicalSorter(edges).static_order():
            after, kind = (
                [positions[source] for source in edges[handle]] or entry,
                call.driver.last("cuGraphNodeGetType", handle),
            )
            if kind == NodeType.GRAPH:
                after = add(call.driver.last("cuGraphChildGraphNodeGetGraph", handle), after) or after
            positions[handle] = len(nodes)
            nodes.append(Node(handle, after, _work(call, replayer, handle, kind)))
        return list(positions.values())

    add(graph, [])
    return nodes


def _edges(call: Call, graph: int) -> dict[int, list[int]]:
    """For each node, those that it depends on."""
    (nodes,) = _lists(call, "cuGraphGetNodes", graph, 8)
    sources, targets, _ = _lists(call, "cuGraphGetEdges_v2", graph, 8, 8, _EDGE_DATA_BYTES)
    edges: dict[int, list[int]] = {node: [] for node in nodes}
    for source, target in zip(sources, targets, strict=True):
        edges[target].append(source)
    return edges


def _lists(call: Call, function: str, graph: int, *widths: int) -> list[tuple[int, ...]]:
    count = call.driver.last(function, graph, *[0] * len(widths))
    arrays = [bytearray(width * count) for width in widths]
    if count:
        call.driver.call(function, graph, *arrays, struct.pack("Q", count))
    return [struct.unpack(f"{count}Q", array) for array in arrays]


def _fields(call: Call, function: str, node: int, kind: type[ctypes.Structure]) -> Any:
    call.driver.call(function, node, data := bytearray(ctypes.sizeof(kind)))
    return parse(kind, data)


def _work(call: Call, replayer: Replayer, node: int, kind: int) -> Launch | Transfers | ReplayError:
    if kind == NodeType.KERNEL:
        return launch_of(call, replayer, node, _fields(call, "cuGraphKernelNodeGetParams_v2", node, KERNEL_NODE))
    if kind == NodeType.SET:
        fill = _fields(call, "cuGraphMemsetNodeGetParams", node, MEMSET_NODE)
        transfer = Transfer(fill.dst, None, fill.width * fill.elementSize, fill.height, fill.pitch)
        return Transfers([transfer], struct.pack("<I", fill.value)[: fill.elementSize])
    if kind == NodeType.COPY and (parts := transfers_of(_fields(call, "cuGraphMemcpyNodeGetParams", node, COPY_3D))):
        return Transfers(parts)
    if kind in (NodeType.EMPTY, NodeType.GRAPH):
        return Transfers([])
    return ReplayError(f"a node of type {kind}, which is no kernel, copy or memset")


def launch_of(call: Call, replayer: Replayer, node: int, fields: Any, like: Request | None = None) -> Launch:
    """A node whose parameters are replaced keeps the attributes of the request that it was `like`."""
    cluster, cooperative = (like.shape.cluster, like.cooperative) if like else _attributes(call, node)
    shape = replace(shape_of(fields), cluster=cluster)
    request = Request(fields.func or fields.kern, shape, fields.kernelParams, fields.extra, cooperative)
    symbol = replayer.binaries.find(call, request.function)[1]
    try:
        return Launch(symbol, request, replayer.capture(call, request))
    except ReplayError as error:
        return Launch(symbol, request, error)


def _attributes(call: Call, node: int) -> tuple[tuple[int, int, int] | None, bool]:
    cluster, cooperative = bytearray(_ATTRIBUTE_BYTES), bytearray(_ATTRIBUTE_BYTES)
    for name, value in (("CLUSTER_DIMENSION", cluster), ("COOPERATIVE", cooperative)):
        with suppress(DriverError):
            call.driver.call("cuGraphKernelNodeGetAttribute", node, CONSTANTS[f"CU_LAUNCH_ATTRIBUTE_{name}"], value)
    x, y, z = struct.unpack_from("3I", cluster)
    return (x, y, z) if x else None, any(cooperative[:4])
