"""Hopper's warpgroup matrix multiplication (ISA 9.7.15). Each warp computes its own 16 rows."""

from dataclasses import dataclass, field

import numpy as np

from racetrace_collector.executor.assembler import Assembler
from racetrace_collector.executor.effects import Effect
from racetrace_collector.executor.engines.copies import group_count
from racetrace_collector.executor.engines.descriptors import Operand, read_operand
from racetrace_collector.executor.engines.fragments import from_matrix, to_matrix
from racetrace_collector.executor.engines.matrix import matrix_shape
from racetrace_collector.executor.engines.numbers import BITS, decode, encode
from racetrace_collector.executor.engines.operands import call_engine, constant, flag, fragment, items
from racetrace_collector.executor.engines.request import FaultError, Request
from racetrace_collector.executor.lowering import converge, lowers, operands_of
from racetrace_collector.executor.op import UnsupportedError
from racetrace_collector.executor.program import Step
from racetrace_collector.ptx.syntax import Instruction, Register, Vector
from racetrace_trace.vocabulary import WARP_SIZE, Engine, FaultKind, Op, Proxy, SyncKind

_WARPS = 4
_ROWS = 16
_GROUP = Effect(Op.BARRIER, engine=Engine.WGMMA)


@dataclass(eq=False)
class Progress:
    """One warp's multiplications, numbered from 1."""

    sites: list[int] = field(default_factory=lambda: [0])
    groups: list[int] = field(default_factory=list)
    """The last multiplication in each committed group."""
    fenced: bool = False
    meetings: int = 0
    meeting: bool = False
    group: list["Progress"] = field(default_factory=list, repr=False)


def progress_of(request: Request, warp: int | None = None) -> Progress:
    return request.state(Progress, request.rank * WARP_SIZE + (request.warp if warp is None else warp))


def _meet_warpgroup(request: Request) -> None:
    """Libraries count on the four warps issuing together: one of them may free a buffer for all."""
    own, first = progress_of(request), request.warp - request.warp % _WARPS
    if not own.meeting:
        own.meetings, own.meeting = own.meetings + 1, True
        request.sync(SyncKind.WARPGROUP, request.mask, phase=own.meetings)
        request.signal()
    own.group = own.group or [progress_of(request, warp) for warp in range(first, first + _WARPS)]
    if min([other.meetings for other in own.group]) >= own.meetings:
        own.meeting = False
    else:
        request.wait(request.mask, "for the other warps of its warpgroup")


@lowers("wgmma.mma_async")
def multiply(asm: Assembler, instruction: Instruction) -> Step:
    (m, n, k), kinds = matrix_shape(instruction), [word for word in instruction.modifiers if word in BITS]
    if "sp" in instruction.modifiers or len(kinds) != 3 or m != _WARPS * _ROWS or n % 8 or not n:
        raise UnsupportedError
    (d_kind, a_kind, b_kind), size = kinds, BITS[kinds[1]] // 8
    if k * size != 32 or BITS[b_kind] != BITS[a_kind] or d_kind not in ("f16", "f32", "s32"):
        raise UnsupportedError
    accumulator, first, second, scale, *rest = operands_of(instruction, 4, 6, 7, 8)
    d = fragment(asm, accumulator, _ROWS * n * BITS[d_kind] // 32 // WARP_SIZE)
    a = fragment(asm, first, 4) if isinstance(first, Vector) else asm.value(first)
    b, accumulates, numbers = asm.value(second), flag(asm, scale), [constant(operand) for operand in rest]
    sign, transposed = int(np.prod(numbers[:2])), [False, False, *map(bool, numbers[2:])][-2:]
    held = [*items(accumulator), *(first.items if isinstance(first, Vector) else ())]
    tags = fragment(asm, Vector(tuple(asm.registers.tag(r) for r in held if isinstance(r, Register))))

    def run(request: Request) -> None:
        own, mask = progress_of(request), request.mask
        if not own.fenced:
            own.fenced = True
            request.report(FaultError(FaultKind.REGISTER_IN_FLIGHT, "no wgmma.fence precedes it"), mask, -1)
        operation = request.sync(SyncKind.ISSUE, mask)
        if isinstance(a, np.ndarray):
            left = to_matrix(decode(request.words[a], a_kind), _ROWS, k, 4 // size)
        else:
            rows = Operand(request.value(a) & ~(1 << 61), request.warp % _WARPS * _ROWS, _ROWS, 32, size, transposed[0])
            left = decode(read_operand(request, 0, operation, mask, request.rank, rows), a_kind)
        columns = Operand(request.value(b) & ~(1 << 61), 0, n, 32, size, transposed[1])
        total = from_matrix(
            sign * left @ decode(read_operand(request, 0, operation, mask, request.rank, columns), b_kind).T
        )
        if request.value(accumulates):
            total += decode(request.words.take(d), d_kind)
        request.words[d] = encode(total, d_kind, "satfinite" in instruction.modifiers).view(np.uint32)
        request.words[tags] = len(own.sites)
        own.sites.append(request.launch.core.site())

    converge(asm)
    call_engine(asm, _meet_warpgroup, Effect(Op.COLLECTIVE))
    step = call_engine(asm, run, Effect(Op.READ, engine=Engine.WGMMA, proxy=Proxy.ASYNC))
    call_engine(asm, _meet_warpgroup, Effect(Op.COLLECTIVE))
    return step


@lowers("wgmma.fence")
def fence(asm: Assembler, instruction: Instruction) -> Step:
    def run(request: Request) -> None:
        progress_of(request).fenced = True

    converge(asm)
    return call_engine(asm, run)


@lowers("wgmma.commit_group")
def commit(asm: Assembler, instruction: Instruction) -> Step:
    def run(request: Request) -> None:
        own = progress_of(request)
        own.groups.append(len(own.sites) - 1)
        request.sync(SyncKind.GROUP_COMMIT, request.mask)

    converge(asm)
    return call_engine(asm, run, _GROUP)


@lowers("wgmma.wait_group")
def wait(asm: Assembler, instruction: Instruction) -> Step:
    spared, finished = group_count(instruction), fragment(asm, asm.registers.finished())

    def run(request: Request) -> None:
        groups = progress_of(request).groups
        if len(groups) > spared:
            request.words[finished] = groups[-1 - spared]
            del groups[: len(groups) - spared]
        request.sync(SyncKind.GROUP_WAIT, request.mask, count=spared)

    converge(asm)
    return call_engine(asm, run, _GROUP)
