"""Blackwell's tensor memory: allocation, loads, stores, copies, and their fences and waits (ISA 9.7.16).

In the trace, the cell at a lane and a column has the address 4 * (128 * column + lane).
"""

from dataclasses import dataclass, field, replace
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from racetrace_collector.executor.abi import Window
from racetrace_collector.executor.assembler import Assembler
from racetrace_collector.executor.effects import Effect
from racetrace_collector.executor.engines.descriptors import Operand, read_operand
from racetrace_collector.executor.engines.mbarrier import COMPLETION, arrive
from racetrace_collector.executor.engines.operands import (
    call_engine,
    choose,
    constant,
    fragment,
    pointer,
    shared_pointer,
    windows,
)
from racetrace_collector.executor.engines.regions import Indices, Region
from racetrace_collector.executor.engines.request import OFFSET_MASK, Place, Pointer, Request, demand
from racetrace_collector.executor.lowering import converge, lowers, mark, operands_of
from racetrace_collector.executor.op import UnsupportedError
from racetrace_collector.executor.program import Step
from racetrace_collector.ptx.syntax import Instruction
from racetrace_trace.vocabulary import (
    RANK_SHIFT,
    WARP_SIZE,
    Covers,
    Engine,
    Op,
    Proxy,
    Scope,
    Semantics,
    Space,
    SyncKind,
)

LANES, COLUMNS = 128, 512
_REGISTERS = {"32x32b": 1, "16x64b": 1, "16x32bx2": 1, "16x128b": 2, "16x256b": 4}
_COPY_LANES = {
    "128x256b": np.arange(LANES),
    "128x128b": np.arange(LANES),
    "warpx4": np.arange(LANES) % 32,
    "warpx2::02_13": np.arange(LANES) % 64,
    "warpx2::01_23": np.arange(LANES) // 64 * 32 + np.arange(LANES) % 32,
}
"""The source row of each lane."""


@dataclass
class TensorMemory:
    cells: NDArray[np.uint32] = field(default_factory=lambda: np.zeros(COLUMNS * LANES, np.uint32))
    allocated: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(COLUMNS, np.bool_))
    relinquished: bool = False


@dataclass(frozen=True, eq=False)
class Cells:
    """A shape in tensor memory, relative to an address."""

    indices: Indices
    region: Region
    lanes: int
    columns: int

    @staticmethod
    def of(lanes: Indices, columns: Indices) -> "Cells":
        indices = columns * LANES + lanes
        return Cells(indices, Region.of(4 * indices, 4), int(lanes.max()) + 1, int(columns.max()) + 1)


@lru_cache(256)
def rectangle(lanes: int, columns: int) -> Cells:
    return Cells.of(np.arange(lanes)[:, None], np.arange(columns))


def touch(
    request: Request, part: int, operation: int, mask: int, rank: int, address: int, shape: Cells
) -> tuple[NDArray[np.uint32], Indices]:
    """Checks and records an access, and returns the block's cells and the indices of those accessed."""
    demand(rank < request.launch.cluster_size, "cta_group::2 needs a cluster of pairs of blocks", Space.TENSOR)
    memory, (lane, column) = request.state(TensorMemory, rank), divmod(address, 1 << 16)
    fits = lane + shape.lanes <= LANES and column + shape.columns <= COLUMNS
    demand(
        fits and memory.allocated[column : column + shape.columns].all(),
        "it is outside the allocated tensor memory",
        Space.TENSOR,
    )
    first, origin = column * LANES + lane, rank << RANK_SHIFT
    region = shape.region.moved(origin + 4 * first)
    request.access(part, operation, mask, Place(Space.TENSOR, -1, origin, origin, memory.cells.view(np.uint8)), region)
    return memory.cells, shape.indices + first


def address_of(request: Request, address: Pointer, lane: int | None = None) -> int:
    """The top two bits select no lane: CUTLASS leaves a scale factor's byte number there."""
    return (request.value(address.base, lane) + address.offset) % (1 << 30)


def ranks_of(request: Request, instruction: Instruction) -> list[int]:
    return [request.rank & ~1, request.rank | 1] if "cta_group::2" in instruction.modifiers else [request.rank]


