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
from racetrace_collector.executor.request import Issue, Place, demand
from racetrace_collector.executor.storage import Value
from racetrace_collector.ptx.effects import Effect, Window
from racetrace_collector.ptx.syntax import Instruction
from racetrace_collector.recording.regions import Region
from racetrace_trace.vocabulary import Op

_CHUNK = 16
_WHOLE_CHUNK = (1 << _CHUNK) - 1


@lowers("cp.async.bulk", "cp.reduce.async.bulk")
def bulk_copy(asm: Assembler, instruction: Instruction) -> Step:
    route = Route.take(asm)
    reduction = take_reduction(asm) if instruction.modifiers[0] == "reduce" else None
    if reduction and reduction.type in ("f16", "bf16", "f32"):
        asm.modifiers.allow("noftz")
    masked = not route.signalled and not reduction and asm.modifiers.flag("cp_mask")
    first, second, amount, *rest = operands_of(instruction, route.operands + (4 if masked else 3))
    target, source, length = pointer(asm, first, route.target), pointer(asm, second, route.source), asm.value(amount)
    delivery = route.delivery(asm, rest)
    chosen = asm.value(rest[-1]) if masked else Value(_WHOLE_CHUNK)

    def run(issue: Issue) -> None:
        size, origin, place = issue.value(length), issue.place(source), issue.place(target)
        demand(size >= 0 and size % _CHUNK == 0, f"its size, {size}, is not a multiple of {_CHUNK}")
        if size == 0:
            return
        if (byte_mask := issue.value(chosen) & _WHOLE_CHUNK) != _WHOLE_CHUNK:
            _copy_some(issue, origin, place, size, byte_mask)
            return
        data = origin.take(size, _CHUNK).copy()
        issue.access_span(READ, origin, size)
        if not delivery:
            deposit(issue, place, data, reduction)
            return
        if route.source == Window.SHARED and place.rank == issue.request.rank:
            issue.request.note_departure("it copies from shared memory into its own block, and not into a peer")
        delivery.send(issue, place, data, reduction)

    engine = each_lane(run) if delivery or reduction else each_distinct(run, target.base, source.base, length, chosen)
    return call_engine(asm, engine, *reduction_effects(route.signalled, reduction))


def _copy_some(issue: Issue, origin: Place, place: Place, size: int, byte_mask: int) -> None:
    """With .cp_mask, only the chosen bytes of each chunk."""
    data, target = origin.take(size, _CHUNK), place.writable().take(size, _CHUNK)
    offsets = np.flatnonzero(byte_mask >> np.arange(size) % _CHUNK & 1)
    if len(offsets):
        issue.access(READ, origin, Region.of(origin.address + offsets, 1))
        issue.access(WRITE, place, Region.of(place.address + offsets, 1))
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

    def run(issue: Issue) -> None:
        place, size = issue.place(target), issue.value(length)
        demand(size >= 0 and size % 8 == 0, f"its size, {size}, is not a multiple of 8")
        place.take(size, 8).fill(0)
        if size:
            issue.access_span(WRITE, place, size)

    return call_engine(asm, each_lane(run), Effect(Op.WRITE))
