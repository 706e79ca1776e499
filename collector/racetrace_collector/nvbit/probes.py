"""A probe is one call of the recording function: where it goes, what it is passed, and what its record means."""

import re
from dataclasses import dataclass
from enum import IntEnum, auto

from racetrace_collector.gpu.sass import Sass
from racetrace_collector.nvbit.log import Mode
from racetrace_collector.ptx.effects import Effect, Window
from racetrace_collector.ptx.syntax import Instruction
from racetrace_trace.vocabulary import ALL_LANES, SyncKind

_TERM = re.compile(r"(U?R)(\d+|Z)((?:\.\w+)*)")
_NUMBER = re.compile(r"-?(?:0x[0-9a-f]+|\d+)")
_PREDICATE = re.compile(r"(!?)(U?P)(\d|T)")
MEMORY_OPERAND = re.compile(r"(?:desc\[\w+\])?\[([^\]]*)\]")
MAX_ARGUMENTS = 13
_SHIFTS = {"X4": 2, "X8": 3, "X16": 4}


class OperandError(Exception):
    """An operand has a form that is not known here."""


class Source(IntEnum):
    CONSTANT = 0
    REGISTER = 1
    UNIFORM = 2
    PREDICATE = 3
    UNIFORM_PREDICATE = 4
    GUARD = 5


@dataclass(frozen=True)
class Argument:
    source: Source = Source.CONSTANT
    number: int = 0

    def following(self, count: int = 1) -> "Argument":
        """A later register of the same pair or vector. What follows the zero register is zero."""
        return Argument(self.source, self.number + count) if self.source else ZERO


ZERO, TRUE, GUARD = Argument(), Argument(number=1), Argument(Source.GUARD)
ALL = Argument(number=ALL_LANES)


@dataclass(frozen=True)
class Pointer:
    low: Argument = ZERO
    high: Argument = ZERO
    uniform_low: Argument = ZERO
    uniform_high: Argument = ZERO
    offset: int = 0
    mode: Mode = Mode.NONE


class Action(IntEnum):
    """What the decoder makes of a record. `value` and `address` are the record's, and `numbers` the probe's."""

    ACCESS = auto()
    """numbers: whether the value is what it stores; whether low address bits count bytes that it skips;
    optionally, the only lanes that have an address."""
    MARK = auto()
    """numbers: the kind, object and count of a row in `syncs`."""
    BARRIER = auto()
    """address: the barrier. value: the thread count. numbers: whether it only arrives; a shift of the count."""
    WARP_SYNC = auto()
    """value: the members. numbers: the kind; whether the lanes that are present are all that meet."""
    SHUFFLE = auto()
    """value: the source lane. numbers: the bits of a lane's number that name its segment."""
    EXIT = auto()
    CLUSTER_ARRIVE = auto()
    CLUSTER_WAIT = auto()
    MBARRIER_INIT = auto()
    """The count is numbers[0] less the value shifted right by numbers[1]."""
    MBARRIER_INVAL = auto()
    MBARRIER_ARRIVE = auto()
    """numbers: arrivals for each lane; what the value adds to arrivals, and to bytes; whether they drop out."""
    MBARRIER_WAIT = auto()
    """Bit 31 of the value, flipped by numbers[0], is the parity of the phase that was seen to have ended."""
    TARGET = auto()
    """The address and the mbarrier of the COPY that follows."""
    COPY = auto()
    """address: the source. numbers: a fixed size, or 0 if the value holds it; whether it holds a mask of blocks too."""
    UNCHECKED = auto()
    """Its accesses are unknown, but it orders nothing."""
    UNDECODED = auto()
    """It may order other accesses, so nothing after it can be judged."""
    NOTHING = auto()
    """It leaves no record."""


@dataclass(frozen=True)
class Probe:
    sass: Sass
    action: Action
    effects: tuple[Effect, ...]
    """One site for each. The record names the first."""
    origin: Instruction | None = None
    numbers: tuple[int, ...] = ()
    pointer: Pointer = Pointer()
    values: tuple[Argument, ...] = ()
    mode: Mode = Mode.NONE
    guard: Argument = GUARD
    condition: Argument = TRUE
    after: bool = False

    @property
    def is_data(self) -> bool:
        """Whether it is an access that cannot pass a release on to another block."""
        return self.action == Action.ACCESS and (not self.effects[0].scope or self.effects[0].window == Window.SHARED)

    def arguments(self, site: int) -> list[Argument]:
        """Those of racetrace_record that follow the log."""
        at = self.pointer
        constants = [Argument(number=n) for n in (site, self.mode | at.mode | Mode.DATA * self.is_data)]
        address = [at.low, at.high, at.uniform_low, at.uniform_high, Argument(number=at.offset % (1 << 32))]
        return [self.guard, self.condition, *constants, *address, *(*self.values, ZERO, ZERO, ZERO, ZERO)[:4]]


def marks(kind: SyncKind, target: int = 0, count: int = 0) -> tuple[int, ...]:
    return kind, target, count


def value_of(operand: str) -> Argument:
    if match := _TERM.fullmatch(operand):
        source = Source.REGISTER if match[1] == "R" else Source.UNIFORM
        return ZERO if match[2] == "Z" else Argument(source, int(match[2]))
    if _NUMBER.fullmatch(operand):
        return Argument(number=int(operand, 0) % (1 << 32))
    raise OperandError


def is_predicate(operand: str) -> bool:
    return bool(_PREDICATE.fullmatch(operand))


def condition_of(operand: str) -> tuple[Argument, Mode]:
    if not (match := _PREDICATE.fullmatch(operand)):
        raise OperandError
    source = Source.PREDICATE if match[2] == "P" else Source.UNIFORM_PREDICATE
    return TRUE if match[3] == "T" else Argument(source, int(match[3])), Mode.NEGATED if match[1] else Mode.NONE


def pointers_of(sass: Sass) -> list[str]:
    return [match[1] for operand in sass.operands if (match := MEMORY_OPERAND.fullmatch(operand))]


def pointer_of(text: str, wide: bool) -> Pointer:
    """Reads what stands in brackets. In a wide address, registers are pairs unless they are marked .U32."""
    parts: dict[Source, tuple[Argument, Argument]] = {}
    offset, mode = 0, Mode.WIDE if wide else Mode.NONE
    for term in text.split("+"):
        if _NUMBER.fullmatch(term):
            offset += int(term, 0)
            continue
        low, suffixes = value_of(term), term.split(".")[1:]
        if low.source in parts or not set(suffixes) <= {"64", "U32", *_SHIFTS}:
            raise OperandError
        if low.source:
            parts[low.source] = (low, low.following() if wide and "U32" not in suffixes else ZERO)
            mode |= sum(_SHIFTS.get(suffix, 0) for suffix in suffixes)
    (low, high), uniform = parts.get(Source.REGISTER, (ZERO, ZERO)), parts.get(Source.UNIFORM, (ZERO, ZERO))
    return Pointer(low, high, *uniform, offset, mode)
