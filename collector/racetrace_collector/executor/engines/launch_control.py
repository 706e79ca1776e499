"""Cancelling a cluster that has not started (ISA 9.7.13.17 and 9.7.13.18)."""

from dataclasses import dataclass, field

import numpy as np

from racetrace_collector.executor.assembler import Assembler
from racetrace_collector.executor.engines.deliveries import ON_MBARRIER, Delivery, copy_effects, each_lane
from racetrace_collector.executor.engines.mbarrier import barrier_pointer
from racetrace_collector.executor.engines.operands import OWN_SHARED, call_engine, own_pointer, window_among
from racetrace_collector.executor.lowering.table import lowers, operands_of
from racetrace_collector.executor.program import Step
from racetrace_collector.executor.request import Issue, Request, demand
from racetrace_collector.executor.storage import Value
from racetrace_collector.ptx.syntax import Instruction, Negated


@dataclass
class _Requests:
    """One cluster's."""

    failed: bool = False
    seen_by: set[int] = field(default_factory=set)
    """The ranks that have decoded a failure."""


@lowers("clusterlaunchcontrol.try_cancel")
def try_cancel(asm: Assembler, instruction: Instruction) -> Step:
    asm.modifiers.allow("async", ON_MBARRIER, "b128")
    multicast, window = asm.modifiers.flag("multicast::cluster::all"), window_among(asm, *OWN_SHARED)
    target, signal = operands_of(instruction, 2)
    response, barrier = own_pointer(asm, target, window), barrier_pointer(asm, signal, window, own=True)

    def run(issue: Issue) -> None:
        request = issue.request
        requests, place = request.state(_Requests), issue.place(response)
        demand(request.rank not in requests.seen_by, "its block has already seen a request fail")
        block, everyone = request.launch.core.cancel_cluster(), Value((1 << request.launch.cluster_size) - 1)
        requests.failed = block < 0
        corner = np.unravel_index(max(block, 0), request.launch.shape.grid[::-1])[::-1]
        data = np.array([*corner, block >= 0], np.uint32).view(np.uint8)
        Delivery(barrier, everyone if multicast else None).send(issue, place, data)

    return call_engine(asm, each_lane(run), *copy_effects(signalled=True, reduces=False))


@lowers("clusterlaunchcontrol.query_cancel.is_canceled")
def is_canceled(asm: Assembler, instruction: Instruction) -> Step:
    def note_failure(request: Request) -> None:
        if (requests := request.state(_Requests)).failed:
            requests.seen_by.add(request.rank)

    asm.modifiers.allow("pred", "b128")
    answer, response = operands_of(instruction, 2)
    step = asm.compute(instruction.opcode, answer, response)
    with asm.only_if(Negated(answer)):
        call_engine(asm, note_failure)
    return step
