"""Hopper's warpgroup matrix multiplication (ISA 9.7.15). Each warp computes its own 16 rows."""

import math
from dataclasses import dataclass, field

import numpy as np

from racetrace_collector.executor.assembler import Assembler
from racetrace_collector.executor.engines.copies import group_count
from racetrace_collector.executor.engines.descriptors import Operand, read_operand
from racetrace_collector.executor.engines.fragments import from_matrix, to_matrix
from racetrace_collector.executor.engines.mma import (
    BFLOATS,
    BYTE_FLOATS,
    BYTES,
    HALVES,
    TENSOR_FLOATS,
    run_of,
    take_form,
)
from racetrace_collector.executor.engines.numbers import BITS, Numbers, decode, encode
from racetrace_collector.executor.engines.operands import call_engine, constant, flag, fragment, items, sync_aligned
from racetrace_collector.executor.lowering.table import lowers, operands_of
from racetrace_collector.executor.op import OperandError
from racetrace_collector.executor.program import Step
from racetrace_collector.executor.request import FaultError, Issue, Request
from racetrace_collector.executor.storage import Value
from racetrace_collector.ptx import syntax
from racetrace_collector.ptx.effects import Effect
from racetrace_collector.ptx.modifiers import UnsupportedError
from racetrace_collector.ptx.syntax import Instruction, Register, Vector
from racetrace_collector.ptx.types import B32
from racetrace_collector.recording.regions import Indices
from racetrace_trace.vocabulary import WARP_SIZE, Engine, FaultKind, Op, Proxy, SyncKind, first_lane

_WARPS = 4
_ROWS = 16
_GROUP = Effect(Op.BARRIER, engine=Engine.WGMMA)
_ROW_BYTES = 32
_SHAPES = {
    family: tuple(f"m{_WARPS * _ROWS}n{n}k{8 * _ROW_BYTES // BITS[family.factors[0]]}" for n in range(8, 257, 8))
    for family in (HALVES, BFLOATS, TENSOR_FLOATS, BYTE_FLOATS, BYTES)
}
_NO_FIRST_FENCE, _NO_LATER_FENCE = -1, -2
"""What a fault has in place of the site of a wgmma."""
_AS_ACCUMULATOR, _AS_INPUT = range(2)
"""A register's tag is twice the number of the wgmma that last took it, plus one of these."""
_WRITTEN = Register("%written", B32)


def written_tag(asm: Assembler) -> Register:
    """Holds the tag for a register that has been written since the last fence. Each fence makes a new, negative one."""
    return asm.registers.tag(_WRITTEN)


@dataclass(eq=False)
class Progress:
    """One warp's multiplications, numbered from 1."""

    sites: list[int] = field(default_factory=lambda: [0])
    groups: list[int] = field(default_factory=list)
    """The last multiplication in each committed group."""
    fences: int = 0
    fenced: bool = False
    """Since the last wait."""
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


def _check_fence(request: Request, tags: Indices) -> None:
    """Compilers move a write below its fence, so a later fence is missed only if none follows the last wait."""
    own = progress_of(request)
    if own.fenced:
        return
    if not own.fences and len(own.sites) == 1:
        problem = FaultError(FaultKind.REGISTER_IN_FLIGHT, "no wgmma.fence precedes it")
        request.report(problem, request.mask, _NO_FIRST_FENCE)
    elif own.fences and (request.words[tags].view(np.int32) == -own.fences).any():
        problem = FaultError(FaultKind.REGISTER_IN_FLIGHT, "no wgmma.fence follows a write to its registers")
        request.report(problem, request.mask, _NO_LATER_FENCE)


