"""Warp-level matrix instructions: ldmatrix, stmatrix, movmatrix and mma.sync (ISA 9.7.14.5)."""

import re

import numpy as np

from racetrace_collector.executor.assembler import Assembler
from racetrace_collector.executor.engines.copies import access
from racetrace_collector.executor.engines.fragments import from_matrix, to_matrix
from racetrace_collector.executor.engines.numbers import BITS, decode, encode
from racetrace_collector.executor.engines.operands import call_engine, choose, fragment, items
from racetrace_collector.executor.engines.request import Request
from racetrace_collector.executor.lowering import converge, lowers, only_modifiers, operands_of
from racetrace_collector.executor.op import OperandError, UnsupportedError
from racetrace_collector.executor.program import Step
from racetrace_collector.ptx.syntax import Immediate, Instruction, Special, Vector
from racetrace_collector.ptx.types import PRED, TYPES
from racetrace_trace.vocabulary import WARP_SIZE, Engine


def matrix_shape(instruction: Instruction) -> tuple[int, int, int]:
    for word in instruction.modifiers:
        if match := re.fullmatch(r"m(\d{1,3})n(\d{1,3})k(\d{1,3})", word):
            return int(match[1]), int(match[2]), int(match[3])
    raise UnsupportedError


@lowers("ldmatrix", "stmatrix")
def transfer(asm: Assembler, instruction: Instruction) -> Step:
    """Each of the first lanes accesses one row of 16 bytes, and a permutation deals the rows out to all."""
    only_modifiers(instruction, "sync", "aligned", "m8n8", "x1", "x2", "x4", "trans", "shared", "shared::cta", "b16")
    loading, count = instruction.name == "ldmatrix", int(choose(instruction, "x1", "x2", "x4")[1])
    registers, address = operands_of(instruction, 2)[:: 1 if loading else -1]
    if len(items(registers)) != count:
        raise OperandError(f"needs {count} registers")
    rows, has_row = asm.scratch(TYPES["b128"]), asm.scratch(PRED)
    space = ".shared" if {"shared", "shared::cta"} & set(instruction.modifiers) else ""
    deal = f"{instruction.name}{'.trans' * ('trans' in instruction.modifiers)}.b16"
    converge(asm)
    asm.compute("setp.lt.u32", has_row, Special("%laneid"), Immediate(8 * count))
    if not loading:
        asm.compute(deal, rows, Vector(items(registers)))
    with asm.only_if(has_row):
        first, second = (rows, address) if loading else (address, rows)
        step = access(asm, f"{instruction.name[:2]}{space}.b128", first, second, Engine.WARP, 16)
    if loading:
        asm.compute(deal, Vector(items(registers)), rows)
    return step


@lowers("movmatrix")
def transpose(asm: Assembler, instruction: Instruction) -> Step:
    rows, (target, source) = asm.scratch(TYPES["b128"]), operands_of(instruction, 2)
    converge(asm)
    asm.compute("stmatrix.b16", rows, source)
    return asm.compute("ldmatrix.trans.b16", target, rows)


@lowers("mma")
def multiply(asm: Assembler, instruction: Instruction) -> Step:
    (m, n, k), kinds = matrix_shape(instruction), [word for word in instruction.modifiers if word in BITS]
    only_modifiers(instruction, "sync", "aligned", f"m{m}n{n}k{k}", "row", "col", "satfinite", "rn", *kinds)
    if len(kinds) != 4 or m not in (8, 16) or n != 8 or {kinds[0], kinds[3]} - {"f16", "f32", "f64", "s32"}:
        raise UnsupportedError
    d_kind, a_kind, b_kind, c_kind = kinds
    run = max(1, 32 // BITS[a_kind])
    if k == 0 or k % (4 * run) or BITS[a_kind] != BITS[b_kind] or BITS[a_kind] == 6:
        raise UnsupportedError
    d, a, b, c = (
        fragment(asm, operand, size * BITS[kind] // WARP_SIZE // max(32, BITS[kind]), max(32, BITS[kind]))
        for operand, kind, size in zip(operands_of(instruction, 4), kinds, (m * n, m * k, k * n, m * n), strict=True)
    )
    saturate = "satfinite" in instruction.modifiers

    def execute(request: Request) -> None:
        left = to_matrix(decode(request.words[a], a_kind), m, k, run)
        right = to_matrix(decode(request.words[b], b_kind), n, k, run)
        total = from_matrix(left @ right.T) + decode(request.words[c], c_kind)
        request.words[d] = encode(total, d_kind, saturate).view(np.uint32)

    converge(asm)
    return call_engine(asm, execute)
