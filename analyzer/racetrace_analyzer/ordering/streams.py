"""The order among launches, copies and memsets that the host's calls promise (ISA 8.9.4, API synchronization)."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from racetrace_analyzer.ordering.clocks import EMPTY, Clocks
from racetrace_trace.vocabulary import ALL_LANES, LEGACY_STREAM, CallKind

Queue = tuple[int, int]
"""A process and one of its streams. It is an agent, whose time is the last of its calls that is complete."""
WAITS = (CallKind.SYNC_DEVICE, CallKind.SYNC_EVENT, CallKind.SYNC_STREAM)


class HostCall(NamedTuple):
    """A row of `host_calls`."""

    call: int
    process: int
    thread: int
    name: str
    kind: str
    stream: int | None
    blocking: bool | None
    per_thread: bool | None
    event: int | None
    launch: int | None
    after: list[int] | None
    overlaps: list[int] | None
    graph: int | None
    node: int | None
    caller: int | None

    @property
    def queue(self) -> Queue:
        return self.process, self.stream or LEGACY_STREAM

    @property
    def queued(self) -> bool:
        return self.stream is not None and self.kind not in WAITS


class Moments(NamedTuple):
    """What precedes a queued call, as clocks."""

    host: int
    """What the host had waited for when it made the call."""
    start: int
    waited: int
    """After griddepcontrol.wait. It differs from `start` only in a programmatic dependent launch."""


@dataclass
class _Process:
    """The trace does not show how host threads order each other, so what one has waited for counts for all."""

    host: int = EMPTY
    everything: int = EMPTY
    blocking: int = EMPTY
    """All work so far in the streams that the legacy stream waits for."""
    events: dict[int | None, int] = field(default_factory=dict)


class StreamOrder:
    def __init__(self, clocks: Clocks, enrol: Callable[[Hashable], int], ungated: Container[int | None]) -> None:
        """`ungated` has the launches that can let their dependents start before their own prerequisites have ended."""
        self.clocks, self._enrol, self._ungated = clocks, enrol, ungated
        self.moments: dict[int, Moments] = {}
        self._processes: dict[int, _Process] = defaultdict(_Process)
        self._last: dict[Queue, int] = {}
        self._ends: dict[int, int] = defaultdict(int)
        self._opens: dict[int, int] = defaultdict(int)
        """By call, what precedes a programmatic dependent of it."""

    def precedes(self, call: HostCall, clock: int) -> bool:
        return self.clocks.knows(clock, self.agent(call), call.call, ALL_LANES)

    def agent(self, call: HostCall) -> int:
        return self._enrol(("queue", call.queue))

    def apply(self, call: HostCall, run: Callable[[Moments], int] | None = None) -> None:
        """`run` gives what a launch's threads had acquired by its end."""
        process, join = self._processes[call.process], self.clocks.join
        if call.kind == CallKind.SYNC_DEVICE:
            process.host = join(process.host, process.everything)
        elif call.kind == CallKind.SYNC_EVENT:
            process.host = join(process.host, process.events.get(call.event, EMPTY))
        elif call.kind == CallKind.SYNC_STREAM:
            process.host = self._predecessors(process, call)
        elif call.stream is not None:
            start = waited = self._predecessors(process, call)
            for other in call.overlaps or ():
                start, waited = join(start, self._opens[other]), join(waited, self._ends[other])
            moments = self.moments[call.call] = Moments(process.host, start, waited)
            end = join(waited, run(moments)) if run else waited
            end = self._ends[call.call] = join(end, self.clocks.entry(self.agent(call), call.call, ALL_LANES))
            self._opens[call.call] = start if call.launch in self._ungated else waited
            self._last[call.queue], process.everything = call.call, join(process.everything, end)
            if call.blocking and call.stream != LEGACY_STREAM:
                process.blocking = join(process.blocking, end)
            if call.kind == CallKind.RECORD_EVENT:
                process.events[call.event] = end

    def _predecessors(self, process: _Process, call: HostCall) -> int:
        legacy = call.stream == LEGACY_STREAM
        earlier = [*(call.after or ()), self._last.get(call.queue)]
        if call.blocking and not legacy:
            earlier.append(self._last.get((call.process, LEGACY_STREAM)))
        known = self.clocks.join(process.host, process.blocking if legacy else EMPTY)
        if call.kind == CallKind.WAIT_EVENT:
            known = self.clocks.join(known, process.events.get(call.event, EMPTY))
        for other in earlier:
            if other is not None and other not in (call.overlaps or ()):
                known = self.clocks.join(known, self._ends[other])
        return known