def report_in_flight(request: Request, tag: int) -> None:
    request.report(FaultError(FaultKind.REGISTER_IN_FLIGHT), request.mask, progress_of(request).sites[tag // 2])


def _check_inputs(request: Request, tags: Indices, finished: Value) -> None:
    """Several products in flight may share their A, but none may take it from another's accumulator."""
    done = request.value(finished)
    for tag in request.words[tags[first_lane(request.mask)]].view(np.int32).tolist():
        if tag > done and tag % 2 == _AS_ACCUMULATOR:
            report_in_flight(request, tag)
            return


def _options(numbers: list[int], in_registers: bool) -> tuple[int, bool, bool]:
    """The sign of the product, and whether A and B are transposed."""
    scales, turns = numbers[:2], numbers[2:] or [0, 0]
    if not set(scales) <= {1, -1} or not set(turns) <= {0, 1}:
        raise OperandError("scales by 1 or -1, and transposes by 0 or 1")
    return math.prod(scales), not in_registers and turns[0] == 1, turns[-1] == 1


def _tags(asm: Assembler, operand: syntax.Operand) -> Indices:
    held = tuple(asm.registers.tag(item) for item in items(operand) if isinstance(item, Register))
    return fragment(asm, Vector(held))


def _read_rows(issue: Issue, descriptor: Value, rows: range, kind: str, transposed: bool) -> Numbers:
    """Bit 61 of a descriptor has a meaning only for tcgen05."""
    bits = issue.value(descriptor) & ~(1 << 61)
    operand = Operand(bits, rows.start, len(rows), _ROW_BYTES, BITS[kind] // 8, transposed)
    return decode(read_operand(issue, 0, issue.request.rank, operand), kind)


@lowers("wgmma.mma_async")
def multiply(asm: Assembler, instruction: Instruction) -> Step:
    if len(kinds := asm.modifiers.each(BITS)) != 3:
        raise UnsupportedError
    d_kind, a_kind, b_kind = kinds
    _, n, k = take_form(asm, _SHAPES, (a_kind, b_kind), (d_kind,))
    saturate = d_kind == "s32" and asm.modifiers.flag("satfinite")
    sync_aligned(asm)
    asm.modifiers.finish()  # The sparse forms have other operands.
    accumulator, first, second, scale, *rest = operands_of(instruction, 4, 6, 7, 8)
    d = fragment(asm, accumulator, _ROWS * n * BITS[d_kind] // 32 // WARP_SIZE)
    a = fragment(asm, first, 4) if isinstance(first, Vector) else asm.value(first)
    b, accumulates = asm.value(second), flag(asm, scale)
    sign, turn_a, turn_b = _options([constant(operand) for operand in rest], isinstance(first, Vector))
    sum_tags, finished = _tags(asm, accumulator), asm.value(asm.registers.finished())
    input_tags = _tags(asm, first) if isinstance(first, Vector) else sum_tags[:, :0]
    tags = np.hstack([sum_tags, input_tags])

    def run(request: Request) -> None:
        own = progress_of(request)
        _check_fence(request, tags)
        issue = request.issue(request.mask)
        if isinstance(a, np.ndarray):
            _check_inputs(request, input_tags, finished)
            request.words[input_tags] = 2 * len(own.sites) + _AS_INPUT
            left = to_matrix(decode(request.words[a], a_kind), _ROWS, k, run_of(a_kind))
        else:
            top = request.warp % _WARPS * _ROWS
            left = _read_rows(issue, a, range(top, top + _ROWS), a_kind, turn_a)
        total = from_matrix(sign * left @ _read_rows(issue, b, range(n), b_kind, turn_b).T)
        if request.value(accumulates):
            total += decode(request.words.take(d), d_kind)
        request.words[d] = encode(total, d_kind, saturate).view(np.uint32)
        request.words[sum_tags] = 2 * len(own.sites) + _AS_ACCUMULATOR
        own.sites.append(request.launch.core.site())

    call_engine(asm, _meet_warpgroup, Effect(Op.COLLECTIVE))
    step = call_engine(asm, run, Effect(Op.READ, engine=Engine.WGMMA, proxy=Proxy.ASYNC))
    call_engine(asm, _meet_warpgroup, Effect(Op.COLLECTIVE))
    return step


@lowers("wgmma.fence")
def fence(asm: Assembler, instruction: Instruction) -> Step:
    sync_aligned(asm)
    operands_of(instruction, 0)
    written = asm.value(written_tag(asm))

    def run(request: Request) -> None:
        own = progress_of(request)
        own.fences, own.fenced = own.fences + 1, True
        request.set(written, request.mask, -own.fences)

    return call_engine(asm, run)


@lowers("wgmma.commit_group")
def commit(asm: Assembler, instruction: Instruction) -> Step:
    def run(request: Request) -> None:
        own = progress_of(request)
        own.groups.append(len(own.sites) - 1)
        request.sync(SyncKind.GROUP_COMMIT, request.mask)

    sync_aligned(asm)
    operands_of(instruction, 0)
    return call_engine(asm, run, _GROUP)


@lowers("wgmma.wait_group")
def wait(asm: Assembler, instruction: Instruction) -> Step:
    sync_aligned(asm)
    spared, finished = group_count(instruction), fragment(asm, asm.registers.finished())

    def run(request: Request) -> None:
        own = progress_of(request)
        groups, own.fenced = own.groups, False
        if len(groups) > spared:
            request.words[finished] = 2 * groups[-1 - spared] + _AS_INPUT
            del groups[: len(groups) - spared]
        request.sync(SyncKind.GROUP_WAIT, request.mask, count=spared)

    return call_engine(asm, run, _GROUP)
