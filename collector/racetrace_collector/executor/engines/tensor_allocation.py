"""Allocating and freeing tensor memory (ISA 9.7.16.5 and 9.7.16.7)."""

from dataclasses import dataclass, field

import numpy as np

from racetrace_collector.executor.assembler import Assembler
from racetrace_collector.executor.engines.operands import (
    OWN_SHARED,
    call_engine,
    own_pointer,
    sync_aligned,
    window_among,
)
from racetrace_collector.executor.engines.tensor_memory import (
    COLUMNS,
    LANES,
    TensorMemory,
    ranks_of,
    rectangle,
    take_pairing,
    touch,
)
from racetrace_collector.executor.lowering.table import lowers, operands_of
from racetrace_collector.executor.program import Step
from racetrace_collector.executor.request import Request, demand
from racetrace_collector.executor.storage import Value
from racetrace_collector.ptx.effects import Effect
from racetrace_collector.ptx.syntax import Instruction
from racetrace_trace.vocabulary import Engine, Op, Space

_SIZES = (32, 64, 128, 256, COLUMNS)
_WRITE = Effect(Op.WRITE, engine=Engine.WARP)


@dataclass
class _Allocator:
    """One block's."""

    sizes: dict[int, int] = field(default_factory=dict)
    """The live allocations, by their first column."""
    last_size: int = COLUMNS
    relinquished: bool = False
    meetings: int = 0
    meeting: dict[int, int] = field(default_factory=dict)
    """For each warp that is waiting for the peer block, the number of its meeting."""


def _meet_peer(request: Request) -> None:
    """A warp of each block takes part, and the first may wait for the second. That orders nothing."""
    pair = [request.state(_Allocator, rank) for rank in ranks_of(request, paired=True)]
    own = request.state(_Allocator, request.rank)
    if request.warp not in own.meeting:
        own.meeting[request.warp] = own.meetings = own.meetings + 1
        request.signal()
    if all(block.meetings >= own.meeting[request.warp] for block in pair):
        del own.meeting[request.warp]
    else:
        request.wait(request.mask, f"for a warp of cluster rank {request.rank ^ 1} to do the same")


def _gather(asm: Assembler) -> None:
    """Waits for the warp, and with cta_group::2 for the peer's."""
    asm.modifiers.allow("b32")
    sync_aligned(asm)
    if take_pairing(asm):
        call_engine(asm, _meet_peer, Effect(Op.COLLECTIVE))


def _columns(request: Request, size: Value) -> int:
    count = request.value(size)
    demand(count in _SIZES, f"{count} columns is not a power of two from 32 to 512", Space.TENSOR)
    return count


@lowers("tcgen05.alloc")
def allocate(asm: Assembler, instruction: Instruction) -> Step:
    window = window_among(asm, *OWN_SHARED)
    _gather(asm)
    target, amount = operands_of(instruction, 2)
    slot, size = own_pointer(asm, target, window), asm.value(amount)

    def run(request: Request) -> None:
        memory, allocator = request.state(TensorMemory, request.rank), request.state(_Allocator, request.rank)
        count, place = _columns(request, size), request.place(slot)
        demand(not allocator.relinquished, "the block has relinquished its permit to allocate", Space.TENSOR)
        free = np.flatnonzero(~memory.allocated.reshape(-1, count).any(axis=1))
        if not len(free):
            request.wait(request.mask, f"for {count} free columns of tensor memory")
            return
        if count > allocator.last_size:
            request.note_departure(
                f"it asks for {count} columns after a request for {allocator.last_size}", Space.TENSOR
            )
        place.take(4, 4).view(np.uint32)[0] = column = int(free[0]) * count
        memory.allocated[column : column + count] = True
        allocator.sizes[column] = allocator.last_size = count
        request.issue(request.mask, count=count).access_span(0, place, 4)

    return call_engine(asm, run, _WRITE)


@lowers("tcgen05.dealloc")
def free(asm: Assembler, instruction: Instruction) -> Step:
    _gather(asm)
    start, size = map(asm.value, operands_of(instruction, 2))

    def run(request: Request) -> None:
        column, count = request.value(start) & 0xFFFF, _columns(request, size)
        touch(request.issue(request.mask, count=-count), 0, request.rank, column, rectangle(LANES, count))
        if request.state(_Allocator, request.rank).sizes.pop(column, None) is None:
            request.note_departure(f"no allocation starts at column {column}", Space.TENSOR)
        request.state(TensorMemory, request.rank).allocated[column : column + count] = False
        request.signal()

    return call_engine(asm, run, _WRITE)


@lowers("tcgen05.relinquish_alloc_permit")
def relinquish(asm: Assembler, instruction: Instruction) -> Step:
    def run(request: Request) -> None:
        request.state(_Allocator, request.rank).relinquished = True

    take_pairing(asm)
    sync_aligned(asm)
    operands_of(instruction, 0)
    return call_engine(asm, run)
