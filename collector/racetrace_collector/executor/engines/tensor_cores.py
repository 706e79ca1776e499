"""tcgen05.mma: dense products, with and without block scaling (ISA 9.7.16.4.2 and 9.7.16.10)."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from racetrace_collector.executor.assembler import Assembler
from racetrace_collector.executor.engines.descriptors import Operand, locate, read_operand
from racetrace_collector.executor.engines.numbers import BITS, Numbers, decode, encode
from racetrace_collector.executor.engines.operands import call_engine, flag, items, pointer
from racetrace_collector.executor.engines.tensor_memory import LANES, Cells, address_of, ranks_of, take_pairing, touch
from racetrace_collector.executor.lowering.table import lowers, operands_of
from racetrace_collector.executor.op import OperandError
from racetrace_collector.executor.program import Step
from racetrace_collector.executor.request import Bytes, Pointer, Request, demand
from racetrace_collector.executor.storage import Value
from racetrace_collector.ptx.effects import Effect, Window
from racetrace_collector.ptx.modifiers import UnsupportedError
from racetrace_collector.ptx.syntax import Address, Instruction, Vector
from racetrace_collector.recording.regions import Indices
from racetrace_trace.vocabulary import RANK_SHIFT, WARP_SIZE, Engine, Op, Proxy, Space, SyncKind

_ACCUMULATOR, _SHARED, _TENSOR = range(3)
"""The parts of a product."""
_SMALL = {0: "e4m3", 1: "e5m2", 3: "e2m3", 4: "e3m2", 5: "e2m1"}
_TYPES = {
    "kind::f16": {0: "f16", 1: "bf16"},
    "kind::tf32": {2: "tf32"},
    "kind::f8f6f4": _SMALL,
    "kind::i8": {0: "u8", 1: "s8"},
    "kind::mxf8f6f4": _SMALL,
    "kind::mxf4": {1: "e2m1"},
    "kind::mxf4nvf4": {1: "e2m1"},
}
_RESULTS = {
    "kind::f16": {0: "f16", 1: "f32"},
    "kind::f8f6f4": {0: "f16", 1: "f32"},
    "kind::tf32": {1: "f32"},
    "kind::i8": {2: "s32"},
}
_SCALES = {
    "kind::mxf8f6f4": {"scale_vec::1X": 1, "block32": 1},
    "kind::mxf4": {"scale_vec::2X": 2, "block32": 2},
    "kind::mxf4nvf4": {"scale_vec::2X": 2, "block32": 2, "scale_vec::4X": 4, "block16": 4},
}
"""How many scales a row has in each kind that has them."""
_COLLECTORS = tuple(f"collector::a::{use}" for use in ("fill", "use", "lastuse", "discard"))
_K_BYTES = 32


@dataclass(frozen=True)
class _Product:
    """An instruction descriptor. `rows` is one block's share of M."""

    rows: int
    n: int
    blocks: int
    types: tuple[str, str]
    result: str
    packed: bool
    transposed: tuple[bool, bool]
    sign: int
    saturate: bool
    scale_type: str
    scale_bytes: tuple[int, int]


@cache
def _describe(kind: str, bits: int, blocks: int) -> _Product:
    scaled, packed = kind in _SCALES, kind.startswith("kind::mxf4")
    if bits & 4 or (packed and bits >> 31):
        raise UnsupportedError
    rows, n = ((bits >> 27 & 3) << 7 if scaled else (bits >> 24 & 31) << 4) // blocks, (bits >> 17 & 63) << 3
    a, b = _TYPES[kind].get(bits >> 7 & 7, ""), _TYPES[kind].get(bits >> 10 & 7, "")
    result = "f32" if scaled else _RESULTS[kind].get(bits >> 4 & 3, "")
    demand(
        a and b and result and rows in (64, 128) and 0 < n <= 256 and n % (8 * blocks) == 0,
        f"its instruction descriptor, {bits:#x}, is invalid",
        Space.TENSOR,
    )
    transposed, sign = (bool(bits >> 15 & 1), bool(bits >> 16 & 1)), (-1) ** (bits >> 13 & 3).bit_count()
    if (any(transposed) and min(BITS[a], BITS[b]) < 8) or (scaled and rows == 64):
        raise UnsupportedError
    scale_type = "ue8m0" if bits >> 23 & 1 else "ue4m3"
    return _Product(
        rows,
        n,
        blocks,
        (a, b),
        result,
        packed,
        transposed,
        sign,
        bool(bits & 8),
        scale_type,
        (bits >> 29 & 3, bits >> 4 & 3),
    )