@lowers("tcgen05.alloc")
def allocate(asm: Assembler, instruction: Instruction) -> Step:
    target, amount = operands_of(instruction, 2)
    slot, size = shared_pointer(asm, target, windows(instruction)[0]), asm.value(amount)

    def run(request: Request) -> None:
        memory, count, place = request.state(TensorMemory, request.rank), request.value(size), request.place(slot)
        demand(count in (32, 64, 128, 256, 512), f"{count} columns is not a power of two from 32 to 512", Space.TENSOR)
        demand(not memory.relinquished, "the block has relinquished its permit to allocate", Space.TENSOR)
        free = np.flatnonzero(~memory.allocated.reshape(-1, count).any(axis=1))
        if not len(free):
            request.wait(request.mask, f"for {count} free columns of tensor memory")
            return
        place.take(4, 4).view(np.uint32)[0] = column = free[0] * count
        memory.allocated[column : column + count] = True
        request.access(
            0, request.sync(SyncKind.ISSUE, request.mask), request.mask, place, Region.span(place.address, 4)
        )

    converge(asm)
    return call_engine(asm, run, Effect(Op.WRITE, engine=Engine.WARP))


@lowers("tcgen05.dealloc")
def free(asm: Assembler, instruction: Instruction) -> Step:
    start, size = map(asm.value, operands_of(instruction, 2))

    def run(request: Request) -> None:
        column, count = request.value(start) & 0xFFFF, request.value(size)
        demand(0 < count <= COLUMNS, f"it frees {count} columns", Space.TENSOR)
        touch(
            request,
            0,
            request.sync(SyncKind.ISSUE, request.mask),
            request.mask,
            request.rank,
            column,
            rectangle(LANES, count),
        )
        request.state(TensorMemory, request.rank).allocated[column : column + count] = False
        request.signal()

    converge(asm)
    return call_engine(asm, run, Effect(Op.WRITE, engine=Engine.WARP))


@lowers("tcgen05.relinquish_alloc_permit")
def relinquish(asm: Assembler, instruction: Instruction) -> Step:
    def run(request: Request) -> None:
        request.state(TensorMemory, request.rank).relinquished = True

    converge(asm)
    return call_engine(asm, run)


