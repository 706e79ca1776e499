"""Probes for loads, stores, atomics and copies."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from racetrace_collector.gpu.sass import Sass
from racetrace_collector.nvbit.code import Code
from racetrace_collector.nvbit.log import Mode
from racetrace_collector.nvbit.mbarrier_rules import ampere_mbarrier
from racetrace_collector.nvbit.probes import (
    ALL,
    GUARD,
    TRUE,
    Action,
    Argument,
    OperandError,
    Pointer,
    Probe,
    condition_of,
    is_predicate,
    marks,
    pointer_of,
    pointers_of,
    value_of,
)
from racetrace_collector.nvbit.rules import plain, probes
from racetrace_collector.ptx.effects import COMPLETION, Effect, Window, effect_of, is_plain_access
from racetrace_collector.ptx.syntax import Instruction
from racetrace_trace.vocabulary import Engine, Op, Proxy, Scope, Semantics, SyncKind

_ACCESSES = {
    **{"LDG": (Op.READ, Window.GLOBAL), "LDS": (Op.READ, Window.SHARED), "LD": (Op.READ, Window.GENERIC)},
    **{"STG": (Op.WRITE, Window.GLOBAL), "STS": (Op.WRITE, Window.SHARED), "ST": (Op.WRITE, Window.GENERIC)},
    **{"ATOMG": (Op.ATOMIC, Window.GLOBAL), "ATOMS": (Op.ATOMIC, Window.SHARED), "ATOM": (Op.ATOMIC, Window.GENERIC)},
    **{"REDG": (Op.REDUCTION, Window.GLOBAL), "RED": (Op.REDUCTION, Window.GENERIC)},
}
SCOPES = {"SM": Scope.CTA, "CTA": Scope.CTA, "GPU": Scope.GPU, "SYS": Scope.SYS}
_SIZE = re.compile(r"(?:[USF]|BF)?(8|16|32|64|128|256)(?:x(\d))?")
_CACHE_OPERATORS = {"ca", "cg", "cv", "wb", "wt"}
_AMPERE_MBARRIER = {"init": "STS", "test_wait": "LDS"}
_UPDATES = (Op.ATOMIC, Op.REDUCTION)


def _size(sass: Sass) -> tuple[int, int]:
    """The bytes that a lane accesses, and those of each element."""
    for word in sass.modifiers:
        if match := _SIZE.fullmatch(word):
            element = int(match[1]) // 8
            return element * int(match[2] or 1), element
    return 4, 4


def _is_aggregated(code: Code, sass: Sass) -> bool:
    """ptxas lets the highest lane perform the atomics of all on one address, and each lane's release counts."""
    test = code.definition(sass, sass.guard) if sass.guard else None
    if test is None or not test.opcode.startswith("ISETP.EQ.U32.AND") or test.operands[-1] != "PT":
        return False
    origins = [code.definition(test, register) for register in test.operands[2:4]]
    return any(o and o.name in ("FLO", "UFLO") for o in origins) and any(
        o and "SR_LANEID" in o.operands for o in origins
    )


def _starts_swap_loop(code: Code, load: Sass) -> bool:
    """An atomic that the hardware lacks becomes a load, and a compare-and-swap of what that read."""
    kinds = {"CAST", "CAS"} if code.named(load, "atom", "red") else {"CAST"}
    return any(kinds & set(other.modifiers) and load.operands[0] in other.operands[2:-1] for other in code.after(load))


def _fits(sass: Sass, ptx: Instruction) -> bool:
    """An instruction can inherit the line of its neighbour, so the PTX must agree with all that the SASS shows."""
    (op, window), known = _ACCESSES[sass.name], effect_of(ptx)
    if not is_plain_access(ptx) or known.private or not (known.op == op or {known.op, op} <= set(_UPDATES)):
        return False
    if window == Window.SHARED or known.window in (Window.SHARED, Window.CLUSTER):
        return window != Window.GLOBAL and known.window != Window.GLOBAL
    return op in _UPDATES or _is_strong(sass) == bool(known.scope) or bool(_CACHE_OPERATORS & set(ptx.modifiers))


