"""Integer arithmetic (ISA 9.7.1 and 9.7.2)."""

from racetrace_collector.executor.lanes import Lanes, pack
from racetrace_collector.executor.op import Op
from racetrace_collector.executor.opcodes.registry import INTEGERS, PACKED_INTEGERS, SIGNED, opcode
from racetrace_collector.ptx.effects import CARRYING
from racetrace_collector.ptx.modifiers import UnsupportedError
from racetrace_collector.ptx.types import PRED, S32, TYPES


def _add_with_carry(op: Op, a: Lanes, b: Lanes, subtract: bool, carry_out: bool) -> None:
    """A subtraction adds the complement, so its flag means "no borrow".

    The ISA describes a borrow flag. The two agree on a chain of subtractions, but nvcc's own 128-bit division
    follows subc.cc with addc, and is right only this way.
    """
    carry = len(op.operands) - 1
    a, b = a.view("u"), (~b if subtract else b).view("u")
    partial = a + b
    result = partial + (op.read(carry, PRED).to(a.bits) if op.name in CARRYING else int(subtract))
    if carry_out:
        op.write(carry, (partial < a) | (result < partial))
    op.write(0, result)


@opcode("add sub", PACKED_INTEGERS)
@opcode("add sub addc subc", INTEGERS)
def add(op: Op) -> None:
    subtract, carry_out = op.name.startswith("sub"), op.type.count == 1 and op.flag("cc")
    if op.name in CARRYING or carry_out:
        a, b, _ = op.sources(op.type, op.type, PRED)
        _add_with_carry(op, a, b, subtract, carry_out)
    elif op.type == S32 and op.flag("sat"):
        a, b = op.sources(op.type, op.type)
        op.write(0, a.call("ssub.sat" if subtract else "sadd.sat", b))
    else:
        pairs = zip(*(value.split(op.type.count) for value in op.sources(op.type, op.type)), strict=True)
        op.write(0, pack([x - y if subtract else x + y for x, y in pairs]))


@opcode("mul mad madc", INTEGERS)
@opcode("mul24 mad24", "u32 s32")
def multiply(op: Op) -> None:
    kind, adds = op.type, op.name.startswith("mad")
    carry_out = op.name in ("mad", "madc") and op.flag("cc")
    carries = op.name in CARRYING or carry_out
    widens = op.name in ("mul", "mad") and kind.bits < 64 and not carries
    mode = op.choice("lo", "hi") or ("lo" if carries else "wide")
    if mode == "wide" and not (widens and op.flag("wide")):
        raise UnsupportedError
    saturate = adds and not carries and mode == "hi" and kind == S32 and op.flag("sat")
    addend = TYPES[f"{kind.name[0]}{2 * kind.bits}"] if mode == "wide" else kind
    a, b, *rest = op.sources(kind, kind, *[addend] if adds else [], *[PRED] if carries else [])
    if op.name.endswith("24"):
        product = (a.to(24).to(64) * b.to(24).to(64) >> (16 if mode == "hi" else 0)).to(kind.bits)
    elif mode == "lo":
        product = a * b
    else:
        product = a.to(2 * kind.bits) * b.to(2 * kind.bits)
        product = (product >> kind.bits).to(kind.bits) if mode == "hi" else product
    if not adds:
        op.write(0, product)
    elif carries:
        _add_with_carry(op, product, rest[0], subtract=False, carry_out=carry_out)
    else:
        op.write(0, product.call("sadd.sat", rest[0]) if saturate else product + rest[0])


@opcode("div rem", INTEGERS)
def divide(op: Op) -> None:
    """The ISA leaves division by zero unspecified. Here it gives all ones; the host must not trap on it."""
    a, b = op.sources(op.type, op.type)
    overflows = b.eq(-1) if op.type.signed else b.eq(0)
    safe = b.unless(b.eq(0) | overflows, 1)
    # Up to 32 bits, a division of doubles is exact, and unlike an integer division it is done on all lanes at once.
    quotient = (a.to_float(64) / safe.to_float(64)).to_integer(a.bits, a.kind) if a.bits <= 32 else a / safe
    result = quotient.unless(overflows, -a) if op.name == "div" else a - quotient * safe
    op.write(0, result.unless(b.eq(0), -1))


@opcode("abs neg", SIGNED)
def sign(op: Op) -> None:
    (a,) = op.sources(op.type)
    op.write(0, abs(a) if op.name == "abs" else -a)


@opcode("min max", f"{INTEGERS} {PACKED_INTEGERS}")
def extreme(op: Op) -> None:
    relu = op.type.name in ("s32", "s16x2") and op.flag("relu")
    a, b = (value.split(op.type.count) for value in op.sources(op.type, op.type))
    results = [x.min(y) if op.name == "min" else x.max(y) for x, y in zip(a, b, strict=True)]
    op.write(0, pack([result.max(0) for result in results] if relu else results))


@opcode("sad", INTEGERS)
def absolute_difference(op: Op) -> None:
    a, b, c = op.sources(op.type, op.type, op.type)
    op.write(0, c + (a.max(b) - a.min(b)))


@opcode("dp4a dp2a", "u32 s32")
def dot_product(op: Op) -> None:
    half = op.required("lo", "hi") if op.name == "dp2a" else None
    a, b, total = op.sources(op.first_type("u32 s32"), op.type, op.type)
    if half is None:
        left, right = a.split(4), b.split(4)
    else:
        left = a.split(2)
        right = b.split(4)[:2] if half == "lo" else b.split(4)[2:]
    for x, y in zip(left, right, strict=True):
        total += x.to(32) * y.to(32)
    op.write(0, total)
