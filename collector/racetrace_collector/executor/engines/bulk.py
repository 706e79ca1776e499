"""Bulk copies and reductions of plain bytes, and st.bulk (ISA 9.7.9.13 and 9.7.9.25.4)."""

import numpy as np

from racetrace_collector.executor.assembler import Assembler
from racetrace_collector.executor.engines.deliveries import (
    READ,
    WRITE,
    Route,
    deposit,
    each_distinct,
    each_lane,
    reduction_effects,
    take_reduction,
)
from racetrace_collector.executor.engines.operands import (
    OWN_SHARED,
    call_engine,
    constant,
    own_pointer,
    pointer,
    window_among,
)
from racetrace_collector.executor.lowering.table import lowers, operands_of
from racetrace_collector.executor.op import OperandError
from racetrace_collector.executor.program import Step
from racetrace_collector.executor.request import Place, Request, demand
from racetrace_collector.executor.storage import Value
from racetrace_collector.ptx.effects import Effect, Window
from racetrace_collector.ptx.syntax import Instruction
from racetrace_collector.recording.regions import Region
from racetrace_trace.vocabulary import Op, first_lane

_CHUNK = 16
_WHOLE_CHUNK = (1 << _CHUNK) - 1


@lowers("cp.async.bulk", "cp.reduce.async.bulk")
def bulk_copy(asm: Assembler, instruction: Instruction) -> Step:
    route, reduction = Route.take(asm), take_reduction(asm) if instruction.modifiers[0] == "reduce" else None
    if reduction and reduction.type in ("f16", "bf16", "f32"):
        asm.modifiers.allow("noftz")
    masked = not route.signalled and not reduction and asm.modifiers.flag("cp_mask")
    first, second, amount, *rest = operands_of(instruction, route.operands + (4 if masked else 3))
    target, source, length = pointer(asm, first, route.target), pointer(asm, second, route.source), asm.value(amount)
    delivery, chosen = route.delivery(asm, rest), asm.value(rest[-1]) if masked else Value(_WHOLE_CHUNK)

    def run(request: Request, mask: int, operation: int) -> None:
        lane = first_lane(mask)
        size, origin, place = request.value(length, lane), request.place(source, lane), request.place(target, lane)
        demand(size >= 0 and size % _CHUNK == 0, f"its size, {size}, is not a multiple of {_CHUNK}")
        if size == 0:
            return
        if (byte_mask := request.value(chosen, lane) & _WHOLE_CHUNK) != _WHOLE_CHUNK:
            _copy_some(request, mask, operation, origin, place, size, byte_mask)
            return
        data = origin.take(size, _CHUNK).copy()
        request.access(READ, operation, mask, origin, Region.span(origin.address, size))
        if not delivery:
            deposit(request, mask, operation, place, data, reduction)
            return
        if route.source == Window.SHARED and place.rank == request.rank:
            request.note_departure("it copies from shared memory into its own block, and not into a peer")
        delivery.send(request, mask, operation, place, data, reduction)

    issue = each_lane(run) if delivery or reduction else each_distinct(run, target.base, source.base, length, chosen)
    return call_engine(asm, issue, *reduction_effects(route.signalled, reduction))


def _copy_some(
    request: Request, mask: int, operation: int, origin: Place, place: Place, size: int, byte_mask: int
) -> None:
    """With .cp_mask, only the chosen bytes of each chunk."""
    data, target = origin.take(size, _CHUNK), place.writable().take(size, _CHUNK)
    offsets = np.flatnonzero(byte_mask >> np.arange(size) % _CHUNK & 1)
    if len(offsets):
        request.access(READ, operation, mask, origin, Region.of(origin.address + offsets, 1))
        request.access(WRITE, operation, mask, place, Region.of(place.address + offsets, 1))
        target[offsets] = data[offsets]


@lowers("cp.async.bulk.prefetch")
def prefetch(asm: Assembler, instruction: Instruction) -> None:
    """This changes timing only."""
    asm.modifiers.allow("L2", "global")
    operands_of(instruction, 3 if asm.modifiers.flag("L2::cache_hint") else 2)


@lowers("st.bulk")
def zero_fill(asm: Assembler, instruction: Instruction) -> Step:
    asm.modifiers.allow("weak")
    window = window_among(asm, *OWN_SHARED)
    first, amount, value = operands_of(instruction, 3)
    if constant(value):
        raise OperandError("can store only zeros")
    target, length = own_pointer(asm, first, window), asm.value(amount)

    def run(request: Request, mask: int, operation: int) -> None:
        lane = first_lane(mask)
        place, size = request.place(target, lane), request.value(length, lane)
        demand(size >= 0 and size % 8 == 0, f"its size, {size}, is not a multiple of 8")
        place.take(size, 8).fill(0)
        if size:
            request.access(WRITE, operation, mask, place, Region.span(place.address, size))

    return call_engine(asm, each_lane(run), Effect(Op.WRITE))