@cache
def _register_cells(shape: str, count: int, split: int, packed: bool) -> Cells:
    """The cells behind each lane's registers. A packed register is the low halves of two neighbouring columns."""
    t, i = np.arange(WARP_SIZE)[:, None, None], np.arange(count)[:, None]
    lanes, columns = {
        "32x32b": (t, i),
        "16x64b": (t % 2 * 8 + t // 4, t // 2 % 2 + 2 * i),
        "16x128b": (t // 4 + i % 2 * 8, t % 4 + i // 2 * 4),
        "16x256b": (t // 4 + i // 2 % 2 * 8, t % 4 * 2 + i % 2 + i // 4 * 8),
        "16x32bx2": (t % 16, i),
    }[shape]
    return Cells.of(lanes, (2 * columns + np.arange(2) if packed else columns) + t // 16 * split)


def _within_warp(request: Request, address: int, shape: Cells) -> int:
    """The warp supplies the upper two bits of the lane: JAX and DeepGEMM name lane 0 from every warp."""
    named, column = divmod(address, 1 << 16)
    own, lane = request.warp % 4 * WARP_SIZE, named % WARP_SIZE
    demand(
        named < LANES and lane + shape.lanes <= WARP_SIZE,
        f"warp {request.warp} can reach only lanes {own} to {own + WARP_SIZE - 1}",
        Space.TENSOR,
    )
    return own + lane << 16 | column


@lowers("tcgen05.ld", "tcgen05.st")
def transfer(asm: Assembler, instruction: Instruction) -> Step:
    words, shape = instruction.modifiers, choose(instruction, *_REGISTERS)
    if "red" in words:
        raise UnsupportedError
    loading, packed = "ld" in words, "pack::16b" in words or "unpack::16b" in words
    operands = list(operands_of(instruction, 3 if shape == "16x32bx2" else 2))
    count = _REGISTERS[shape] * int(choose(instruction, *(f"x{1 << n}" for n in range(8)))[1:])
    registers = fragment(asm, operands.pop(0 if loading else -1), count)
    address = pointer(asm, operands[0], Window.GENERIC)
    cells = _register_cells(shape, count, constant(operands[1]) % (1 << 16) if operands[1:] else 0, packed)

    def run(request: Request) -> None:
        start = _within_warp(request, address_of(request, address), cells)
        data, indices = touch(
            request, 0, request.sync(SyncKind.ISSUE, request.mask), request.mask, request.rank, start, cells
        )
        if loading:
            request.words[registers] = (data[indices].astype(np.uint16).view(np.uint32) if packed else data[indices])[
                ..., 0
            ]
        else:
            values = request.words[registers][..., None]
            data[indices] = values.view(np.uint16) if packed else values

    converge(asm)
    effect = Effect(Op.READ, engine=Engine.TENSOR_LOAD) if loading else Effect(Op.WRITE, engine=Engine.TENSOR_STORE)
    return call_engine(asm, run, effect)


@lowers("tcgen05.wait::ld", "tcgen05.wait::st")
def wait(asm: Assembler, instruction: Instruction) -> Step:
    effect = Effect(
        Op.BARRIER, engine=Engine.TENSOR_LOAD if "wait::ld" in instruction.modifiers else Engine.TENSOR_STORE
    )
    converge(asm)
    mark(asm, SyncKind.GROUP_COMMIT, effect=effect)
    return mark(asm, SyncKind.GROUP_WAIT, effect=effect)


@lowers("tcgen05.fence::before_thread_sync", "tcgen05.fence::after_thread_sync")
def fence(asm: Assembler, instruction: Instruction) -> Step:
    semantics = Semantics.RELEASE if "before" in instruction.opcode else Semantics.ACQUIRE
    return mark(asm, SyncKind.FENCE, Covers.TENSOR, effect=Effect(Op.FENCE, semantics, Scope.CLUSTER))


@lowers("tcgen05.commit")
def commit(asm: Assembler, instruction: Instruction) -> Step:
    target, *rest = operands_of(instruction, 1, 2)
    barrier, ranks = shared_pointer(asm, target, windows(instruction)[0]), [asm.value(operand) for operand in rest]

    def run(request: Request) -> None:
        for lane in request.lanes:
            places = [request.place(barrier, lane)]
            if ranks:
                chosen = (rank for rank in range(16) if request.value(ranks[0], lane) >> rank & 1)
                places = [request.shared(rank, places[0].address & OFFSET_MASK) for rank in chosen]
            for place in places:
                arrive(request, place, 1 << lane)

    return call_engine(asm, run, replace(COMPLETION, engine=Engine.TENSOR_MMA))


@lowers("tcgen05.cp")
def copy(asm: Assembler, instruction: Instruction) -> Step:
    if "b8x16" in instruction.modifiers:
        raise UnsupportedError
    target, source = operands_of(instruction, 2)
    address, descriptor = pointer(asm, target, Window.GENERIC), asm.value(source)
    shape = choose(instruction, "128x256b", "4x256b", "128x128b", "64x128b", "32x128b")
    rows, bits = map(int, shape[:-1].split("x"))
    sources = np.arange(rows) if rows == 4 else _COPY_LANES[choose(instruction, *_COPY_LANES)] % rows
    cells = Cells.of(np.arange(0, LANES, LANES // len(sources))[:, None], np.arange(bits // 32))

    def run(request: Request) -> None:
        for lane in request.lanes:
            operation = request.sync(SyncKind.ISSUE, 1 << lane, target=rows == 4)
            for rank in ranks_of(request, instruction):
                values = read_operand(
                    request, 1, operation, 1 << lane, rank, Operand(request.value(descriptor, lane), 0, rows, bits // 8)
                )
                data, indices = touch(request, 0, operation, 1 << lane, rank, address_of(request, address, lane), cells)
                data[indices] = values.view(np.uint32)[sources]

    write = Effect(Op.WRITE, engine=Engine.TENSOR_COPY)
    return call_engine(asm, run, write, replace(write, op=Op.READ, proxy=Proxy.ASYNC))


@lowers("tcgen05.shift")
def shift(asm: Assembler, instruction: Instruction) -> Step:
    address = pointer(asm, operands_of(instruction, 1)[0], Window.GENERIC)

    def run(request: Request) -> None:
        for lane in request.lanes:
            operation, start = request.sync(SyncKind.ISSUE, 1 << lane), address_of(request, address, lane)
            for rank in ranks_of(request, instruction):
                data, indices = touch(request, 0, operation, 1 << lane, rank, start, rectangle(WARP_SIZE, 8))
                data[indices[1:]] = data[indices[:-1]]

    return call_engine(asm, run, Effect(Op.WRITE, engine=Engine.TENSOR_SHIFT))
