"""What threads did at certain events, for whoever comes to be ordered after those events.

Some rules need an event to happen before another, by any path, and only then give an edge of their own. The first event
leaves a token in its thread's clock, which travels along the ordinary edges. The second looks up its tokens.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from racetrace_analyzer.ordering.clocks import EMPTY
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.threads import Moment, Threads, Warp, lanes_by_value
from racetrace_trace.vocabulary import WARP_SIZE, Scope, lanes_of

Worth = Moment | int
"""What an event gives to those who follow it: all that its lane knew, or a clock."""
_Notes = tuple[Worth, ...]
"""One lane's, for each scope from the block's up."""
_BLANK: _Notes = (EMPTY,) * Scope.SYS


@dataclass
class _Page:
    """One warp's events. After each of them, every lane has the sum of its notes so far."""

    warp: Warp
    agent: int
    times: list[int] = field(default_factory=lambda: [-1])
    notes: list[list[_Notes]] = field(default_factory=lambda: [[_BLANK] * WARP_SIZE])


class Ledger:
    def __init__(self, threads: Threads, name: str) -> None:
        """Ledgers with one name share their tokens."""
        self._threads, self._name = threads, name
        self._pages: dict[Warp, _Page] = {}
        self._by_agent: dict[int, _Page] = {}
        self._by_cluster: dict[int, list[_Page]] = defaultdict(list)
        self._has_narrow_scopes = False
        self._gathered: dict[Hashable, dict[tuple[int, int], int]] = defaultdict(dict)

    def __bool__(self) -> bool:
        return bool(self._pages)

    def note(self, warp: Warp, mask: int, seq: int, scope: Scope, clock: int) -> None:
        """An event that is worth `clock`."""
        self._give_token(warp, mask, seq)
        self._write(warp, mask, seq, scope, clock)

    def note_fence(self, warp: Warp, row: Row, scope: Scope) -> int:
        """It is worth all that precedes it, and its own token, which is returned."""
        token = self._give_token(warp, row.mask, row.seq)
        self._write(warp, row.mask, row.seq, scope, Moment.of(warp, row))
        return token

    def _give_token(self, warp: Warp, mask: int, seq: int) -> int:
        page = self._pages.get(warp) or self._new_page(warp)
        token = self._threads.clocks.entry(page.agent, seq, mask)
        self._threads.learn_privately(warp, token)
        return token

    def _write(self, warp: Warp, mask: int, seq: int, scope: Scope, worth: Worth) -> None:
        page = self._pages[warp]
        notes = page.notes[-1].copy()
        for old, lanes in lanes_by_value(notes, mask).items():
            reached = tuple(self._add(earlier, worth) for earlier in old[:scope])
            new = reached + old[scope:]
            for lane in lanes_of(lanes):
                notes[lane] = new
        page.times.append(seq)
        page.notes.append(notes)
        if scope < Scope.GPU:
            self._has_narrow_scopes = True

    def recall(self, clock: int, warp: Warp, scope: Scope) -> int:
        """The worth of the events whose tokens are in `clock`, to an operation of `warp`. Both scopes must reach."""
        if clock == EMPTY or not self._pages:
            return EMPTY
        clocks, found = self._threads.clocks, EMPTY

        def from_afar(agent: int, leaf: int) -> int:
            page = self._by_agent.get(agent)
            if page is None:
                return EMPTY
            return self._read(page, leaf, max(Scope.GPU, page.warp.scope_to(warp)), scope)

        # What wide events are worth is the same for a whole domain, and is remembered.
        if scope >= Scope.GPU:
            found = clocks.gather(clock, from_afar, self._gathered[warp.domain, scope])
        # Narrow ones can come only from the same cluster.
        if scope < Scope.GPU or self._has_narrow_scopes:
            for page in self._by_cluster[warp.cluster]:
                leaf = clocks.leaf_of(clock, page.agent)
                found = clocks.join(found, self._read(page, leaf, page.warp.scope_to(warp), scope))
        return found

    def known_to(self, warp: Warp, mask: int, scope: Scope) -> Iterator[tuple[int, int]]:
        """Lanes of `mask`, each group with the worth of some events that precede it. A lane can be in two groups."""
        for clock, lanes in warp.viewpoints(mask).items():
            if found := self.recall(clock, warp, scope):
                yield lanes, found
        page = self._pages.get(warp)
        if page is None:
            return
        # A lane's own events precede it too, at the narrowest scope.
        for (own, *_), lanes in lanes_by_value(page.notes[-1], mask).items():
            if isinstance(own, Moment):
                for lane in lanes_of(lanes):
                    yield 1 << lane, self._threads.known_at(own, warp, 1 << lane)
            elif own != EMPTY:
                yield lanes, own

    def _new_page(self, warp: Warp) -> _Page:
        page = _Page(warp, self._threads.enrol((self._name, warp.key)))
        self._pages[warp] = self._by_agent[page.agent] = page
        self._by_cluster[warp.cluster].append(page)
        warp.tokens.add(page.agent)
        return page

    def _add(self, earlier: Worth, worth: Worth) -> Worth:
        """A moment includes the earlier ones."""
        if isinstance(earlier, Moment) or isinstance(worth, Moment):
            return worth
        return self._threads.clocks.join(earlier, worth)

    def _read(self, page: _Page, leaf: int, needed: Scope, scope: Scope) -> int:
        """The worth of the page's events up to the times in `leaf`, if they and the reader have the needed scope."""
        if needed > scope:
            return EMPTY
        threads, found = self._threads, EMPTY
        for time, mask in threads.clocks.times_in(leaf).items():
            latest = bisect_right(page.times, time) - 1
            for notes, lanes in lanes_by_value(page.notes[latest], mask).items():
                worth = notes[needed - 1]
                clock = threads.known_at(worth, page.warp, lanes) if isinstance(worth, Moment) else worth
                found = threads.clocks.join(found, clock)
        return found