def _lanes(rows: int, blocks: int) -> Indices:
    """64 rows in one block use half of each warp's lanes."""
    row = np.arange(rows)[:, None]
    return row // 16 * 32 + row % 16 if rows == 64 and blocks == 1 else row


@cache
def _accumulator_cells(rows: int, blocks: int, columns: int) -> Cells:
    """64 rows in a pair of blocks put the second half of the accumulator's columns in the upper lanes."""
    half, column = np.divmod(np.arange(columns), columns // 2 if rows == 64 and blocks == 2 else columns)
    return Cells.of(_lanes(rows, blocks) + 64 * half, column)


@cache
def _quarters(rows: int, blocks: int) -> Indices:
    """For each row, a bit for each quarter of the lanes that holds results of it."""
    quarters: Indices = 1 << _accumulator_cells(rows, blocks, 2).indices % LANES // WARP_SIZE
    return quarters[:, 0] | quarters[:, 1]


@cache
def _left_cells(rows: int, blocks: int) -> Cells:
    """With 64 rows in each of a pair of blocks, the upper lanes hold a copy of A."""
    lanes = np.arange(LANES)[:, None] if blocks == 2 else _lanes(rows, blocks)
    return Cells.of(lanes, np.arange(_K_BYTES // 4))


@cache
def _scale_cells(count: int) -> Cells:
    """Each warp's lanes hold all the scales, one column for every 32."""
    column, lane = np.divmod(np.arange(count), 32)
    return Cells.of(lane + 32 * np.arange(4)[:, None], column)


def _numbers(data: Bytes, kind: str, packed: bool) -> Numbers:
    """Unless they are packed, sixteen elements of fewer than 8 bits are padded to sixteen bytes."""
    if BITS[kind] < 8 and not packed:
        data = data.reshape(len(data), -1, 16)[..., : 2 * BITS[kind]].reshape(len(data), -1)
    return decode(data, kind)


@dataclass(frozen=True)
class _Multiplication:
    kind: str
    paired: bool
    d: Pointer
    a: Pointer | Value
    b: Value
    descriptor: Value
    accumulates: Value
    halvings: Value
    disabled: tuple[Value, ...]
    scales: tuple[Pointer, ...]
    scale_count: int

    def __call__(self, request: Request) -> None:
        for lane in request.lanes:
            self._issue(request, lane)

    def _issue(self, request: Request, lane: int) -> None:
        ranks, start = ranks_of(request, self.paired), address_of(request, self.d, lane)
        product, mask = _describe(self.kind, request.value(self.descriptor, lane) % (1 << 32), len(ranks)), 1 << lane
        demand(start >> 16 in (0, 16), f"its accumulator starts at lane {start >> 16}", Space.TENSOR)
        # Products form a pipeline if they agree on all of this.
        chain = hash((ranks[0], start, product.rows, product.n, len(ranks), list(_TYPES).index(self.kind)))
        operation = request.sync(SyncKind.ISSUE, mask, target=chain)

        def operand(rank: int, side: int, descriptor: Value, rows: int) -> Numbers:
            kind = product.types[side]
            layout = Operand(
                request.value(descriptor, lane), 0, rows, _K_BYTES, max(1, BITS[kind] // 8), product.transposed[side]
            )
            data = read_operand(request, _SHARED, operation, mask, rank, layout)
            (offsets, region), spare = locate(layout), request.launch.spare_rows
            if side == 0:
                spare.left[region.moved(rank << RANK_SHIFT)] = offsets, _quarters(rows, len(ranks))
            else:
                spare.right.add(region.moved(rank << RANK_SHIFT))
            return _numbers(data, kind, product.packed)

        def cells(rank: int, address: Pointer, shape: Cells) -> Bytes:
            data, indices = touch(request, _TENSOR, operation, mask, rank, address_of(request, address, lane), shape)
            return data[indices].view(np.uint8)

        def scaled(rank: int, side: int, values: Numbers) -> Numbers:
            if not self.scales:
                return values
            first = product.scale_bytes[side]
            demand(
                first % self.scale_count == 0, "its scale factor id does not fit its scale vector size", Space.TENSOR
            )
            codes = cells(rank, self.scales[side], _scale_cells(len(values)))[0].reshape(-1, 4)[
                :, first : first + self.scale_count
            ]
            return values * decode(codes, product.scale_type).repeat(values.shape[1] // self.scale_count, axis=1)

        right = np.concatenate([operand(rank, 1, self.b, product.n // len(ranks)) for rank in ranks])
        for index, rank in enumerate(ranks):
            if isinstance(self.a, Value):
                left = operand(rank, 0, self.a, product.rows)
            elif BITS[product.types[0]] < 8 and not product.packed:
                raise UnsupportedError
            else:
                held = cells(rank, self.a, _left_cells(product.rows, len(ranks)))
                left = decode(held[: product.rows], product.types[0])
            total = product.sign * scaled(rank, 0, left) @ scaled(rank, 1, right).T
            shape = _accumulator_cells(product.rows, len(ranks), product.n)
            disabled = [request.value(word, lane) % (1 << 32) for word in self.disabled[4 * index :][:4]]
            if any(disabled):
                lanes, columns = shape.indices % LANES, shape.indices // LANES
                enabled = np.unpackbits(~np.array(disabled, np.uint32).view(np.uint8), bitorder="little").view(np.bool_)
                if not (kept := enabled[(lanes + (start >> 16)) % LANES]).any():
                    continue
                shape, total = Cells.of(lanes[kept], columns[kept]), total[kept]
            data, indices = touch(request, _ACCUMULATOR, operation, mask, rank, start, shape)
            unit = np.dtype(f"u{BITS[product.result] // 8}")
            if request.value(self.accumulates, lane):
                halvings = request.value(self.halvings, lane) & 15
                total += decode(data[indices].astype(unit), product.result) / 2**halvings
            data[indices] = encode(total, product.result, product.saturate).view(unit)


@lowers("tcgen05.mma")
def multiply(asm: Assembler, instruction: Instruction) -> Step:
    words, paired = asm.modifiers, take_pairing(asm)
    kind, scale_count = words.required(*_TYPES), 0
    if counts := _SCALES.get(kind):
        words.allow("block_scale")
        scale_count = words.one_of(counts, counts["block32"])
    words.choice(*_COLLECTORS)  # The tensor core may read A again whatever this says.
    words.finish()  # The sparse and weight-stationary forms have other operands.
    d, a, b, descriptor, *rest = operands_of(instruction, 5, 6, 7)
    scales = tuple(pointer(asm, o, Window.GENERIC) for o in rest if isinstance(o, Address))
    disabled = tuple(asm.value(item) for o in rest if isinstance(o, Vector) for item in items(o))
    plain = [o for o in rest if not isinstance(o, Address | Vector)]
    if not plain or len(scales) != (2 if counts else 0) or len(disabled) not in (0, 8 if paired else 4):
        raise OperandError("has the wrong operands for its kind")
    multiplication = _Multiplication(
        kind,
        paired,
        pointer(asm, d, Window.GENERIC),
        pointer(asm, a, Window.GENERIC) if isinstance(a, Address) else asm.value(a),
        asm.value(b),
        asm.value(descriptor),
        flag(asm, plain[0]),
        asm.value(plain[1]) if plain[1:] else Value(),
        disabled,
        scales,
        scale_count,
    )
    write = Effect(Op.WRITE, engine=Engine.TENSOR_MMA)
    return call_engine(
        asm, multiplication, write, replace(write, op=Op.READ, proxy=Proxy.ASYNC), replace(write, op=Op.READ)
    )
