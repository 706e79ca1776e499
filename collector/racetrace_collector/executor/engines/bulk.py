"""Bulk and tensor copies, and others that complete on an mbarrier (ISA 9.7.9.12 to 9.7.9.28, 9.7.13.17)."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from racetrace_collector.executor.abi import Window
from racetrace_collector.executor.assembler import Assembler
from racetrace_collector.executor.effects import Effect
from racetrace_collector.executor.engines.mbarrier import COMPLETION, complete
from racetrace_collector.executor.engines.numbers import BITS, Numbers, combine
from racetrace_collector.executor.engines.operands import (
    call_engine,
    choose,
    constant,
    fragment,
    items,
    pointer,
    windows,
)
from racetrace_collector.executor.engines.regions import Indices, Region
from racetrace_collector.executor.engines.request import OFFSET_MASK, Bytes, Place, Pointer, Request, demand
from racetrace_collector.executor.engines.tiles import locate_tile
from racetrace_collector.executor.lowering import converge, lowers, mark, memory, operands_of
from racetrace_collector.executor.op import OperandError, UnsupportedError
from racetrace_collector.executor.program import Step, Value
from racetrace_collector.ptx.syntax import Address, Instruction, Operand
from racetrace_collector.tensor_map import TENSOR_MAP
from racetrace_trace.vocabulary import (
    MAX_CLUSTER,
    RANK_SHIFT,
    Engine,
    Op,
    Proxy,
    Scope,
    Semantics,
    Space,
    SyncKind,
    first_lane,
)

_WRITE, _READ, _SIGNAL, _MAP = range(4)
"""The parts of a copy."""
_REDUCTIONS = ("add", "min", "max", "inc", "dec", "and", "or", "xor")


def each_lane(run: Callable[[Request, int, int], None]) -> Callable[[Request], None]:
    """Every calling lane issues an operation of its own. `run` gets its mask and the operation's number."""

    def issue(request: Request) -> None:
        for lane in request.lanes:
            run(request, 1 << lane, request.sync(SyncKind.ISSUE, 1 << lane))

    return issue


def each_distinct(run: Callable[[Request, int, int], None], *operands: Value) -> Callable[[Request], None]:
    """CUTLASS issues its stores from every lane of a warp. Identical ones are idempotent, and count as one."""

    def issue(request: Request) -> None:
        for mask in request.alike(*operands).values():
            run(request, mask, request.sync(SyncKind.ISSUE, mask))

    return issue


def _effects(signalled: bool, reduction: str | None, element: int = 0, proxy: Proxy = Proxy.ASYNC) -> list[Effect]:
    read = Effect(Op.READ, engine=Engine.BULK if signalled else Engine.BULK_GROUP, proxy=proxy)
    write = replace(read, op=Op.WRITE)
    if reduction:
        write = replace(write, op=Op.REDUCTION, semantics=Semantics.RELAXED, scope=Scope.GPU, element_bytes=element)
    return [write, read, COMPLETION, replace(read, proxy=Proxy.TENSORMAP)]


def _reduction(instruction: Instruction) -> str | None:
    return choose(instruction, *_REDUCTIONS) if instruction.name == "red" or "reduce" in instruction.modifiers else None


@dataclass(frozen=True)
class _Delivery:
    """Where a copy into shared memory goes, and which barriers it signals."""

    barrier: Pointer
    ranks: Value | None = None
    paired: bool = False

    def targets(self, request: Request, lane: int, place: Place) -> list[tuple[Place, Place]]:
        barrier = request.place(self.barrier, lane)
        if self.ranks is None:
            return [(place, barrier)]
        ranks = [rank for rank in range(MAX_CLUSTER) if request.value(self.ranks, lane) >> rank & 1]
        # With cta_group::2, each copy signals the block of its pair that has the barrier operand's parity.
        signalled = [rank & ~1 | barrier.address >> RANK_SHIFT & 1 if self.paired else rank for rank in ranks]
        return [
            (request.shared(rank, place.address & OFFSET_MASK), request.shared(other, barrier.address & OFFSET_MASK))
            for rank, other in zip(ranks, signalled, strict=True)
        ]


def _delivery(asm: Assembler, instruction: Instruction, operands: list[Operand]) -> _Delivery:
    multicast = "multicast::cluster" in instruction.modifiers
    if len(operands) < 1 + multicast:
        raise OperandError("lacks its mbarrier or its mask of blocks")
    barrier = pointer(asm, operands[0], windows(instruction)[0])
    return _Delivery(barrier, asm.value(operands[1]) if multicast else None, "cta_group::2" in instruction.modifiers)


def _deposit(
    request: Request, mask: int, operation: int, place: Place, data: Bytes, reduction: str | None = None, kind: str = ""
) -> None:
    demand(place.space != Space.CONSTANT, "it writes to read-only memory", Space.CONSTANT)
    target = place.take(len(data), min(len(data), 16))
    request.access(_WRITE, operation, mask, place, Region.span(place.address, len(data)))
    target[:] = combine(reduction, kind, target, data) if reduction else data


