"""The wmma interface (ISA 9.7.14.4). Its fragments are opaque, so here lanes hold them as they hold mma's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from racetrace_collector.executor.assembler import Assembler
from racetrace_collector.executor.engines.fragments import layout
from racetrace_collector.executor.engines.mma import (
    BFLOATS,
    BYTES,
    DOUBLES,
    HALVES,
    TENSOR_FLOATS,
    Shape,
    multiply_doubles,
    run_of,
    take_form,
    take_shape,
)
from racetrace_collector.executor.engines.numbers import BITS, Numbers, decode, encode
from racetrace_collector.executor.engines.operands import (
    OWN_SHARED,
    call_engine,
    fragment,
    pointer,
    sync_aligned,
    window_among,
)
from racetrace_collector.executor.lowering.table import lowers, operands_of
from racetrace_collector.executor.program import Step
from racetrace_collector.executor.request import Place, Request, demand
from racetrace_collector.executor.storage import Value
from racetrace_collector.ptx.effects import Effect
from racetrace_collector.ptx.modifiers import UnsupportedError
from racetrace_collector.ptx.syntax import Instruction, Operand
from racetrace_collector.recording.regions import Indices, Region
from racetrace_trace.vocabulary import WARP_SIZE, Engine, Op

_USUAL = ("m16n16k16", "m8n32k16", "m32n8k16")
_SHAPES = {HALVES: _USUAL, BFLOATS: _USUAL, BYTES: _USUAL, TENSOR_FLOATS: ("m16n16k8",), DOUBLES: ("m8n8k4",)}
_HALF_REGISTERS = 8
"""A fragment of A or B in f16 has this many, and repeats its elements to fill them."""


@dataclass(frozen=True)
class _Matrix:
    role: str
    kind: str
    shape: Shape

    @property
    def extents(self) -> tuple[int, int]:
        m, n, k = self.shape
        return {"a": (m, k), "b": (k, n)}.get(self.role, (m, n))

    @cached_property
    def positions(self) -> Indices:
        """For each lane, the row-major positions of its elements."""
        m, n, k = self.shape
        run = run_of(self.kind)
        if self.role == "b":
            column, row = np.divmod(np.hstack([layout(8, k, run) + first * k for first in range(0, n, 8)]), k)
            positions: Indices = row * n + column
        else:
            positions = layout(m, k, run) if self.role == "a" else layout(m, n, 2)
        if self.kind == "f16" and self.role in "ab":
            return np.tile(positions, _HALF_REGISTERS * run // positions.shape[1])
        return positions

    def registers(self, asm: Assembler, operand: Operand) -> Indices:
        bits = max(32, BITS[self.kind])
        return fragment(asm, operand, self.positions.shape[1] * BITS[self.kind] // bits, bits)

    def values(self, words: Numbers) -> Numbers:
        rows, columns = self.extents
        matrix, distinct = np.empty(rows * columns), rows * columns // WARP_SIZE
        matrix[self.positions[:, :distinct]] = decode(words, self.kind)[:, :distinct]
        return matrix.reshape(rows, columns)


def _take_matrix(asm: Assembler, *roles: str) -> _Matrix:
    role, kind = asm.modifiers.required(*roles), asm.modifiers.required(*BITS)
    families = [family for family in _SHAPES if kind in (family.factors if role in "ab" else family.sums)]
    return _Matrix(role, kind, take_shape(asm, [shape for family in families for shape in _SHAPES[family]]))


def _check_storage(request: Request, place: Place, pitch: int, line: int, size: int) -> None:
    """The alignments are those that CUDA's own wmma functions ask for, which the ISA's are stricter than."""
    place.take(0, size)
    if pitch < line:
        request.note_departure(f"its stride, {pitch}, is less than the {line} elements of a line", place.space)
    elif place.address % 32 or pitch * size % 16:
        request.note_departure("its address is no multiple of 32 bytes, or its stride none of 16", place.space)


@lowers("wmma.load", "wmma.store")
def transfer(asm: Assembler, instruction: Instruction) -> Step:
    loading = instruction.modifiers[0] == "load"
    matrix, by_rows = _take_matrix(asm, *"abc" if loading else "d"), asm.modifiers.required("row", "col") == "row"
    window = window_among(asm, *OWN_SHARED, "global")
    sync_aligned(asm)
    first, second, *rest = operands_of(instruction, 2, 3)
    registers, location = (first, second) if loading else (second, first)
    words, address = matrix.registers(asm, registers), pointer(asm, location, window)
    rows, columns = matrix.extents
    size = BITS[matrix.kind] // 8
    row, column = np.divmod(matrix.positions, columns)
    line, major, minor = (columns, row, column) if by_rows else (rows, column, row)
    stride = asm.value(rest[0]) if rest else Value(line)

    def run(request: Request) -> None:
        place, pitch = request.place(address), request.value(stride) % (1 << 32)
        uniform = request.agree(address.base) and request.agree(stride)
        demand(uniform, "its lanes give different addresses or strides", place.space)
        _check_storage(request, place, pitch, line, size)
        starts = place.address + size * (major * pitch + minor)
        request.issue(request.mask).access(0, place, Region.of(starts, size))
        indices = np.add.outer(starts - place.origin, np.arange(size)).reshape(WARP_SIZE, -1)
        if loading:
            request.words[words] = place.data[indices].view(np.uint32)
        else:
            place.writable().data[indices] = request.words[words].view(np.uint8)

    return call_engine(asm, run, Effect(Op.READ if loading else Op.WRITE, engine=Engine.WARP))


@lowers("wmma.mma")
def multiply(asm: Assembler, instruction: Instruction) -> Step:
    kinds = asm.modifiers.each(BITS)
    kinds = [kinds[0], "f16", "f16", kinds[1]] if len(kinds) == 2 else kinds
    if len(kinds) != 4 or len(asm.modifiers.each(("row", "col"))) != 2:
        raise UnsupportedError
    shape = take_form(asm, _SHAPES, kinds[1:3], kinds[::3])
    sync_aligned(asm)
    if kinds[0] == "f64":
        return multiply_doubles(asm, instruction, shape)
    saturate = kinds[0] == "s32" and asm.modifiers.flag("satfinite")
    matrices = [_Matrix(role, kind, shape) for role, kind in zip("dabc", kinds, strict=True)]
    words = [matrix.registers(asm, o) for matrix, o in zip(matrices, operands_of(instruction, 4), strict=True)]

    def run(request: Request) -> None:
        a, b, c = (matrix.values(request.words[held]) for matrix, held in zip(matrices[1:], words[1:], strict=True))
        total = (a @ b + c).take(matrices[0].positions)
        request.words[words[0]] = encode(total, kinds[0], saturate).view(np.uint32)

    return call_engine(asm, run)
