"""Arithmetic on the bytes or half-words of a register (ISA 9.7.18.2), without the operands' selectors and masks."""

import operator
from collections.abc import Callable

from racetrace_collector.executor.lanes import Lanes, pack
from racetrace_collector.executor.op import Op
from racetrace_collector.executor.opcodes.registry import opcode


def _average(a: Lanes, b: Lanes) -> Lanes:
    """Halves are rounded away from zero."""
    total = a + b
    return (total + 1).where(total >= 0, total) >> 1


_OPERATIONS: dict[str, Callable[[Lanes, Lanes], Lanes]] = {
    "vadd": operator.add,
    "vsub": operator.sub,
    "vavrg": _average,
    "vabsdiff": lambda a, b: abs(a - b),
    "vmin": Lanes.min,
    "vmax": Lanes.max,
}


@opcode(" ".join(name + pieces for name in _OPERATIONS for pieces in "24"), "u32 s32")
def simd(op: Op) -> None:
    operation, pieces = _OPERATIONS[op.name[:-1]], int(op.name[-1])
    width = 32 // pieces
    result_type = op.first_type("u32 s32")
    a, b, c = op.sources(op.first_type("u32 s32"), op.type, result_type)
    pairs = zip(a.split(pieces), b.split(pieces), strict=True)
    results = [operation(x.to(32).view("s"), y.to(32).view("s")) for x, y in pairs]
    secondary = op.choice("sat", "add")
    if secondary == "add":
        op.write(0, sum(results, c.view("s")))
        return
    if secondary == "sat":
        lowest = -(1 << width - 1) if result_type.signed else 0
        highest = lowest + (1 << width) - 1
        results = [result.max(lowest).min(highest) for result in results]
    op.write(0, pack([result.to(width) for result in results]))
