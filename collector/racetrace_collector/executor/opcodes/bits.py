"""Logic, shifts and bit fields (ISA 9.7.1.14 to 9.7.1.22, 9.7.8 and 9.7.9.7)."""

import operator

from racetrace_collector.executor.lanes import Lanes, pack
from racetrace_collector.executor.op import Op
from racetrace_collector.executor.opcodes.registry import BITS, INTEGERS, WORDS, opcode
from racetrace_collector.ptx.types import B32, PRED, S32, U32

LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
# For each mode of prmt, the selectors that the low two bits of c choose between.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _shift_left(value: Lanes, amount: Lanes) -> Lanes:
    return (value << (amount & (value.bits - 1)).to(value.bits)).where(amount < value.bits, 0)


def _shift_right(value: Lanes, amount: Lanes) -> Lanes:
    shifted = value >> amount.min(value.bits - 1).to(value.bits)
    return shifted if value.kind == "s" else shifted.where(amount < value.bits, 0)


def _low_bits(like: Lanes, count: Lanes) -> Lanes:
    return ~_shift_left(like.like(-1), count)


def _field(value: Lanes, length: Lanes) -> Lanes:
    """The low `length` bits, extended by the value's signedness."""
    spare = value.bits - length.min(value.bits)
    return _shift_right(_shift_left(value, spare), spare)


def _amount(op: Op, amount: Lanes) -> Lanes:
    return amount.min(32) if op.required("clamp", "wrap") == "clamp" else amount & 31


@opcode("and or xor", f"pred {BITS} {INTEGERS}")
def logic(op: Op) -> None:
    op.write(0, LOGIC[op.name](*op.sources(op.type, op.type)))


@opcode("not cnot", f"pred {BITS}")
def invert(op: Op) -> None:
    (a,) = op.sources(op.type)
    op.write(0, ~a if op.name == "not" else a.eq(0).to(a.bits))


@opcode("lop3", "b32")
def lookup_table(op: Op) -> None:
    combine = op.choice("and", "or")
    a, b, c, table, *other = op.sources(B32, B32, B32, B32, *[PRED] if combine else [])
    result = a.like(0)
    for row in range(8):
        result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c) & -(table >> row & 1)
    op.write_pair(result, LOGIC[combine](result.ne(0), other[0]) if combine else None)


@opcode("shl shr", f"{BITS} {INTEGERS}")
def shift(op: Op) -> None:
    op.write(0, (_shift_left if op.name == "shl" else _shift_right)(*op.sources(op.type, U32)))


@opcode("shf", "b32")
def funnel_shift(op: Op) -> None:
    a, b, c = op.sources(B32, B32, U32)
    both, amount = pack([a, b]), _amount(op, c).to(64)
    op.write(0, (both << amount >> 32 if op.required("l", "r") == "l" else both >> amount).to(32))


@opcode("popc clz brev", "b32 b64")
def count_bits(op: Op) -> None:
    (a,) = op.sources(op.type)
    if op.name == "brev":
        op.write(0, a.call("bitreverse"))
    else:
        op.write(0, (a.call("ctpop") if op.name == "popc" else a.call("ctlz", "i1 false")).to(32))


@opcode("bfind", WORDS)
def find_highest(op: Op) -> None:
    (a,) = op.sources(op.type)
    a = a.unless(a < 0, ~a)
    zeros = a.call("ctlz", "i1 false").to(32)
    op.write(0, (zeros if op.flag("shiftamt") else a.bits - 1 - zeros).unless(a.eq(0), -1))


@opcode("fns", "b32")
def find_nth(op: Op) -> None:
    mask, base, offset = op.sources(B32, U32, S32)
    down, base = offset < 0, base & 31
    # Searching down is searching up in the reversed mask.
    ahead = mask.unless(down, mask.call("bitreverse")) & mask.like(-1) << base.unless(down, 31 - base)
    ahead = ahead.unless(offset.eq(0), mask & mask.like(1) << base)
    for skipped in range(1, 33):
        ahead = ahead.unless(abs(offset).view("u") > skipped, ahead & ahead - 1)
    position = ahead.call("cttz", "i1 false")
    op.write(0, position.unless(down, 31 - position).unless(ahead.eq(0), -1))


@opcode("bfe", WORDS)
def extract_field(op: Op) -> None:
    a, start, length = op.sources(op.type, U32, U32)
    op.write(0, _field(_shift_right(a, start & 0xFF), length & 0xFF))


@opcode("bfi", "b32 b64")
def insert_field(op: Op) -> None:
    a, b, start, length = op.sources(op.type, op.type, U32, U32)
    mask = _shift_left(_low_bits(a, length & 0xFF), start & 0xFF)
    op.write(0, b & ~mask | _shift_left(a, start & 0xFF) & mask)


@opcode("szext", "u32 s32")
def extend_field(op: Op) -> None:
    a, length = op.sources(op.type, U32)
    op.write(0, _field(a, _amount(op, length)))


@opcode("bmsk", "b32")
def field_mask(op: Op) -> None:
    clamp = op.required("clamp", "wrap") == "clamp"
    start, length = (value if clamp else value & 31 for value in op.sources(U32, U32))
    op.write(0, _shift_left(_low_bits(start, length), start))


@opcode("prmt", "b32")
def permute(op: Op) -> None:
    a, b, selectors = op.sources(B32, B32, B32)
    if mode := op.choice(*_PERMUTATIONS):
        choice = selectors & 3
        for index, fixed in enumerate(_PERMUTATIONS[mode]):
            selectors = selectors.unless(choice.eq(index), fixed)
    result = a.like(0)
    for position in range(4):
        selector = selectors >> 4 * position
        byte = a.where((selector & 4).eq(0), b) >> (selector & 3) * 8 & 0xFF
        result |= byte.where((selector & 8).eq(0), -(byte >> 7) & 0xFF) << 8 * position
    op.write(0, result)
