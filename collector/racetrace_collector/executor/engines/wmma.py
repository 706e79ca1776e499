"""The wmma interface (ISA 9.7.14.4). Its fragments are opaque, so here lanes hold the elements in row order."""

import numpy as np

from racetrace_collector.executor.assembler import Assembler
from racetrace_collector.executor.effects import Effect
from racetrace_collector.executor.engines.matrix import matrix_shape
from racetrace_collector.executor.engines.numbers import BITS, Numbers, decode, encode
from racetrace_collector.executor.engines.operands import call_engine, choose, fragment, pointer, windows
from racetrace_collector.executor.engines.regions import Indices, Region
from racetrace_collector.executor.engines.request import Request
from racetrace_collector.executor.lowering import converge, lowers, operands_of
from racetrace_collector.executor.op import OperandError, UnsupportedError
from racetrace_collector.executor.program import Step, Value
from racetrace_collector.ptx.syntax import Instruction, Operand
from racetrace_trace.vocabulary import Engine, Op, SyncKind


def _fragment(asm: Assembler, operand: Operand, kind: str, elements: int) -> Indices:
    if BITS[kind] < 8:
        raise UnsupportedError
    words = fragment(asm, operand, bits=max(32, BITS[kind]))
    if not 0 < elements * BITS[kind] <= words.size * 32:
        raise OperandError("has too few registers for its matrix")
    return words


@lowers("wmma.load", "wmma.store")
def transfer(asm: Assembler, instruction: Instruction) -> Step:
    (m, n, k), kind, loading = matrix_shape(instruction), choose(instruction, *BITS), "load" in instruction.modifiers
    rows, columns = {"a": (m, k), "b": (k, n)}.get(choose(instruction, "a", "b", "c", "d"), (m, n))
    by_rows, size, operands = (
        choose(instruction, "row", "col") == "row",
        BITS[kind] // 8,
        operands_of(instruction, 2, 3),
    )
    words = _fragment(asm, operands[not loading], kind, rows * columns)
    address = pointer(asm, operands[loading], windows(instruction)[0])
    stride = asm.value(operands[2]) if len(operands) == 3 else Value(columns if by_rows else rows)
    row, column = np.divmod(np.arange(rows * columns), columns)

    def run(request: Request) -> None:
        place, pitch = request.place(address), request.value(stride) % (1 << 32)
        starts = place.address + size * (row * pitch + column if by_rows else column * pitch + row)
        request.access(0, request.sync(SyncKind.ISSUE, request.mask), request.mask, place, Region.of(starts, size))
        indices = np.add.outer(starts - place.origin, np.arange(size)).ravel()
        if loading:  # Some fragments hold their matrix more than once.
            request.words[words] = np.resize(place.data[indices].view(np.uint32), words.shape)
        else:
            place.data[indices] = request.words[words].ravel().view(np.uint8)[: len(indices)]

    converge(asm)
    return call_engine(asm, run, Effect(Op.READ if loading else Op.WRITE, engine=Engine.WARP))


@lowers("wmma.mma")
def multiply(asm: Assembler, instruction: Instruction) -> Step:
    (m, n, k), kinds = matrix_shape(instruction), [word for word in instruction.modifiers if word in BITS]
    kinds = [kinds[0], "f16", "f16", kinds[1]] if len(kinds) == 2 else kinds
    if len(kinds) != 4 or kinds[0] not in ("f16", "f32", "f64", "s32"):
        raise UnsupportedError
    shapes = ((m, n), (m, k), (k, n), (m, n))
    words = [
        _fragment(asm, o, kind, r * c)
        for o, kind, (r, c) in zip(operands_of(instruction, 4), kinds, shapes, strict=True)
    ]

    def matrix(request: Request, index: int) -> Numbers:
        return np.resize(decode(request.words[words[index]], kinds[index]), shapes[index])

    def run(request: Request) -> None:
        total = matrix(request, 1) @ matrix(request, 2) + matrix(request, 3)
        data = encode(total.ravel(), kinds[0], "satfinite" in instruction.modifiers)
        request.words[words[0]] = np.resize(data.view(np.uint32), words[0].shape)

    converge(asm)
    return call_engine(asm, run)
