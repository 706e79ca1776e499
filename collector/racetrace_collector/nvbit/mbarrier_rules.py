"""Probes for mbarriers and the cluster barrier."""

import re
from collections.abc import Iterator
from dataclasses import replace

from racetrace_collector.gpu.sass import Sass
from racetrace_collector.nvbit.code import Code
from racetrace_collector.nvbit.log import Mode
from racetrace_collector.nvbit.probes import (
    TRUE,
    Action,
    OperandError,
    Pointer,
    Probe,
    condition_of,
    pointer_of,
    pointers_of,
    value_of,
)
from racetrace_collector.nvbit.rules import plain, probes
from racetrace_collector.ptx.effects import COMPLETION, Effect, effect_of
from racetrace_collector.ptx.syntax import Instruction
from racetrace_trace.vocabulary import Engine, Op, Scope, Semantics

_COUNTS = re.compile(r"A([01R])T([01RX])")
"""The arrivals and the bytes: none, one, the register, or minus the register."""
_PHASE_BIT = "0x80000000"


def _effect(origin: Instruction | None, semantics: Semantics) -> tuple[Effect]:
    """SASS has lost the scope, and whether it was relaxed. The strongest reading invents no race."""
    return (effect_of(origin) if origin else Effect(Op.BARRIER, semantics, Scope.CLUSTER),)


def _barrier(sass: Sass) -> Pointer:
    return pointer_of(pointers_of(sass)[0], wide=False)


def _wait(load: Sass, test: Sass, origin: Instruction | None, at: Pointer, state: str, flip: int) -> Iterator[Probe]:
    """Only a wait that passes is recorded. By then its guard and its address may have been overwritten."""
    yield replace(plain(load, Action.NOTHING), pointer=at, mode=Mode.REMEMBER)
    wait = Probe(test, Action.MBARRIER_WAIT, _effect(origin, Semantics.ACQUIRE), origin, (flip,), after=True)
    passed = condition_of(test.operands[0])[0]
    yield replace(wait, values=(value_of(state),), mode=Mode.RECALL, guard=TRUE, condition=passed)


@probes("SYNCS")
def mbarrier(code: Code, sass: Sass) -> Iterator[Probe]:
    kind, at = sass.modifiers[0], _barrier(sass) if pointers_of(sass) else Pointer()
    if kind == "EXCH":
        origin, state = code.named(sass, "mbarrier.init"), (value_of(sass.operands[2]),)
        yield Probe(sass, Action.MBARRIER_INIT, _effect(origin, Semantics.RELAXED), origin, (1 << 20, 1), at, state)
    elif sass.modifiers[:2] == ("CCTL", "IV"):
        origin = code.named(sass, "mbarrier.inval")
        yield Probe(sass, Action.MBARRIER_INVAL, _effect(origin, Semantics.RELAXED), origin, (), at)
    elif kind == "PHASECHK":
        origin = code.named(sass, "mbarrier.test_wait", "mbarrier.try_wait")
        yield from _wait(sass, sass, origin, at, sass.operands[2], 0)
    elif kind == "ARRIVE":
        arrivals, size = next((m.groups() for word in sass.modifiers if (m := _COUNTS.fullmatch(word))), ("1", "R"))
        if size == "1":  # It holds the phase open for the ARRIVES that follows.
            return
        origin = code.origin(sass, lambda ptx: ptx.name == "mbarrier" and "wait" not in ptx.modifiers[0])
        numbers = (arrivals == "1", arrivals == "R", {"R": 1, "X": -1}.get(size, 0), "OPTOUT" in sass.modifiers)
        effects = _effect(origin, Semantics.RELAXED if arrivals == "0" else Semantics.RELEASE)
        yield Probe(sass, Action.MBARRIER_ARRIVE, effects, origin, numbers, at, (value_of(sass.operands[2]),))
    elif kind != "CCTL":
        raise OperandError


@probes("ARRIVES")
def arrive_after_copies(code: Code, sass: Sass) -> Iterator[Probe]:
    origin = code.named(sass, "cp.async.mbarrier")
    if origin is None and not {"ARVCNT", "TRANSCNT"} & set(sass.modifiers):
        raise OperandError
    counted = "noinc" in origin.modifiers if origin else "ARVCNT" in sass.modifiers
    effect = replace(COMPLETION, scope=Scope.CTA, engine=Engine.COPY)
    yield Probe(sass, Action.MBARRIER_ARRIVE, (effect,), origin, (counted, 0, 0, False), _barrier(sass))


def ampere_mbarrier(code: Code, sass: Sass, origin: Instruction) -> Iterator[Probe]:
    """Before sm_90 an mbarrier is handled with ordinary accesses, and only the PTX tells them apart."""
    what, at, effects = origin.modifiers[0], _barrier(sass), (effect_of(origin),)
    if "noComplete" in origin.modifiers:  # One lane adds up the counts of all.
        raise OperandError
    if what == "init":
        yield Probe(sass, Action.MBARRIER_INIT, effects, origin, (1 << 30, 0), at, (value_of(sass.operands[1]),))
    elif "ARRIVE" in sass.modifiers:
        yield Probe(sass, Action.MBARRIER_ARRIVE, effects, origin, (1, 0, 0, what == "arrive_drop"), at)
    elif what == "test_wait":
        # The load reads the upper word, whose top bit is the parity of the phase that is under way.
        tests = (other for other in code.after(sass) if {_PHASE_BIT, sass.operands[0], "0x48"} <= set(other.operands))
        if (test := next(tests, None)) is None or test.operands[1] != "RZ":
            raise OperandError
        yield from _wait(sass, test, origin, replace(at, offset=at.offset - 4), sass.operands[0], 1)


@probes("UCGABAR_ARV", "UCGABAR_WAIT")
def cluster_barrier(code: Code, sass: Sass) -> Iterator[Probe]:
    """Without PTX, an arrival's release is the MEMBAR before it."""
    if sass.name == "UCGABAR_ARV":
        origin = code.named(sass, "barrier.cluster.arrive")
        yield Probe(sass, Action.CLUSTER_ARRIVE, _effect(origin, Semantics.RELAXED), origin)
    else:
        origin = code.named(sass, "barrier.cluster.wait")
        yield Probe(sass, Action.CLUSTER_WAIT, _effect(origin, Semantics.ACQUIRE), origin, after=True)
