"""Floating-point arithmetic in every precision (ISA 9.7.3 to 9.7.5).

For .rz, .rm and .rp the core sets the host's rounding mode around the handler.
An .approx opcode gives the correctly rounded result, which is within its documented error.
"""

import operator
from collections.abc import Callable

from racetrace_collector.executor.lanes import Lanes
from racetrace_collector.executor.op import Op
from racetrace_collector.executor.opcodes.formats import ROUNDINGS, assemble, clamp_to_unit, elements, flush, rectify
from racetrace_collector.executor.opcodes.registry import HALVES, opcode

_FLOATS = f"f32 f64 f32x2 {HALVES}"
_BINARY = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
_UNARY: dict[str, Callable[[Lanes], Lanes]] = {
    "abs": abs,
    "neg": operator.neg,
    "rcp": lambda a: a.like(1) / a,
    "sqrt": lambda a: a.call("sqrt"),
    "rsqrt": lambda a: (a.to(64).like(1) / a.to(64).call("sqrt")).to(a.bits),
    "sin": lambda a: a.call("sin"),
    "cos": lambda a: a.call("cos"),
    "lg2": lambda a: a.call("log2"),
    "ex2": lambda a: a.call("exp2"),
    "tanh": lambda a: a.call("tanh"),
}


def _elementwise(op: Op, arity: int, compute: Callable[..., Lanes]) -> None:
    # In a mixed-precision form such as add.f32.f16, only the last source has the result's type.
    result = op.types[0]
    kinds = [op.type] * (arity - 1) + [result]
    sources = [elements(value, kind) for value, kind in zip(op.sources(*kinds), kinds, strict=True)]
    op.ignore(*ROUNDINGS, "approx", "full")
    ftz, saturate, relu = op.flag("ftz"), op.flag("sat"), op.flag("relu")
    results = []
    for values in zip(*sources, strict=True):
        value = compute(*(flush(value, result) if ftz else value for value in values))
        value = flush(value, result) if ftz else value
        results.append(clamp_to_unit(value) if saturate else rectify(value) if relu else value)
    op.write(0, assemble(results, result))


@opcode(" ".join(_BINARY), _FLOATS)
def binary(op: Op) -> None:
    _elementwise(op, 2, _BINARY[op.name])


@opcode(" ".join(_UNARY), _FLOATS)
def unary(op: Op) -> None:
    _elementwise(op, 1, _UNARY[op.name])


def _fma_for_narrowing(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """a * b + c as a double that is rounded to odd, so that rounding it again is still correct."""
    product, c = a.to(64) * b.to(64), c.to(64)
    total = product + c
    part = total - product
    error = (product - (total - part)) + (c - part)
    bits = total.view("s")
    toward_error = bits.like(1).where((bits ^ error.view("s")) >= 0, -1)
    return (bits + toward_error).where(error.ne(0) & ~bits.to(1), bits).view("f")


@opcode("fma mad", _FLOATS)
def fused_multiply_add(op: Op) -> None:
    narrow = op.types[0].element.bits == 16
    _elementwise(op, 3, _fma_for_narrowing if narrow else lambda a, b, c: a.call("fma", b, c))


def extreme(name: str, a: Lanes, b: Lanes, propagate_nan: bool = False) -> Lanes:
    """-0 is below +0, and a NaN loses to a number unless it propagates."""
    tie = a.view("u") | b.view("u") if name == "min" else a.view("u") & b.view("u")
    result = (a.min(b) if name == "min" else a.max(b)).unless(a.eq(b), tie.view("f")).unless(b.is_nan(), a)
    return result.unless(a.is_nan() | b.is_nan(), float("nan")) if propagate_nan else result


@opcode("min max", _FLOATS)
def minimum_or_maximum(op: Op) -> None:
    propagate_nan, xorsign, magnitudes = op.flag("NaN"), op.flag("xorsign"), op.flag("abs")

    def compute(*values: Lanes) -> Lanes:
        result, *others = (abs(value) if magnitudes else value for value in values)
        for other in others:
            result = extreme(op.name, result, other, propagate_nan)
        return result.call("copysign", (values[0].view("u") ^ values[1].view("u")).view("f")) if xorsign else result

    op.expect(3, 4)
    _elementwise(op, len(op.operands) - 1, compute)


@opcode("copysign", "f32 f64")
def copy_sign(op: Op) -> None:
    sign, magnitude = op.sources(op.type, op.type)
    op.write(0, magnitude.call("copysign", sign))


@opcode("testp", "f32 f64")
def classify(op: Op) -> None:
    (a,) = op.sources(op.type)
    finite, subnormal = abs(a) < float("inf"), flush(a, op.type).ne(a)
    classes = {
        "finite": finite,
        "infinite": abs(a).eq(float("inf")),
        "number": ~a.is_nan(),
        "notanumber": a.is_nan(),
        "normal": finite & ~subnormal,
        "subnormal": subnormal,
    }
    op.write(0, classes[op.required(*classes)])
