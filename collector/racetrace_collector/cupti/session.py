"""Replays each selected launch just before the GPU runs it, and compares the two results afterwards."""

from collections import defaultdict
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate

from racetrace_collector.cupti.binaries import Binaries
from racetrace_collector.cupti.comparison import compare
from racetrace_collector.cupti.graphs import Launch, Node, Transfers, launch_of, read_graph
from racetrace_collector.cupti.replay import Captured, Replayer, ReplayError, Stage
from racetrace_collector.cupti.tensor_maps import TensorMaps
from racetrace_collector.executor.device import Device
from racetrace_collector.executor.limits import Kernel
from racetrace_collector.gpu import host_calls
from racetrace_collector.gpu.launches import Request, pass_over, wait_until_idle, watch_launches
from racetrace_collector.gpu.link import DriverError
from racetrace_collector.gpu.process import Call, Process, Stream
from racetrace_collector.gpu.structs import KERNEL_NODE
from racetrace_collector.gpu.watches import Finish, Watches
from racetrace_collector.ptx.effects import effect_of
from racetrace_trace.vocabulary import CallKind, FaultKind, Op

_CHANGES = ("Memcpy", "Memset", "Host", "ChildGraph", "Kernel", "")
_FLOATS = {"f16x2": "f16", "bf16x2": "bf16", "tf32": "f32"}
_TIMING = ("%clock", "%globaltimer", "%smid", "%warpid", "%nsmid", "%gridid")


@dataclass
class _Graph:
    nodes: list[Node]
    chains: dict[int, Stream] = field(default_factory=dict)
    last_end: list[int] = field(default_factory=list)
    problem: str | None = None


class Session:
    def __init__(self, device: Device) -> None:
        stage = Stage(device.memory)
        self._replayers: dict[Process, Replayer] = defaultdict(lambda: Replayer(device, stage))
        self._graphs: dict[tuple[Process, int], _Graph] = {}
        self.watches = watches = Watches(host_calls.WATCHES)
        watch_launches(watches, self._launch)
        for layout, method, names in (
            ("QQ", Binaries.load, ("cuModuleLoadData", "cuModuleLoadDataEx", "cuModuleLoadFatBinary")),
            ("QQQQIQQI", Binaries.load, ("cuLibraryLoadData",)),
            ("QQ", Binaries.load_file, ("cuModuleLoad", "cuLibraryLoadFromFile")),
            ("Q", Binaries.unload, ("cuModuleUnload", "cuLibraryUnload")),
            ("QQ", Binaries.got_module, ("cuLibraryGetModule",)),
            ("QQQ", Binaries.got_function, ("cuModuleGetFunction", "cuLibraryGetKernel")),
            ("QQ", Binaries.got_instance, ("cuKernelGetFunction",)),
            ("QIQQ", Binaries.link_data, ("cuLinkAddData_v2",)),
            ("QIQ", Binaries.link_file, ("cuLinkAddFile_v2",)),
            ("QQ", Binaries.link_done, ("cuLinkComplete",)),
        ):
            watches.after(layout, *names)(self._on("binaries", method))
        watches.after("QIIQQQQQIIII", "cuTensorMapEncodeTiled")(self._on("maps", TensorMaps.encoded))
        watches.before("QQ", "cuTensorMapReplaceAddress")(self._on("maps", TensorMaps.moved))
        instantiations = (f"cuGraphInstantiate{form}" for form in ("", "_v2", "WithFlags", "WithParams"))
        watches.after("QQ", *instantiations)(self._instantiate)
        watches.after("QQ", "cuGraphExecUpdate", "cuGraphExecUpdate_v2")(self._update)
        watches.after("QQQ", "cuGraphExecKernelNodeSetParams_v2")(self._set_kernel)
        changes = (f"cuGraphExec{kind}NodeSetParams" for kind in _CHANGES)
        watches.after("Q", *changes, "cuGraphNodeSetEnabled")(self._change)
        watches.after("", "cuCtxDestroy_v2", "cuDevicePrimaryCtxReset_v2")(self._reset)
        watches.before("QQ", "cuGraphLaunch")(self._launch_graph)

    def _on(self, part: str, method: Callable[..., Finish | None]) -> Callable[..., Finish | None]:
        return lambda call, *fields: method(getattr(self._replayers[call.process], part), call, *fields)

    def _launch(self, call: Call, request: Request, stream: Stream) -> Finish | None:
        replayer = self._replayers[call.process]
        symbol = replayer.binaries.find(call, request.function)[1]
        if not call.trace.selector.would_take(symbol):
            pass_over(call, symbol, request.shape, stream, None)
            return None
        try:
            captured = replayer.capture(call, request)
            wait_until_idle(call)
            kernel = _replay(call, replayer, captured, stream)
        except (ReplayError, DriverError) as error:
            replayer.mirror.forget()
            pass_over(call, symbol, request.shape, stream, error)
            return None
        return partial(_check, call, replayer, [kernel])

    def _reset(self, call: Call) -> None:
        host_calls.wait_for_device(call)
        self._replayers[call.process].forget_variables()

    def _instantiate(self, call: Call, out: int, graph: int) -> None:
        self._graphs.pop(key := (call.process, call.word(out)), None)
        self._graphs[key] = _Graph(read_graph(call, self._replayers[call.process], graph))

    def _update(self, call: Call, handle: int, source: int) -> None:
        """The program goes on naming nodes by their handles in the first graph, which are no longer known."""
        if known := self._graphs.get((call.process, handle)):
            known.problem = f"{call.name} could not be followed"
            nodes = read_graph(call, self._replayers[call.process], source)
            known.nodes, known.problem = [replace(node, handle=0) for node in nodes], None

    def _set_kernel(self, call: Call, handle: int, node: int, parameters: int) -> None:
        graph = self._graphs.get((call.process, handle), _Graph([]))
        for index, old in enumerate(graph.nodes):
            if old.handle == node and isinstance(old.work, Launch):
                fields = call.struct(KERNEL_NODE, parameters)
                work = launch_of(call, self._replayers[call.process], node, fields, like=old.work.request)
                graph.nodes[index] = replace(old, work=work)
                return
        self._change(call, handle)

    def _change(self, call: Call, handle: int) -> None:
        self._graphs.get((call.process, handle), _Graph([])).problem = f"{call.name} is not followed"

    def _launch_graph(self, call: Call, handle: int, stream_handle: int) -> Finish | None:
        stream, replayer = call.stream(stream_handle), self._replayers[call.process]
        graph = self._graphs.get((call.process, handle), _Graph([], problem="its nodes could not be read"))
        if stream in call.process.captures:
            return None
        if graph.problem:
            call.gap(f"a graph was not checked: {graph.problem}")
            return None
        selector = copy(call.trace.selector)
        wanted = [selector.takes(node.work.symbol) for node in graph.nodes if isinstance(node.work, Launch)]
        if any(wanted):
            wait_until_idle(call)
        kernels = _replay_graph(call, replayer, graph, stream, sum(accumulate(reversed(wanted), max)))
        return partial(_check, call, replayer, kernels) if kernels else None