@lowers("cp.async.bulk", "cp.reduce.async.bulk")
def bulk_copy(asm: Assembler, instruction: Instruction) -> Step:
    first, second, amount, *rest = operands_of(instruction, 3, 4, 5, 6)
    spaces, reduction = windows(instruction), _reduction(instruction)
    if len(spaces) != 2 or "cp_mask" in instruction.modifiers:
        raise UnsupportedError
    kind = choose(instruction, *BITS) if reduction else "b8"
    target, source, length = pointer(asm, first, spaces[0]), pointer(asm, second, spaces[1]), asm.value(amount)
    delivery = None if spaces[0] == Window.GLOBAL else _delivery(asm, instruction, rest)

    def run(request: Request, mask: int, operation: int) -> None:
        lane = first_lane(mask)
        size, origin, place = request.value(length, lane), request.place(source, lane), request.place(target, lane)
        demand(size >= 0 and size % 16 == 0, f"its size, {size}, is not a multiple of 16")
        if size == 0:
            return
        data = origin.take(size, 16).copy()
        request.access(_READ, operation, mask, origin, Region.span(origin.address, size))
        for destination, barrier in delivery.targets(request, lane, place) if delivery else [(place, None)]:
            _deposit(request, mask, operation, destination, data, reduction, kind)
            if barrier:
                complete(request, barrier, mask, size, operation, destination, _SIGNAL)

    issue = each_lane(run) if delivery or reduction else each_distinct(run, target.base, source.base, length)
    return call_engine(asm, issue, *_effects(delivery is not None, reduction, BITS[kind] // 8))


@lowers("cp.async.bulk.tensor", "cp.reduce.async.bulk.tensor")
def tensor_copy(asm: Assembler, instruction: Instruction) -> Step:
    first, second, *rest = operands_of(instruction, 2, 3, 4, 5)
    spaces, reduction = windows(instruction), _reduction(instruction)
    if len(spaces) != 2 or any(word.startswith("im2col") for word in instruction.modifiers):
        raise UnsupportedError
    loading, gathered = spaces[0] != Window.GLOBAL, any(word.startswith("tile::") for word in instruction.modifiers)
    tensor, buffer = (second, first) if loading else (first, second)
    if not isinstance(tensor, Address) or not tensor.extra:
        raise OperandError("needs a tensor map and its coordinates")
    descriptor, shared = pointer(asm, tensor, Window.GENERIC), pointer(asm, buffer, spaces[not loading])
    coordinates = [asm.value(item) for operand in tensor.extra for item in items(operand)]
    delivery = _delivery(asm, instruction, rest) if loading else None

    def run(request: Request, mask: int, operation: int) -> None:
        lane = first_lane(mask)
        where, place = request.place(descriptor, lane), request.place(shared, lane)
        place.take(0, 128)
        corner = [(request.value(value, lane) + (1 << 31)) % (1 << 32) - (1 << 31) for value in coordinates]
        tile = locate_tile(where.take(TENSOR_MAP.itemsize, 64), corner, place.address & OFFSET_MASK, gathered)
        request.access(_MAP, operation, mask, where, Region.span(where.address, TENSOR_MAP.itemsize))
        unit, sources = np.dtype(f"u{tile.size}"), tile.sources[tile.inside]

        def elements(side: Place, addresses: Indices, part: int) -> tuple[Numbers, Indices]:
            request.access(part, operation, mask, side, Region.of(addresses, tile.size))
            start = -side.origin % tile.size
            usable = side.data[start : start + (len(side.data) - start) // tile.size * tile.size]
            return usable.view(unit), (addresses - side.origin) // tile.size

        if delivery:
            values = np.full(len(tile.slots), tile.fill, unit)
            if len(sources):
                data, indices = elements(request.locate(tile.tensor, Window.GLOBAL), sources, _READ)
                values[tile.inside] = data[indices]
            for destination, barrier in delivery.targets(request, lane, place):
                data, indices = elements(destination, tile.slots | destination.address & ~OFFSET_MASK, _WRITE)
                data[indices] = values
                complete(request, barrier, mask, values.nbytes, operation, destination, _SIGNAL)
        elif len(sources):
            data, indices = elements(place, tile.slots[tile.inside] | place.address & ~OFFSET_MASK, _READ)
            values = data[indices]
            data, indices = elements(request.locate(tile.tensor, Window.GLOBAL), sources, _WRITE)
            if reduction:
                values = combine(
                    reduction, tile.type.replace("tf", "f"), data[indices].view(np.uint8), values.view(np.uint8)
                ).view(unit)
            data[indices] = values

    issue = each_lane(run) if loading or reduction else each_distinct(run, descriptor.base, shared.base, *coordinates)
    return call_engine(asm, issue, *_effects(loading, reduction))


@lowers("st.async", "red.async")
def remote_store(asm: Assembler, instruction: Instruction) -> Step:
    if len(operands_of(instruction, 2, 3)) == 2:  # The global forms are releases, and have no mbarrier.
        return memory(asm, replace(instruction, modifiers=instruction.modifiers[1:]))
    first, value, signal = instruction.operands
    kind, reduction, window = choose(instruction, *BITS), _reduction(instruction), windows(instruction)[0]
    target, barrier, words = (
        pointer(asm, first, window),
        pointer(asm, signal, window),
        fragment(asm, value, bits=max(32, BITS[kind])),
    )

    def run(request: Request, mask: int, operation: int) -> None:
        lane = first_lane(mask)
        data = request.words[words[lane]].view(np.uint8)
        _deposit(request, mask, operation, place := request.place(target, lane), data, reduction, kind)
        complete(request, request.place(barrier, lane), mask, len(data), operation, place, _SIGNAL)

    return call_engine(asm, each_lane(run), *_effects(True, reduction, BITS[kind] // 8, Proxy.GENERIC))


@lowers("st.bulk")
def zero_fill(asm: Assembler, instruction: Instruction) -> Step:
    first, amount, _ = operands_of(instruction, 3)
    target, length = pointer(asm, first, windows(instruction)[0]), asm.value(amount)

    def run(request: Request, mask: int, operation: int) -> None:
        lane = first_lane(mask)
        place, size = request.place(target, lane), request.value(length, lane)
        demand(size >= 0 and size % 8 == 0, f"its size, {size}, is not a multiple of 8")
        place.take(size, 8).fill(0)
        if size:
            request.access(_WRITE, operation, mask, place, Region.span(place.address, size))

    return call_engine(asm, each_lane(run), Effect(Op.WRITE))


@lowers("clusterlaunchcontrol.try_cancel")
def try_cancel(asm: Assembler, instruction: Instruction) -> Step:
    response, barrier = (pointer(asm, operand, windows(instruction)[0]) for operand in operands_of(instruction, 2))

    def run(request: Request, mask: int, operation: int) -> None:
        lane = first_lane(mask)
        block, everyone = request.launch.core.cancel_cluster(), Value((1 << request.launch.cluster_size) - 1)
        corner = np.unravel_index(max(block, 0), request.launch.shape.grid[::-1])[::-1]
        data = np.array([*corner, block >= 0], np.uint32).view(np.uint8)
        delivery = _Delivery(barrier, everyone if "multicast::cluster::all" in instruction.modifiers else None)
        for place, signalled in delivery.targets(request, lane, request.place(response, lane)):
            _deposit(request, mask, operation, place, data)
            complete(request, signalled, mask, len(data), operation, place, _SIGNAL)

    return call_engine(asm, each_lane(run), *_effects(True, None))


@lowers("tensormap.replace")
def replace_field(asm: Assembler, instruction: Instruction) -> Step:
    first, *ordinal, last = operands_of(instruction, 2, 3)
    name, target, value = (
        choose(instruction, *TENSOR_MAP.names or ()),
        pointer(asm, first, windows(instruction)[0]),
        asm.value(last),
    )
    index = constant(ordinal[0]) if ordinal else 0
    if bool(ordinal) != bool(TENSOR_MAP[name].shape) or not 0 <= index < 5:
        raise OperandError("has a wrong ordinal for its field")

    def run(request: Request, mask: int, operation: int) -> None:
        lane = first_lane(mask)
        place = request.place(target, lane)
        request.access(_WRITE, operation, mask, place, Region.span(place.address, TENSOR_MAP.itemsize))
        field = place.take(TENSOR_MAP.itemsize, 64).view(TENSOR_MAP)[name]
        field.flat[index] = request.value(value, lane) % (1 << 8 * field.itemsize)

    return call_engine(asm, each_lane(run), Effect(Op.WRITE))


@lowers("tensormap.cp_fenceproxy")
def publish_map(asm: Assembler, instruction: Instruction) -> Step:
    first, second, _ = operands_of(instruction, 3)
    target, source = pointer(asm, first, Window.GLOBAL), pointer(asm, second, Window.SHARED)

    def run(request: Request) -> None:
        operation, origin = request.sync(SyncKind.ISSUE, request.mask), request.place(source)
        request.access(_READ, operation, request.mask, origin, Region.span(origin.address, TENSOR_MAP.itemsize))
        _deposit(request, request.mask, operation, request.place(target), origin.take(TENSOR_MAP.itemsize))

    converge(asm)
    step = call_engine(asm, run, Effect(Op.WRITE, engine=Engine.WARP), Effect(Op.READ, engine=Engine.WARP))
    mark(asm, SyncKind.PROXY_FENCE, effect=Effect(Op.FENCE, Semantics.RELEASE, Scope.GPU, proxy=Proxy.TENSORMAP))
    return step
