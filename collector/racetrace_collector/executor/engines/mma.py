"""A warp's matrix product on fragments in its registers (ISA 9.7.14.5)."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from racetrace_collector.executor.assembler import Assembler
from racetrace_collector.executor.engines.fragments import from_matrix, layout, to_matrix
from racetrace_collector.executor.engines.numbers import BITS, decode, encode
from racetrace_collector.executor.engines.operands import call_engine, fragment, items, sync_aligned
from racetrace_collector.executor.lowering.table import compute_rounded, lowers, operands_of
from racetrace_collector.executor.opcodes.formats import ROUNDINGS
from racetrace_collector.executor.program import Step
from racetrace_collector.executor.request import Request
from racetrace_collector.ptx.modifiers import UnsupportedError
from racetrace_collector.ptx.syntax import Instruction, Operand, Vector
from racetrace_collector.ptx.types import B64
from racetrace_collector.recording.regions import Indices
from racetrace_trace.vocabulary import WARP_SIZE


class Shape(NamedTuple):
    m: int
    n: int
    k: int


class Family(NamedTuple):
    """Types of A and B that may be mixed, and the types of C and D that go with them."""

    factors: tuple[str, ...]
    sums: tuple[str, ...]

    def fits(self, factors: Sequence[str], sums: Sequence[str]) -> bool:
        return set(factors) <= set(self.factors) and set(sums) <= set(self.sums)


HALVES = Family(("f16",), ("f16", "f32"))
BFLOATS = Family(("bf16",), ("f32",))
TENSOR_FLOATS = Family(("tf32",), ("f32",))
DOUBLES = Family(("f64",), ("f64",))
BYTE_FLOATS = Family(("e4m3", "e5m2"), ("f16", "f32"))
BYTES = Family(("u8", "s8"), ("s32",))
NIBBLES = Family(("u4", "s4"), ("s32",))
_SHAPES = {
    HALVES: ("m16n8k8", "m16n8k16"),
    BFLOATS: ("m16n8k8", "m16n8k16"),
    TENSOR_FLOATS: ("m16n8k4", "m16n8k8"),
    DOUBLES: ("m8n8k4", "m16n8k4", "m16n8k8", "m16n8k16"),
    BYTE_FLOATS: ("m16n8k16", "m16n8k32"),
    BYTES: ("m8n8k16", "m16n8k16", "m16n8k32"),
    NIBBLES: ("m8n8k32", "m16n8k32", "m16n8k64"),
}


def take_shape(asm: Assembler, shapes: Sequence[str]) -> Shape:
    return Shape(*map(int, re.findall(r"\d+", asm.modifiers.required(*shapes))))


def take_form(
    asm: Assembler, shapes: dict[Family, tuple[str, ...]], factors: Sequence[str], sums: Sequence[str]
) -> Shape:
    """The instruction's shape, which must be one that its types have."""
    return take_shape(asm, next((found for family, found in shapes.items() if family.fits(factors, sums)), ()))


def run_of(kind: str) -> int:
    """How many neighbouring elements of A or B one register holds."""
    return max(1, 32 // BITS[kind])


@lowers("mma")
def multiply(asm: Assembler, instruction: Instruction) -> Step:
    kinds = asm.modifiers.each(BITS)
    if len(kinds) != 4 or asm.modifiers.each(("row", "col")) != ["row", "col"]:
        raise UnsupportedError
    d_kind, a_kind, b_kind, c_kind = kinds
    m, n, k = shape = take_form(asm, _SHAPES, (a_kind, b_kind), (c_kind, d_kind))
    sync_aligned(asm)
    if d_kind == "f64":
        return multiply_doubles(asm, instruction, shape)
    saturate, run = d_kind == "s32" and asm.modifiers.flag("satfinite"), run_of(a_kind)
    asm.modifiers.finish()  # The sparse and scaled forms have other operands.
    d, a, b, c = (
        fragment(asm, operand, size * BITS[kind] // WARP_SIZE // 32)
        for operand, kind, size in zip(operands_of(instruction, 4), kinds, (m * n, m * k, k * n, m * n), strict=True)
    )

    def execute(request: Request) -> None:
        left = to_matrix(decode(request.words[a], a_kind), m, k, run)
        right = to_matrix(decode(request.words[b], b_kind), n, k, run)
        total = from_matrix(left @ right.T) + decode(request.words[c], c_kind)
        request.words[d] = encode(total, d_kind, saturate).view(np.uint32)

    return call_engine(asm, execute)


def multiply_doubles(asm: Assembler, instruction: Instruction, shape: Shape) -> Step:
    """Each lane gets its rows of A and its columns of B, and sums their products as `fma` does, rounding each time."""
    m, n, k = shape
    rounding = asm.modifiers.choice(*ROUNDINGS) or "rn"
    asm.modifiers.finish()
    d, a, b, c = operands_of(instruction, 4)
    for operand in (c, d):
        fragment(asm, operand, m * n // WARP_SIZE, 64)
    rows, columns = np.divmod(layout(m, n, 2), n)
    left, left_sources = _spread(asm, a, m, k, rows[:, ::2])
    right, right_sources = _spread(asm, b, n, k, columns[:, :2])
    sources = np.hstack([left_sources, right_sources])
    targets = fragment(asm, Vector(tuple(register for line in left + right for register in line)), bits=64)

    def deal(request: Request) -> None:
        request.words[targets] = request.words[sources]

    step, sums = call_engine(asm, deal), []
    for index, start in enumerate(items(c)):
        sums.append(total := asm.scratch(B64))
        asm.compute("mov.b64", total, start)
        for first, second in zip(left[index // 2], right[index % 2], strict=True):
            compute_rounded(asm, f"fma.{rounding}.f64", total, first, second, total)
    for target, total in zip(items(d), sums, strict=True):
        asm.compute("mov.b64", target, total)
    return step


def _spread(
    asm: Assembler, operand: Operand, rows: int, k: int, wanted: Indices
) -> tuple[list[list[Operand]], Indices]:
    """Registers for each lane's `wanted` rows of a matrix of doubles, and the words that they are filled from."""
    words = np.empty((rows * k, 2), np.int64)
    words[layout(rows, k, 1)] = fragment(asm, operand, rows * k // WARP_SIZE, 64).reshape(WARP_SIZE, -1, 2)
    registers: list[list[Operand]] = [[asm.scratch(B64) for _ in range(k)] for _ in wanted[0]]
    return registers, words.reshape(rows, -1)[wanted].reshape(WARP_SIZE, -1)