def _replay(call: Call, replayer: Replayer, captured: Captured, stream: Stream) -> Kernel | None:
    """Returns the kernel if its results are worth comparing."""
    kernel, shape = replayer.prepare(call, captured)

    def announce(number: int) -> None:
        call.record(CallKind.LAUNCH, stream, launch=number)

    try:
        outcome = replayer.launch(call, captured, kernel, shape, announce)
    except (DriverError, MemoryError) as error:
        why = error if isinstance(error, DriverError) else "it touches more than fits here"
        call.gap(f"kernel {kernel.name} was replayed without some of its memory, so its findings may be wrong: {why}")
        return None
    faulted = any(fault != FaultKind.DEPARTURE for fault in outcome.faults)
    return kernel if outcome.finished and not faulted else None


def _replay_graph(call: Call, replayer: Replayer, graph: _Graph, stream: Stream, launches: int) -> list[Kernel | None]:
    """Replays the first `launches` kernels. Each chain of nodes is a stream of its own in the trace."""
    kernels: list[Kernel | None] = []
    start, whole, blocked = call.record(CallKind.MARKER, stream, after=graph.last_end), True, None
    ends: list[int] = []
    tails: dict[int, Stream] = {}
    for index, node in enumerate(graph.nodes):
        tail = next((source for source in node.after if source in tails), None)
        chain = (
            tails.pop(tail)
            if tail is not None
            else graph.chains.get(index) or Stream(-next(call.timeline.handles), False)
        )
        graph.chains[index] = tails[index] = chain
        place = {"graph": start, "node": index, "after": [ends[source] for source in node.after] or [start]}
        inner, work, live = replace(call, placement=place), node.work, len(kernels) < launches and not blocked
        before = call.trace.next_call
        try:
            if isinstance(work, Transfers):
                for part in work.parts:
                    part.record(inner, chain)
                    if live:
                        replayer.transfer(inner, part, work.pattern)
            elif not isinstance(work, Launch):
                call.gap(f"a graph was checked only in part: it has {work}")  # A conditional one hides its kernels.
                raise work
            elif not live:
                pass_over(inner, work.symbol, work.request.shape, chain, blocked)
            elif isinstance(work.captured, ReplayError):
                raise work.captured
            else:
                kernels.append(_replay(inner, replayer, work.captured, chain))
                blocked = None if kernels[-1] else ReplayError("an earlier kernel of its graph failed on the executor")
            whole &= live
        except (ReplayError, DriverError) as error:
            whole, blocked = False, blocked or ReplayError(f"an earlier node of its graph cannot be replayed: {error}")
            if isinstance(work, Launch):
                pass_over(inner, work.symbol, work.request.shape, chain, error)
        if call.trace.next_call == before:
            inner.record(CallKind.MARKER, chain)
        ends.append(call.trace.next_call - 1)
    graph.last_end = [call.record(CallKind.MARKER, stream, after=[ends[index] for index in tails])]
    return kernels if whole else [None]


def _check(call: Call, replayer: Replayer, replayed: list[Kernel | None], launched: bool) -> None:
    kernels = [kernel for kernel in replayed if kernel]
    name = " or ".join(dict.fromkeys(kernel.name for kernel in kernels))
    try:
        if len(kernels) < len(replayed):
            return
        if not launched:
            call.gap(f"the driver refused a launch of {name}")
            return
        call.driver.call("cuCtxSynchronize")
        steps = [step.origin for kernel in kernels for step in kernel.program.steps]
        floats = {_FLOATS.get(word, word) for instruction in steps for word in instruction.modifiers}
        if difference := compare(replayer.mirror.pages, partial(replayer.fetch, call), floats):
            timed = any(special.startswith(_TIMING) for kernel in kernels for special in kernel.program.specials)
            if timed or any(effect_of(i).op in (Op.ATOMIC, Op.REDUCTION) or "try_cancel" in i.modifiers for i in steps):
                call.trace.add_unchecked(
                    f"the GPU's own schedule of kernel {name}, which gave other results than the replay's"
                )
            else:
                call.gap(
                    f"the replay of kernel {name} differs from the GPU's run in {difference.bytes:,} bytes, the first "
                    f"at {difference.first:#x}. Unless a race explains that, the replay may have taken another path"
                )
    except DriverError as error:
        call.gap(f"the replay of kernel {name} was not compared with the GPU's run: {error}")
    finally:
        replayer.mirror.forget()
