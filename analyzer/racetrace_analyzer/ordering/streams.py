"""The order among launches, copies and memsets that the host's calls promise (ISA 8.9.4, API synchronization)."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from racetrace_trace.vocabulary import LEGACY_STREAM, CallKind

Queue = tuple[int, int]
"""A process and one of its streams."""
StreamClock = dict[Queue, int]
"""For each stream, the last of its calls that is known to be complete."""


@dataclass(frozen=True)
class HostCall:
    call: int
    process: int
    kind: CallKind
    stream: int | None
    blocking: bool | None
    event: int | None

    @property
    def queue(self) -> Queue:
        return self.process, self.stream or LEGACY_STREAM


def _join(*clocks: StreamClock) -> StreamClock:
    joined: StreamClock = {}
    for clock in clocks:
        joined.update({queue: call for queue, call in clock.items() if call > joined.get(queue, -1)})
    return joined


class _Process:
    """The trace does not show how host threads order each other, so what one has waited for counts for all."""

    def __init__(self) -> None:
        self.host: StreamClock = {}
        self.streams: dict[Queue, StreamClock] = defaultdict(dict)
        self.events: dict[int | None, StreamClock] = defaultdict(dict)
        self.blocking: StreamClock = {}
        """All work so far in the streams that the legacy stream waits for."""

    def predecessors(self, call: HostCall) -> StreamClock:
        legacy = self.streams[call.process, LEGACY_STREAM]
        implicit = self.blocking if call.stream == LEGACY_STREAM else legacy if call.blocking else {}
        return _join(self.host, self.streams[call.queue], implicit)

    def apply(self, call: HostCall) -> StreamClock | None:
        if call.kind == CallKind.SYNC_DEVICE:
            self.host = _join(self.host, *self.streams.values())
            self.streams.clear()
        elif call.kind == CallKind.SYNC_EVENT:
            self.host = _join(self.host, self.events[call.event])
        elif call.kind == CallKind.SYNC_STREAM:
            self.host = self.predecessors(call)
        elif call.stream is not None:
            awaited = self.events[call.event] if call.kind == CallKind.WAIT_EVENT else {}
            clock = self.streams[call.queue] = _join(self.predecessors(call), awaited, {call.queue: call.call})
            if call.blocking:
                self.blocking = _join(self.blocking, clock)
            if call.kind == CallKind.RECORD_EVENT:
                self.events[call.event] = clock
            return clock
        return None


def order_calls(calls: Iterable[HostCall]) -> dict[int, StreamClock]:
    """For each call that is queued in a stream: the calls that precede it, and itself."""
    processes: dict[int, _Process] = defaultdict(_Process)
    return {call.call: clock for call in calls if (clock := processes[call.process].apply(call))}
