"""The queued calls that the host has not waited for. Work runs at once here, but on a GPU these might still run."""

from collections.abc import Iterable

from racetrace_trace.vocabulary import LEGACY_STREAM


class Backlog:
    def __init__(self) -> None:
        self._prerequisites: dict[int, list[int]] = {}
        self._tails: dict[int, int] = {}
        self._blocking_tails: dict[int, int] = {}
        """Those that are newer than the legacy stream's."""
        self._serialized: list[int] = []
        self._asked: set[int] = set()

    def work_in(self, stream: int) -> list[int]:
        """The latest calls that a query of this stream is about."""
        own = [self._tails[stream]] if stream in self._tails else []
        return [*own, *self._blocking_tails.values()] if stream == LEGACY_STREAM else own

    def ahead_of(self, stream: int, blocking: bool) -> list[int]:
        """The latest calls that new work in this stream follows."""
        legacy = [self._tails[LEGACY_STREAM]] if blocking and LEGACY_STREAM in self._tails else []
        return self.work_in(stream) + legacy

    def add(self, call: int, stream: int, blocking: bool, after: Iterable[int], serialized: bool) -> None:
        ahead = self._tails.values() if serialized else self.ahead_of(stream, blocking)
        self._prerequisites[call] = [*ahead, *after, *self._serialized]
        self._tails[stream] = call
        if serialized:
            self._serialized = [call]
        if stream == LEGACY_STREAM:
            self._blocking_tails.clear()
        elif blocking:
            self._blocking_tails[stream] = call

    def complete(self, calls: Iterable[int]) -> None:
        """The host has waited for these, and so for all that they follow."""
        pending = list(calls)
        while pending:
            call = pending.pop()
            pending += self._prerequisites.pop(call, ())
            self._asked.discard(call)

    def unfinished(self, calls: Iterable[int]) -> set[int]:
        return {call for call in calls if call in self._prerequisites}

    def seem_ready(self, calls: Iterable[int]) -> bool:
        """False at the first question about a call, so that a program which ignores the answer gains no order."""
        fresh = self.unfinished(calls) - self._asked
        self._asked |= fresh
        return not fresh
