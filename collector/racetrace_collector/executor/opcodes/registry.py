"""The table of opcode descriptions."""

from collections.abc import Callable

from racetrace_collector.executor.op import Op, UnsupportedError
from racetrace_collector.ptx.types import TYPES

Description = Callable[[Op], None]

BITS = "b16 b32 b64"
INTEGERS = "u16 u32 u64 s16 s32 s64"
PACKED_INTEGERS = "u16x2 s16x2"
HALVES = "f16 f16x2 bf16 bf16x2"
SCALARS = f"b8 u8 s8 {BITS} {INTEGERS} f32 f64"
ANY = " ".join(TYPES)

DESCRIPTIONS: dict[tuple[str, str], Description] = {}


def opcode(names: str, types: str) -> Callable[[Description], Description]:
    """Registers a description for each of `names` whose last type is one of `types`, which is empty for none."""

    def register(description: Description) -> Description:
        DESCRIPTIONS.update({(name, kind): description for name in names.split() for kind in types.split(" ")})
        return description

    return register


def describe(op: Op) -> None:
    description = DESCRIPTIONS.get((op.name, op.type.name if op.types else ""))
    if description is None:
        raise UnsupportedError
    description(op)
