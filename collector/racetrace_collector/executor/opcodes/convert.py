"""Conversions (ISA 9.7.9.21 and 9.7.9.22)."""

from racetrace_collector.executor.lanes import Lanes
from racetrace_collector.executor.op import Op, UnsupportedError, number_kind
from racetrace_collector.executor.opcodes.formats import ROUNDINGS, assemble, clamp_to_unit, elements, flush, rectify
from racetrace_collector.executor.opcodes.registry import ANY, opcode
from racetrace_collector.ptx.types import B32, F32, S32, Type

_TO_WHOLE = {"rni": "roundeven", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


def _saturate(value: Lanes, bits: int, signed: bool) -> Lanes:
    wide = value.to(128 if max(bits, value.bits) == 64 else 64).view("s")
    return wide.max(-(1 << bits - 1) if signed else 0).min((1 << bits - signed) - 1).to(bits)


@opcode("cvt", ANY)
def convert(op: Op) -> None:
    if op.flag("pack"):
        _pack_integers(op)
        return
    if len(op.types) != 2 or any(kind.bits in (1, 128) for kind in op.types):
        raise UnsupportedError
    target, source = op.types
    if target.floating or source.floating:
        _convert_float(op, target, source)
        return
    (value,) = op.sources(source)
    value = _saturate(value, target.bits, target.signed) if op.flag("sat") else value.to(target.bits)
    op.write(0, value.view(number_kind(target)))


def _convert_float(op: Op, target: Type, source: Type) -> None:
    if target.count % source.count:
        raise UnsupportedError
    # The first source goes to the upper half of a packed result.
    operands = reversed(op.sources(*[source] * (target.count // source.count)))
    if source.floating:
        values = [value for operand in operands for value in elements(operand, source)]
    else:
        values = [operand.to_float(32 if target == F32 else 64) for operand in operands]
    ftz, saturate = op.flag("ftz"), op.flag("sat")
    if ftz and source == F32:
        values = [flush(value, F32) for value in values]
    if whole := op.choice(*_TO_WHOLE):
        values = [value.call(_TO_WHOLE[whole]) for value in values]
    if not target.floating:
        result = values[0].to_integer(target.bits, number_kind(target))
        op.write(0, result.unless(values[0].is_nan(), 1 << target.bits - 1 if 64 in (source.bits, target.bits) else 0))
        return
    if saturate:
        values = [clamp_to_unit(value) for value in values]
    if op.flag("relu"):
        values = [rectify(value) for value in values]
    result = assemble(values, target, op.choice(*ROUNDINGS, "rna") or "rn", op.flag("satfinite"))
    op.write(0, flush(result.view("f"), F32) if ftz and target == F32 else result)


def _pack_integers(op: Op) -> None:
    op.required("sat")
    name = op.choice("u2", "s2", "u4", "s4") or op.types[0].name
    if name not in ("u2", "s2", "u4", "s4", "u8", "s8", "u16", "s16"):
        raise UnsupportedError
    bits = int(name[1:])
    a, b, *rest = op.sources(S32, S32, *[B32] * (bits < 16))
    high, low = (_saturate(value, bits, name[0] == "s").view("u").to(32) for value in (a, b))
    op.write(0, low | high << bits | (rest[0] << 2 * bits if rest else 0))
