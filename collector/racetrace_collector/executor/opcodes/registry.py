"""The table of opcode descriptions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from racetrace_collector.executor.op import Form, Op, OperandError
from racetrace_collector.ptx.modifiers import Modifiers, UnsupportedError
from racetrace_collector.ptx.types import TYPES

Description = Callable[[Op], None]

BITS = "b16 b32 b64"
INTEGERS = "u16 u32 u64 s16 s32 s64"
SIGNED = "s16 s32 s64"
WORDS = "u32 u64 s32 s64"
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


def describe(form: Form) -> Op:
    description = DESCRIPTIONS.get((form.name, form.type.name if form.type else ""))
    if description is None:
        raise UnsupportedError
    op = Op(form, words := Modifiers(form.modifiers))
    with known_words_only(words):
        description(op)
    return op


@contextmanager
def known_words_only(words: Modifiers) -> Iterator[None]:
    """The body must consume all `words`. Until it has, operands that do not fit may be those of a newer form."""
    try:
        yield
    except OperandError:
        words.finish()
        raise
    words.finish()
