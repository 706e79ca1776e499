"""Turns each PTX instruction into steps. Control flow and calls are in linker.py."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from racetrace_collector.executor.abi import Flag, Kind, Layout, Rounding, Window
from racetrace_collector.executor.assembler import Assembler
from racetrace_collector.executor.effects import (
    COLLECTIVES,
    MEMORY_OPS,
    SCOPES,
    SEMANTICS,
    Effect,
    data_modifiers,
    effect_of,
)
from racetrace_collector.executor.op import OperandError, UnsupportedError
from racetrace_collector.executor.opcodes.integer import CARRYING
from racetrace_collector.executor.program import Step, Value
from racetrace_collector.executor.specials import SHARED_BASE
from racetrace_collector.executor.storage import CARRY, STACK_POINTER, STAGES
from racetrace_collector.ptx.syntax import Address, Immediate, Instruction, Operand, Special, Variable
from racetrace_trace.cache import digest
from racetrace_trace.vocabulary import ALL_LANES, Covers, FaultKind, Op, Proxy, Semantics, SyncKind

Lowering = Callable[[Assembler, Instruction], Step | None]
"""Returns the step that stands for the instruction in the trace."""
_Lowering = TypeVar("_Lowering", bound=Lowering)
LOWERINGS: dict[str, Lowering] = {}
_DIRECTED = {"rz": Rounding.RZ, "rm": Rounding.RM, "rp": Rounding.RP}
_COVERS = {
    "global": Covers.GLOBAL,
    "shared": Covers.OWN_SHARED,
    "shared::cta": Covers.OWN_SHARED,
    "shared::cluster": Covers.SHARED,
    "sync_restrict::shared::cta": Covers.OWN_SHARED,
    "sync_restrict::shared::cluster": Covers.SHARED,
}
_TENSOR_MAP_BYTES = 128
_REDUCTIONS = {"popc": Flag.POPC, "and": Flag.ALL, "or": Flag.ANY}


def lowers(*names: str) -> Callable[[_Lowering], _Lowering]:
    def register(lowering: _Lowering) -> _Lowering:
        LOWERINGS.update(dict.fromkeys(names, lowering))
        return lowering

    return register


def lowering_for(instruction: Instruction) -> Lowering:
    """The one registered for the longest start of the opcode, such as `cp.async.bulk`."""
    words = [instruction.name, *instruction.modifiers]
    starts = (".".join(words[:length]) for length in range(min(len(words), 5), 0, -1))
    return next((LOWERINGS[start] for start in starts if start in LOWERINGS), arithmetic)


def mark(asm: Assembler, kind: SyncKind, target: int = 0, count: int = 0, effect: Effect | None = None) -> Step:
    step = asm.emit(Kind.MARK)
    step.mode, step.target, step.size, step.effect = kind, target, count, effect
    return step


def converge(asm: Assembler) -> None:
    """What .sync.aligned does first: waits for the whole warp."""
    step = _meeting(asm.emit(Kind.COLLECTIVE), asm.current, Value(ALL_LANES), SyncKind.COLLECTIVE)
    step.effect = Effect(Op.COLLECTIVE)


def operands_of(instruction: Instruction, *counts: int) -> tuple[Operand, ...]:
    if len(instruction.operands) not in counts:
        raise OperandError(f"takes {' or '.join(map(str, counts))} operands, not {len(instruction.operands)}")
    return instruction.operands


def only_modifiers(instruction: Instruction, *allowed: str) -> None:
    if not set(allowed).issuperset(instruction.modifiers):
        raise UnsupportedError


def arithmetic(asm: Assembler, instruction: Instruction) -> Step:
    carry = [CARRY] if instruction.name in CARRYING or "cc" in instruction.modifiers else []
    rounding = next((_DIRECTED[word] for word in instruction.modifiers if word in _DIRECTED), None)
    step = asm.compute(instruction.opcode, *instruction.operands, *carry)
    if rounding is not None:
        step.kind, step.mode = Kind.ROUNDED, rounding
    return step


@lowers(*MEMORY_OPS)
def memory(asm: Assembler, instruction: Instruction) -> Step:
    effect = effect_of(instruction)
    modifiers = data_modifiers(instruction)
    if effect.op in (Op.ATOMIC, Op.REDUCTION) and effect.window not in (Window.SHARED, Window.CLUSTER):
        modifiers += ("ftz",)
    step = asm.compute(".".join((instruction.name, *modifiers)), *instruction.operands, kind=Kind.MEMORY)
    address = instruction.operands[effect.loads]
    if not isinstance(address, Address):
        raise OperandError("needs an address in brackets")
    step.x, step.offset, step.mode = asm.locate(address, effect.window)
    step.size, step.flags = effect.bytes, Flag.WRITES * (effect.op != Op.READ)
    parameters = asm.program.parameters
    if effect.op == Op.READ and isinstance(address.base, Variable) and address.base in parameters.offsets:
        offset = step.x.value - Layout.PARAMETER_WINDOW + step.offset
        if 0 <= offset <= parameters.bytes - effect.bytes:
            step.kind, step.offset = Kind.PARAMETER, offset
    return step


@lowers("fence", "membar")
def fence(asm: Assembler, instruction: Instruction) -> Step | None:
    words, effect = instruction.modifiers, effect_of(instruction)
    covers = next((_COVERS[word] for word in words if word in _COVERS), Covers.ALL)
    if "mbarrier_init" in words or "alias" in words:
        return None  # An init is judged by execution order, and no memory here has two addresses.
    if "proxy" in words:
        proxy = Proxy.TENSORMAP if "tensormap::generic" in words else Proxy.ASYNC
        if proxy == Proxy.TENSORMAP and effect.semantics == Semantics.ACQUIRE:
            return acquire_tensor_map(asm, instruction, replace(effect, proxy=proxy))
        return mark(asm, SyncKind.PROXY_FENCE, covers, effect=replace(effect, proxy=proxy))
    only_modifiers(instruction, *SEMANTICS, *SCOPES, "sync_restrict::shared::cta", "sync_restrict::shared::cluster")
    operands_of(instruction, 0)
    if not effect.scope:
        raise OperandError("needs a scope")
    return mark(asm, SyncKind.FENCE, covers)


def acquire_tensor_map(asm: Assembler, instruction: Instruction, effect: Effect) -> Step:
    address, size = operands_of(instruction, 2)
    if not isinstance(address, Address) or size != Immediate(_TENSOR_MAP_BYTES):
        raise OperandError(f"needs an address in brackets and the size {_TENSOR_MAP_BYTES}")
    base, offset, _ = asm.locate(address, Window.GENERIC)
    step = mark(asm, SyncKind.PROXY_FENCE, Covers.ALL, _TENSOR_MAP_BYTES, effect)
    step.kind, step.x, step.offset = Kind.MARK_ADDRESS, base, offset
    return step


@lowers("barrier.cluster")
def cluster_barrier(asm: Assembler, instruction: Instruction) -> Step:
    only_modifiers(instruction, "cluster", "arrive", "wait", "aligned", *SEMANTICS)
    return asm.emit(Kind.CLUSTER_ARRIVE if "arrive" in instruction.modifiers else Kind.CLUSTER_WAIT)


@lowers("isspacep.shared", "isspacep.shared::cta")
def is_own_shared(asm: Assembler, instruction: Instruction) -> Step:
    result, address = operands_of(instruction, 2)
    asm.compute("sub.u64", STAGES[64], address, Special(SHARED_BASE))
    asm.compute("sub.u64", STAGES[64], STAGES[64], Immediate(Layout.SHARED_WINDOW))
    return asm.compute("setp.lt.u64", result, STAGES[64], Immediate(1 << Layout.RANK_SHIFT))


@lowers("setmaxnreg")
def register_budget(asm: Assembler, instruction: Instruction) -> None:
    converge(asm)


def _meeting(step: Step, instruction: Instruction, members: Value, kind: SyncKind) -> Step:
    """Lanes meet only at instructions with the same qualifiers, which `target` numbers."""
    step.x, step.mode = members, kind
    step.target = int(digest(instruction.name, *sorted(instruction.modifiers))[:7], 16)
    return step


@lowers(*COLLECTIVES)
def collective(asm: Assembler, instruction: Instruction) -> Step:
    if "sync" not in instruction.modifiers:
        raise UnsupportedError
    operands = list(operands_of(instruction, {"shfl": 5, "elect": 2}.get(instruction.name, 3)))
    if instruction.name != "elect":
        bits = 1 if instruction.name == "vote" else 64 if "b64" in instruction.modifiers else 32
        asm.compute("mov.pred" if bits == 1 else f"mov.b{bits}", STAGES[bits], operands[1])
        operands[1] = STAGES[bits]
    members = asm.value(operands[-1])
    step = asm.compute(instruction.opcode, *operands, kind=Kind.COLLECTIVE)
    return _meeting(step, instruction, members, SyncKind.SHUFFLE if instruction.name == "shfl" else SyncKind.COLLECTIVE)


@lowers("bar", "barrier")
def barrier(asm: Assembler, instruction: Instruction) -> Step:
    words = instruction.modifiers
    if "warp" in words:
        only_modifiers(instruction, "warp", "sync")
        members = asm.value(operands_of(instruction, 1)[0])
        return _meeting(asm.emit(Kind.COLLECTIVE), instruction, members, SyncKind.WARP_SYNC)
    only_modifiers(instruction, "cta", "sync", "arrive", "red", "aligned", "u32", "pred", *_REDUCTIONS)
    flags = sum(_REDUCTIONS[word] for word in set(words) if word in _REDUCTIONS) + Flag.ARRIVES * ("arrive" in words)
    if "red" in words:
        result, *operands, predicate = operands_of(instruction, 3, 4)
        asm.compute("mov.pred", STAGES[1], predicate)
    else:
        operands = list(operands_of(instruction, *[2] if "arrive" in words else [1, 2]))
    values = [asm.value(operand) for operand in operands]
    step = asm.emit(Kind.BARRIER)
    step.x, step.y, step.flags = values[0], values[-1], flags + Flag.COUNTED * (len(values) == 2)
    if "red" in words and "popc" in words:
        asm.compute("mov.u32", result, STAGES[32])
    elif "red" in words:
        asm.compute("setp.ne.u32", result, STAGES[32], Immediate(0))
    return step


@lowers("exit")
def exit_thread(asm: Assembler, instruction: Instruction) -> Step:
    return asm.emit(Kind.EXIT)


@lowers("trap", "brkpt")
def trap(asm: Assembler, instruction: Instruction) -> Step:
    step = asm.emit(Kind.TRAP)
    step.mode = FaultKind.TRAP
    return step


@lowers("nanosleep")
def sleep(asm: Assembler, instruction: Instruction) -> Step:
    duration = asm.value(operands_of(instruction, 1)[0])
    step = asm.emit(Kind.SLEEP)
    step.x = duration
    return step


@lowers("prefetch", "prefetchu", "applypriority", "pmevent", "cp.async.bulk.prefetch")
def hint(asm: Assembler, instruction: Instruction) -> None:
    """These change timing only."""


@lowers("griddepcontrol")
def grid_dependency(asm: Assembler, instruction: Instruction) -> Step:
    """The earlier launch has already run to its end, so there is only the fact to record."""
    only_modifiers(instruction, "wait", "launch_dependents")
    return mark(asm, SyncKind.GRID_WAIT if "wait" in instruction.modifiers else SyncKind.GRID_TRIGGER)


@lowers("stacksave", "stackrestore")
def stack_pointer(asm: Assembler, instruction: Instruction) -> Step:
    (value,) = operands_of(instruction, 1)
    return asm.compute(
        "mov.u32", *(value, STACK_POINTER) if instruction.name == "stacksave" else (STACK_POINTER, value)
    )


@lowers("alloca")
def allocate_stack(asm: Assembler, instruction: Instruction) -> Step:
    pointer, size, *alignment = operands_of(instruction, 2, 3)
    align = max([16, *(asm.value(operand).value for operand in alignment)])
    asm.compute("add.u32", STAGES[32], STACK_POINTER, Immediate(align - 1))
    asm.compute("and.b32", STAGES[32], STAGES[32], Immediate(-align))
    asm.compute("add.u32", STACK_POINTER, STAGES[32], size)
    return asm.compute("mov.u32", pointer, STAGES[32])