def _is_strong(sass: Sass) -> bool:
    return bool({"STRONG", "MMIO"} & set(sass.modifiers))


@probes(*_ACCESSES)
def access(code: Code, sass: Sass) -> Iterator[Probe]:
    op, window = _ACCESSES[sass.name]
    origin = code.origin(sass, partial(_fits, sass))
    barrier = None if origin or "SYNCS" in code.names else code.named(sass, "mbarrier", "cp.async.mbarrier")
    if barrier and sass.name == _AMPERE_MBARRIER.get(barrier.modifiers[0], "ATOMS"):
        yield from ampere_mbarrier(code, sass, barrier)
        return
    if "ARRIVE" in sass.modifiers:  # Without PTX, the init and the waits of this mbarrier are plain accesses.
        raise OperandError
    if op == Op.READ and origin is None and _starts_swap_loop(code, sass):
        return
    size, element = _size(sass)
    if origin:
        known = effect_of(origin)
        effect = replace(known, window=window, bytes=size, element_bytes=min(size, known.element_bytes))
    else:
        scope = next((SCOPES[word] for word in sass.modifiers if word in SCOPES), Scope.GPU)
        strong = op in _UPDATES or _is_strong(sass)
        semantics, scope = (Semantics.RELAXED, scope) if strong else (Semantics.WEAK, Scope.NONE)
        effect = Effect(op, semantics, scope, window, size, min(element, 8))
    values: tuple[Argument, ...] = ()
    if op == Op.WRITE and size <= 16:
        first = value_of(sass.operands[-1])
        values = (first, *(first.following(index) for index in range(1, size // 4)))
    mode = (Mode.LOCK if effect.scope else Mode.NONE) | (Mode.SHARED if window == Window.SHARED else Mode.NONE)
    guard = TRUE if op in _UPDATES and _is_aggregated(code, sass) else GUARD
    pointer = pointer_of(pointers_of(sass)[0], wide=window != Window.SHARED)
    # A load may have a second predicate, which its last operand names.
    condition, negated = condition_of(sass.operands[-1] if is_predicate(sass.operands[-1]) else "PT")
    numbers = (bool(values), False)
    yield Probe(sass, Action.ACCESS, (effect,), origin, numbers, pointer, values, mode | negated, guard, condition)


@probes("LDSM", "STSM")
def matrix(code: Code, sass: Sass) -> Iterator[Probe]:
    """Each of the first lanes gives one row of 16 bytes."""
    if not {"M88", "MT88"} & set(sass.modifiers):
        raise OperandError
    origin, count = code.named(sass, "ldmatrix", "stmatrix"), {"2": 2, "4": 4}.get(sass.modifiers[-1], 1)
    effect = Effect(Op.READ if sass.name == "LDSM" else Op.WRITE, window=Window.SHARED, engine=Engine.WARP)
    yield Probe(sass, Action.WARP_SYNC, (Effect(Op.COLLECTIVE),), origin, (SyncKind.COLLECTIVE, True), values=(ALL,))
    pointer, effect = pointer_of(pointers_of(sass)[0], wide=False), replace(effect, bytes=16, element_bytes=16)
    yield Probe(sass, Action.ACCESS, (effect,), origin, (False, False, (1 << 8 * count) - 1), pointer)


@probes("LDGSTS")
def copy(code: Code, sass: Sass) -> Iterator[Probe]:
    """cp.async. A false predicate skips the read and fills with zeros."""
    (target, source), size, origin = pointers_of(sass), _size(sass)[0], code.named(sass, "cp.async")
    read = Effect(Op.READ, window=Window.GLOBAL, bytes=size, element_bytes=size, engine=Engine.COPY)
    condition, mode = condition_of(sass.operands[2] if len(sass.operands) > 2 else "PT")
    numbers = (False, "ZFILL" in sass.modifiers)
    yield Probe(sass, Action.ACCESS, (read,), origin, numbers, pointer_of(source, True), (), mode, condition=condition)
    write = replace(read, op=Op.WRITE, window=Window.SHARED)
    yield Probe(sass, Action.ACCESS, (write,), origin, (False, False), pointer_of(target, False))


def _group(sass: Sass, origin: Instruction | None, engine: Engine, numbers: tuple[int, ...]) -> Probe:
    return Probe(sass, Action.MARK, (Effect(Op.BARRIER, engine=engine),), origin, numbers)


@probes("LDGDEPBAR", "UTMACMDFLUSH")
def commit(code: Code, sass: Sass) -> Iterator[Probe]:
    engine = Engine.COPY if sass.name == "LDGDEPBAR" else Engine.BULK_GROUP
    yield _group(sass, code.named(sass, "cp.async"), engine, marks(SyncKind.GROUP_COMMIT))


@probes("DEPBAR")
def wait_group(code: Code, sass: Sass) -> Iterator[Probe]:
    """Both kinds of group count on scoreboard 0. Only a wait for a bulk store's writes invalidates the cache."""
    origin = code.named(sass, "cp.async.wait_group", "cp.async.wait_all", "cp.async.bulk.wait_group")
    if "LE" not in sass.modifiers or not (origin or sass.operands[0] == "SB0"):
        return
    count = value_of(sass.operands[1]).number
    if "bulk" not in origin.modifiers if origin else "LDGDEPBAR" in code.names:
        yield _group(sass, origin, Engine.COPY, marks(SyncKind.GROUP_WAIT, 0, count))
    if "bulk" in origin.modifiers if origin else "UTMACMDFLUSH" in code.names:
        reads = "read" in origin.modifiers if origin else all(other.name != "CCTL" for other in code.after(sass))
        yield _group(sass, origin, Engine.BULK_GROUP, marks(SyncKind.GROUP_WAIT, reads, count))


def _copy_effects(windows: list[Window], proxy: Proxy, element: int | None) -> tuple[Effect, ...]:
    engine = Engine.BULK_GROUP if windows[0] == Window.GLOBAL else Engine.BULK
    write = Effect(Op.WRITE, window=windows[0], engine=engine, proxy=proxy)
    read = replace(write, op=Op.READ, window=windows[1])
    if element:
        write = replace(write, op=Op.REDUCTION, semantics=Semantics.RELAXED, scope=Scope.GPU, element_bytes=element)
    return write, read, COMPLETION


@probes("UBLKCP", "UBLKRED")
def bulk_copy(code: Code, sass: Sass) -> Iterator[Probe]:
    """The register after a shared target holds the mbarrier. The last holds the size in 16 bytes, and a block mask."""
    if not set(sass.modifiers[:2]) <= {"S", "G"} or "BYTEMASK" in sass.modifiers:
        raise OperandError
    windows = [Window.GLOBAL if letter == "G" else Window.CLUSTER for letter in sass.modifiers[:2]]
    target, source = (pointer_of(text, w == Window.GLOBAL) for text, w in zip(pointers_of(sass), windows, strict=True))
    effects = _copy_effects(windows, Proxy.ASYNC, _size(sass)[1] if sass.name == "UBLKRED" else None)
    barrier = (target.uniform_low.following(),) * (windows[0] != Window.GLOBAL)
    yield replace(plain(sass, Action.TARGET), pointer=target, values=barrier)
    origin, numbers = code.named(sass, "cp.async.bulk", "cp.reduce"), (0, "MULTICAST" in sass.modifiers)
    yield Probe(sass, Action.COPY, effects, origin, numbers, source, (value_of(sass.operands[2]),))


@probes("STAS", "REDAS")
def remote_store(code: Code, sass: Sass) -> Iterator[Probe]:
    """st.async and red.async. The register pair holds the target and the mbarrier."""
    pair, (size, element) = pointer_of(pointers_of(sass)[0], wide=True), _size(sass)
    if pair.offset or pair.uniform_low.source:
        raise OperandError
    effects = _copy_effects([Window.CLUSTER, Window.LOCAL], Proxy.GENERIC, element if sass.name == "REDAS" else None)
    yield replace(plain(sass, Action.TARGET), pointer=Pointer(pair.low), values=(pair.high,))
    yield Probe(sass, Action.COPY, effects, code.named(sass, "st.async", "red.async"), (size, False))
