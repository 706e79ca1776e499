"""The rows of `accesses` and `syncs` as one kind of event, and the words for each."""

from collections.abc import Iterable
from typing import NamedTuple

from racetrace_analyzer.catalog import Catalog, Event, Site
from racetrace_analyzer.findings import Dim3, Finding, Frame
from racetrace_trace.vocabulary import WARP_SIZE, Engine, Op, Scope, Semantics, Space, SyncKind

ACCESS = -1
BLOCK_BARRIERS = (SyncKind.BLOCK_SYNC, SyncKind.BARRIER_SYNC, SyncKind.BARRIER_ARRIVE)
CLUSTER_BARRIERS = (SyncKind.CLUSTER_ARRIVE, SyncKind.CLUSTER_WAIT)
MBARRIERS = tuple(kind for kind in SyncKind if kind.name.startswith("MBARRIER"))
WAITS = (SyncKind.BLOCK_SYNC, SyncKind.BARRIER_SYNC, SyncKind.WARP_SYNC, SyncKind.CLUSTER_WAIT, SyncKind.MBARRIER_WAIT)
ARRIVALS = (*BLOCK_BARRIERS, SyncKind.WARP_SYNC, SyncKind.CLUSTER_ARRIVE, SyncKind.MBARRIER_ARRIVE)
GROUPED = (Engine.COPY, Engine.BULK_GROUP, Engine.WGMMA, Engine.TENSOR_LOAD, Engine.TENSOR_STORE)
"""The engines whose operations complete through a wait by the thread that issued them."""
_FENCES = {Scope.CTA: "__threadfence_block()", Scope.GPU: "__threadfence()", Scope.SYS: "__threadfence_system()"}
_NAMES = {
    SyncKind.WARP_SYNC: "__syncwarp()",
    SyncKind.SHUFFLE: "shuffle",
    SyncKind.CLUSTER_ARRIVE: "cluster barrier arrive",
    SyncKind.CLUSTER_WAIT: "cluster barrier wait",
    SyncKind.EXIT: "exit",
    SyncKind.MBARRIER_INIT: "init of {barrier}",
    SyncKind.MBARRIER_INVAL: "inval of {barrier}",
    SyncKind.MBARRIER_ARRIVE: "arrive on {barrier} in phase {phase}",
    SyncKind.MBARRIER_EXPECT: "expect_tx of {number} bytes on {barrier}",
    SyncKind.MBARRIER_COMPLETE: "completion of {number} bytes on {barrier} in phase {phase}",
    SyncKind.MBARRIER_PHASE: "end of phase {phase} of {barrier}",
    SyncKind.MBARRIER_WAIT: "wait on {barrier} for phase {phase}",
}
_DETAILS = ("sync", "aligned", "cg", "ca", "shared", "global", "cta_group", "mma_async", "mbarrier", "pred", "ballot")


class Moment(NamedTuple):
    seq: int
    launch: int
    block: int
    warp: int
    epoch: int
    site: int
    mask: int
    kind: int
    """A SyncKind, or ACCESS."""
    target: int = 0
    phase: int = 0
    number: int = 0
    operand: int = 0
    space: int = -1
    allocation: int = -1
    base: int = 0
    pattern: int = 0
    unchanged: int = 0

    def by(self, event: Event) -> bool:
        """Whether the event's thread took part."""
        return self.warp == event.warp and self.block == event.block and bool(self.mask >> event.lane & 1)

    def is_(self, event: Event) -> bool:
        return self.seq == event.seq and self.site == event.site and self.by(event)


def events_of(catalog: Catalog, finding: Finding) -> list[Event]:
    """The example behind each site. There are none unless all are threads of one launch."""
    events = []
    for side in finding.sites:
        if side.launch is None or side.site is None or side.seq is None or not (side.block and side.thread):
            return []
        launch = catalog.launches[side.launch]
        warp, lane = divmod(_linear(side.thread, launch.block), WARP_SIZE)
        events.append(Event(side.site, launch.id, _linear(side.block, launch.grid), warp, lane, side.seq))
    return events if len({event.launch for event in events}) == 1 else []


def _linear(index: Dim3, shape: Dim3) -> int:
    return index[0] + shape[0] * (index[1] + shape[1] * index[2])


def mnemonic(opcode: str) -> str:
    """An opcode without its state spaces, shapes and types."""
    words: list[str] = []
    for word in opcode.split("."):
        if words and (word.partition("::")[0] in _DETAILS or any(letter.isdigit() for letter in word)):
            break
        words.append(word)
    return ".".join(words)


def action(moment: Moment, site: Site, barrier: str) -> str:
    """`barrier` names the mbarrier, if the moment is on one."""
    if moment.kind == ACCESS and site.engine == Engine.THREAD:
        order = "" if site.semantics == Semantics.WEAK or site.updates else f"{site.semantics} "
        return f"{order}{Space(moment.space).name.lower()} {Op.ATOMIC if site.updates else site.op}"
    if moment.kind in BLOCK_BARRIERS:
        if moment.kind == SyncKind.BARRIER_ARRIVE:
            return f"bar.arrive {moment.target}"
        return f"bar.sync {moment.target}" if moment.target or moment.number else "__syncthreads()"
    if moment.kind == SyncKind.FENCE and site.semantics == Semantics.SC:
        return _FENCES.get(site.scope, site.opcode)
    if moment.kind == SyncKind.GROUP_WAIT and not any(word in site.opcode for word in ("wait_all", "wait::")):
        return f"{mnemonic(site.opcode)} {moment.number}"
    if moment.kind == SyncKind.MBARRIER_WAIT and moment.phase < 0:
        return f"wait on {barrier} that passes at once"
    if moment.kind == SyncKind.MBARRIER_ARRIVE and site.engine == Engine.TENSOR_MMA:
        return f"tcgen05.commit to {barrier} in phase {moment.phase}"
    if moment.kind in _NAMES:
        return _NAMES[SyncKind(moment.kind)].format(barrier=barrier, phase=moment.phase, number=moment.number)
    return mnemonic(site.opcode)


def frame_beside(catalog: Catalog, site: Site, others: Iterable[Site]) -> Frame:
    """Where `site` is in the innermost function that it shares with the others: a wrapper's call, not its inside."""
    stacks = [[frame for frame in reversed(each.stack) if catalog.source(frame.file)] for each in (site, *others)]
    parting = next((frames[0] for frames in zip(*stacks, strict=False) if len(set(frames)) > 1), None)
    return parting or Frame(site.file, site.line, "")
