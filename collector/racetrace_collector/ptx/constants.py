"""Literals, and the constant expressions that any statement may hold (ISA 4)."""

import operator
import struct
from collections.abc import Callable

from racetrace_collector.ptx.limits import MAX_NESTING
from racetrace_collector.ptx.syntax import Immediate
from racetrace_collector.ptx.tokens import Tokens

_BINARY: dict[str, tuple[int, Callable[[int, int], int]]] = {
    "|": (1, operator.or_),
    "^": (2, operator.xor),
    "&": (3, operator.and_),
    "<<": (4, lambda a, b: a << (b & 63)),
    ">>": (4, lambda a, b: a >> (b & 63)),
    "+": (5, operator.add),
    "-": (5, operator.sub),
    "*": (6, operator.mul),
    "/": (6, lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)),
    "%": (6, operator.mod),
}


def count(tokens: Tokens) -> int:
    """A literal that is not negative, and never the start of an expression."""
    return _whole(tokens, _literal(tokens))


def integer(tokens: Tokens) -> int:
    return _whole(tokens, constant(tokens))


def _whole(tokens: Tokens, number: Immediate) -> int:
    if not isinstance(number.value, int):
        raise tokens.error(f"expected an integer, found {number.value}")
    return number.value


def constant(tokens: Tokens, binding: int = 0, depth: int = 0) -> Immediate:
    left = _unary(tokens, depth)
    while tokens.next in _BINARY and _BINARY[tokens.next][0] > binding:
        power, apply = _BINARY[tokens.take()]
        right = constant(tokens, power, depth + 1)
        if not isinstance(left.value, int) or not isinstance(right.value, int):
            raise tokens.error("only integers can be combined in a constant expression")
        try:
            result = apply(left.value, right.value)
        except ZeroDivisionError:
            raise tokens.error("division by zero in a constant expression") from None
        left = Immediate((result + (1 << 63)) % (1 << 64) - (1 << 63))
    return left


def _unary(tokens: Tokens, depth: int) -> Immediate:
    if depth > MAX_NESTING:
        raise tokens.error(f"an expression nests deeper than the limit of {MAX_NESTING}")
    if tokens.accept("("):
        inner = constant(tokens, 0, depth + 1)
        tokens.expect(")")
        return inner
    if tokens.next not in ("-", "+", "~", "!"):
        return _literal(tokens)
    sign, inner = tokens.take(), _unary(tokens, depth + 1)
    if sign in "~!":
        if not isinstance(inner.value, int):
            raise tokens.error(f"`{sign}` needs an integer")
        return Immediate(~inner.value if sign == "~" else int(not inner.value))
    return inner if sign == "+" else Immediate(-inner.value)


def _literal(tokens: Tokens) -> Immediate:
    try:
        literal = _number(tokens.next)
    except (ValueError, struct.error):
        raise tokens.unexpected("a number") from None
    tokens.take()
    return literal


def _number(token: str) -> Immediate:
    if token == "WARP_SZ":
        return Immediate(32)
    text = token.removesuffix("U").lower()
    if not text[:1].isdigit() and text[:1] != ".":
        raise ValueError(token)
    if text.startswith("0f"):
        return Immediate(struct.unpack(">f", bytes.fromhex(text[2:]))[0], int(text[2:], 16))
    if text.startswith("0d"):
        return Immediate(struct.unpack(">d", bytes.fromhex(text[2:]))[0])
    if text.startswith(("0x", "0b")):
        value = int(text, 0)
    elif text.isdigit():
        value = int(text, 8 if text[0] == "0" else 10)
    else:
        return Immediate(float(text))
    if value >> 64:
        raise ValueError(token)
    return Immediate(value)
