"""The permutations of ldmatrix and stmatrix (ISA 9.7.14.5). Lane 8m + r has row r of matrix m, as one 128-bit value."""

from racetrace_collector.executor.op import Op
from racetrace_collector.executor.opcodes.registry import opcode
from racetrace_collector.ptx.types import B32, TYPES
from racetrace_trace.vocabulary import WARP_SIZE

_HALVES = 8 * WARP_SIZE


def _positions(transposed: bool) -> list[int]:
    """For each half of each lane's register, its position in a matrix of 8 by 8."""
    return [half % 8 * 8 + half // 8 if transposed else half for half in range(2 * WARP_SIZE)]


@opcode("ldmatrix", "b16")
def deal(op: Op) -> None:
    rows, positions = op.read(1, TYPES["b128"]).regroup(_HALVES), _positions(op.flag("trans"))
    for matrix, target in enumerate(op.operands[0]):
        op.write(target, rows.permute([64 * matrix + position for position in positions]).regroup(WARP_SIZE))


@opcode("stmatrix", "b16")
def collect(op: Op) -> None:
    positions = _positions(op.flag("trans"))
    first, second, third, fourth = (
        op.read(s, B32).regroup(2 * WARP_SIZE).permute(positions) for s in (op.operands[1] * 4)[:4]
    )
    op.write(0, first.followed_by(second).followed_by(third.followed_by(fourth)).regroup(WARP_SIZE))
