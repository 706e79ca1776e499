"""Moves and address arithmetic (ISA 9.7.9.3, 9.7.9.4, 9.7.9.19 and 9.7.9.20)."""

from racetrace_collector.executor.abi import Layout
from racetrace_collector.executor.lanes import Lanes, pack
from racetrace_collector.executor.op import Op, OperandError
from racetrace_collector.executor.opcodes.registry import ANY, opcode
from racetrace_collector.ptx.modifiers import UnsupportedError
from racetrace_collector.ptx.types import TYPES, U32, U64

# Global, constant and kernel-parameter addresses are generic addresses as they are.
_WINDOWS = {
    "shared": Layout.SHARED_WINDOW,
    "shared::cta": Layout.SHARED_WINDOW,
    "shared::cluster": Layout.SHARED_WINDOW,
    "local": Layout.LOCAL_WINDOW,
    "global": 0,
    "const": 0,
    "param": 0,
    "param::entry": 0,
}


@opcode("mov", ANY)
def move(op: Op) -> None:
    vector = op.choice("v2", "v4")
    op.expect(2)
    targets, sources = op.operands
    if vector and {len(targets), len(sources)} != {int(vector[1])}:
        raise OperandError(f"needs vectors of {vector[1]} values")
    if len(targets) == len(sources):
        values = [op.read(source, op.type) for source in sources]
    else:
        fewer, more = sorted((len(targets), len(sources)))
        piece = TYPES.get(f"b{op.type.bits // more}")
        if piece is None or fewer != 1 or piece.bits * more != op.type.bits:
            raise OperandError("has a vector that does not fit its type")
        if len(targets) == 1:
            values = [pack([op.read(source, piece) for source in sources])]
        else:
            values = op.read(1, op.type).view("u").split(len(targets))
    for target, value in zip(targets, values, strict=True):
        op.write(target, value)


@opcode("cvta", "u32 u64")
def convert_address(op: Op) -> None:
    space, to_space = op.required(*_WINDOWS), op.flag("to")
    (address,) = op.sources(op.type)
    window = _WINDOWS[space]
    if space.startswith("param"):
        # LLVM keeps a parameter's address in 32 bits, which drops the window.
        address = address & Layout.WINDOW_BYTES - 1 | Layout.PARAMETER_WINDOW
    op.write(0, address - window if to_space else address + window)


def _within(address: Lanes, window: int) -> Lanes:
    return address - window < Layout.WINDOW_BYTES


@opcode("isspacep", "")
def is_in_space(op: Op) -> None:
    space = op.required(*_WINDOWS)
    (address,) = op.sources(U64)
    constant = address - Layout.CONSTANT_WINDOW < Layout.CODE_WINDOW - Layout.CONSTANT_WINDOW
    if space in ("shared", "shared::cta"):
        raise UnsupportedError  # Lowering turns it into a comparison with the block's own window.
    if _WINDOWS[space]:
        op.write(0, _within(address, _WINDOWS[space]))
    elif space == "global":
        op.write(0, ~(_within(address, Layout.SHARED_WINDOW) | _within(address, Layout.LOCAL_WINDOW) | constant))
    else:
        op.write(0, constant if space == "const" else _within(address, Layout.PARAMETER_WINDOW))


@opcode("mapa getctarank", "u32 u64")
def cluster_address(op: Op) -> None:
    op.flag("shared::cluster")
    rank_bits = 0xFF << Layout.RANK_SHIFT
    if op.name == "mapa":
        address, rank = op.sources(op.type, U32)
        op.write(0, address & ~rank_bits | rank.to(address.bits) << Layout.RANK_SHIFT & rank_bits)
    else:
        op.write(0, op.sources(op.type)[0].to(32) >> Layout.RANK_SHIFT)


@opcode("clusterlaunchcontrol", "b128")
def query_cancel(op: Op) -> None:
    """The response is the first block's coordinates, and whether there is one."""
    op.required("query_cancel")
    query = op.required("is_canceled", "get_first_ctaid", *(f"get_first_ctaid::{axis}" for axis in "xyz"))
    op.required("pred" if query == "is_canceled" else "b32")
    whole = query == "get_first_ctaid" and op.flag("v4")
    *axes, cancelled = op.sources(op.type)[0].split(4)
    if whole:
        for target, value in zip(op.operands[0], [*axes, cancelled], strict=False):
            op.write(target, value)
    else:
        op.write(0, cancelled.ne(0) if query == "is_canceled" else axes[max(0, "xyz".find(query[-1]))])


@opcode("createpolicy", "b64")
def create_cache_policy(op: Op) -> None:
    """Cache policies are hints, so any value serves."""
    kind = op.required("fractional", "range", "cvt")
    if kind == "cvt":
        op.required("L2")
    else:
        op.required("L2::evict_last", "L2::evict_normal", "L2::evict_first", "L2::evict_unchanged")
        op.choice("L2::evict_first", "L2::evict_unchanged")
    if kind == "range":
        op.flag("global")
    op.write(0, op.mask.like(0).broadcast(32))
