"""cp.async, and the groups that asynchronous operations complete in (ISA 9.7.9.25).

There is one cp.async for every few bytes, so it is a load and a store in the core, not a call to Python.
"""

from dataclasses import replace

import numpy as np

from racetrace_collector.executor.assembler import Assembler
from racetrace_collector.executor.engines.operands import (
    OWN_SHARED,
    call_engine,
    constant,
    fragment,
    is_predicate,
    pointer,
)
from racetrace_collector.executor.lowering.accesses import memory
from racetrace_collector.executor.lowering.table import lowers, mark, operands_of
from racetrace_collector.executor.op import OperandError
from racetrace_collector.executor.program import Step
from racetrace_collector.executor.request import Request, demand
from racetrace_collector.ptx.effects import MEMORY_OPS, Effect, Window
from racetrace_collector.ptx.syntax import Immediate, Instruction, Negated, Operand, Vector
from racetrace_collector.ptx.types import B32, PRED
from racetrace_trace.vocabulary import Engine, Op, Space, SyncKind


def access(asm: Assembler, opcode: str, first: Operand, second: Operand, engine: Engine) -> Step:
    """An ordinary load or store that the trace attributes to `engine`."""
    name, *modifiers = opcode.split(".")
    step = memory(asm, replace(asm.current, name=name, modifiers=tuple(modifiers), operands=(first, second)))
    step.effect = Effect(MEMORY_OPS[name], bytes=step.size, element_bytes=step.size, engine=engine)
    return step


@lowers("cp.async")
def copy(asm: Assembler, instruction: Instruction) -> Step:
    sizes = asm.modifiers.one_of({"ca": (4, 8, 16), "cg": (16,)})
    asm.modifiers.required(*OWN_SHARED)
    asm.modifiers.required("global")
    asm.modifiers.choice("L2::64B", "L2::128B", "L2::256B")
    hinted = asm.modifiers.flag("L2::cache_hint")
    target, source, amount, *rest = operands_of(instruction, 4, 5)[:-1] if hinted else operands_of(instruction, 3, 4)
    if (size := constant(amount)) not in sizes:
        raise OperandError(f"copies {' or '.join(map(str, sizes))} bytes")
    words = Vector(tuple(asm.scratch(B32) for _ in range(size // 4)))
    kind = "b32" if size == 4 else f"v{size // 4}.b32"
    if not rest or rest[0] == amount:
        access(asm, f"ld.global.{kind}", words, source, Engine.COPY)
    else:
        asm.compute(f"mov.{kind}", words, Vector((Immediate(0),) * (size // 4)))
        if is_predicate(rest[0]):
            whole: Operand = rest[0].predicate if isinstance(rest[0], Negated) else Negated(rest[0])
        else:
            _copy_part(asm, words, source, rest[0], size)
            asm.compute("setp.eq.u32", whole := asm.scratch(PRED), rest[0], amount)
        with asm.only_if(whole):
            access(asm, f"ld.global.{kind}", words, source, Engine.COPY)
    return access(asm, f"st.shared.{kind}", target, words, Engine.COPY)


def _copy_part(asm: Assembler, words: Vector, source: Operand, amount: Operand, size: int) -> None:
    """At the ragged edge of a tile, a lane reads only some of its bytes."""
    partial, registers = asm.scratch(PRED), fragment(asm, words)
    address, length = pointer(asm, source, Window.GLOBAL), asm.value(amount)
    asm.compute("setp.ne.u32", partial, amount, Immediate(0))
    asm.compute("setp.ne.and.u32", partial, amount, Immediate(size), partial)

    def run(request: Request) -> None:
        for lane in request.lanes:
            place, count = request.place(address, lane), request.value(length, lane)
            demand(0 <= count < size, f"it reads {count} bytes for a copy of {size}", Space.GLOBAL)
            request.words[registers[lane]] = np.pad(place.take(count, size), (0, size - count)).view(np.uint32)
            request.issue(1 << lane).access_span(0, place, count)

    with asm.only_if(partial):
        call_engine(asm, run, Effect(Op.READ, engine=Engine.COPY))


@lowers("cp.async.commit_group", "cp.async.wait_group", "cp.async.wait_all")
@lowers("cp.async.bulk.commit_group", "cp.async.bulk.wait_group")
def group(asm: Assembler, instruction: Instruction) -> Step:
    words = instruction.modifiers
    effect = Effect(Op.BARRIER, engine=Engine.BULK_GROUP if "bulk" in words else Engine.COPY)
    if "wait_group" in words:
        only_reads = "bulk" in words and asm.modifiers.flag("read")
        return mark(asm, SyncKind.GROUP_WAIT, only_reads, group_count(instruction), effect)
    operands_of(instruction, 0)
    step = mark(asm, SyncKind.GROUP_COMMIT, effect=effect)
    return mark(asm, SyncKind.GROUP_WAIT, effect=effect) if "wait_all" in words else step


def group_count(instruction: Instruction) -> int:
    if not 0 <= (count := constant(operands_of(instruction, 1)[0])) < 1 << 31:
        raise OperandError("needs a number of groups")
    return count
