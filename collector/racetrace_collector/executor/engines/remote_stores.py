"""st.async and red.async (ISA 9.7.9.12 and 9.7.13.7)."""

from dataclasses import replace

import numpy as np

from racetrace_collector.executor.assembler import Assembler
from racetrace_collector.executor.engines.deliveries import (
    ON_MBARRIER,
    Delivery,
    each_lane,
    reduction_effects,
    take_reduction,
)
from racetrace_collector.executor.engines.mbarrier import barrier_pointer
from racetrace_collector.executor.engines.numbers import BITS
from racetrace_collector.executor.engines.operands import (
    ANY_SHARED,
    call_engine,
    fragment,
    shared_pointer,
    window_among,
)
from racetrace_collector.executor.lowering.accesses import memory
from racetrace_collector.executor.lowering.table import lowers, operands_of
from racetrace_collector.executor.program import Step
from racetrace_collector.executor.request import Issue
from racetrace_collector.ptx.effects import SCOPE_WORDS, effect_of
from racetrace_collector.ptx.syntax import Instruction
from racetrace_trace.vocabulary import Proxy

_WORDS = tuple(f"{letter}{bits}" for letter in "busf" for bits in (32, 64))
_NARROW = tuple(f"{letter}{bits}" for letter in "bus" for bits in (8, 16))


@lowers("st.async", "red.async")
def store(asm: Assembler, instruction: Instruction) -> Step:
    return _to_global(asm, instruction) if len(instruction.operands) == 2 else _to_peer(asm, instruction)


def _to_global(asm: Assembler, instruction: Instruction) -> Step:
    """The global forms have no mbarrier. They are the strong accesses that st and red make."""
    words = asm.modifiers
    words.allow("global", "mmio")
    data = take_reduction(asm) if instruction.name == "red" else (words.required(*_WORDS, *_NARROW),)
    modifiers = (words.required("release", "relaxed"), words.required(*SCOPE_WORDS), "global", *data)
    plain = replace(instruction, modifiers=modifiers)
    step = memory(asm, plain)
    step.effect = effect_of(plain)
    return step


def _to_peer(asm: Assembler, instruction: Instruction) -> Step:
    words = asm.modifiers
    reduction = take_reduction(asm) if instruction.name == "red" else None
    words.allow("relaxed" if reduction else "weak", "cluster", ON_MBARRIER)
    kind = reduction.type if reduction else words.required(*_WORDS)
    length = 1 if reduction else words.one_of({"v2": 2, "v4": 4}, 1)
    window = window_among(asm, *ANY_SHARED)
    words.finish()
    first, value, signal = operands_of(instruction, 3)
    target, delivery = shared_pointer(asm, first, window), Delivery(barrier_pointer(asm, signal, window))
    registers = fragment(asm, value, length, max(32, BITS[kind]))

    def run(issue: Issue) -> None:
        request, place = issue.request, issue.place(target)
        if reduction and place.rank == request.rank:
            request.note_departure("it reduces into its own block, and not into a peer")
        elif request.launch.cluster_size == 1:
            request.note_departure("its cluster has only one block")
        delivery.send(issue, place, request.words[registers[issue.lane]].view(np.uint8), reduction)

    return call_engine(asm, each_lane(run), *reduction_effects(True, reduction, Proxy.GENERIC))
