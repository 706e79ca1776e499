"""Synchronisation that lies between the two sides of a race, and why it is not enough."""

from collections.abc import Iterator

from racetrace_analyzer.explanations.actions import mnemonic
from racetrace_analyzer.explanations.event_window import EventWindow
from racetrace_analyzer.explanations.handoffs import flag_between, flight_of
from racetrace_analyzer.explanations.moments import ACCESS, GROUPED, Moment
from racetrace_analyzer.findings import Miss, NearMiss
from racetrace_analyzer.words import capital, line_name, plural
from racetrace_trace.vocabulary import Covers, Engine, Proxy, Role, Scope, Semantics, SyncKind

_SCOPES = {Scope.CTA: "its own block", Scope.CLUSTER: "its own cluster"}
_VOTES = (Role.SHUFFLE, Role.VOTE, Role.ELECT)


def near_miss(window: EventWindow) -> NearMiss | None:
    """The most telling one."""
    searches = (_waits, _own_wait, _proxies, _flags, _atomics, _relaxed_arrivals, _early_arrivals, _lookalikes)
    return next((miss for search in searches for miss in search(window)), None)


def _name(window: EventWindow, moment: Moment) -> str:
    step = window.step(moment)
    return f"the {step.action} at {line_name(step.file, step.line, window.sites[window.first.site].stack[-1].file)}"


def _miss(window: EventWindow, kind: Miss, moment: Moment, rest: str) -> NearMiss:
    step = window.step(moment)
    text = window.reader.catalog.files.text(step.file, step.line)
    return NearMiss(kind, capital(f"{_name(window, moment)} {rest}"), step.file, step.line, text)


def _waits(window: EventWindow) -> Iterator[NearMiss]:
    if not (flight := flight_of(window)):
        return
    site, second = window.sites[window.first.site], window.second
    operation, in_time = mnemonic(site.opcode), flight.in_time
    epoch = issue.epoch if (issue := window.moment_of(window.first)) else 0
    covering = [wait for wait in flight.waits if flight.covers(wait)]
    theirs = [
        moment
        for moment in window.history(second, before=second.seq)
        if moment.kind == SyncKind.GROUP_WAIT and window.sites[moment.site].engine == site.engine
        if not moment.by(window.first)
    ]
    if in_time and not any(map(flight.covers, in_time)):
        wait = min(reversed(in_time), key=lambda wait: wait.number - flight.newer_groups(wait))
        if (newer := flight.newer_groups(wait)) < 0:
            yield _miss(
                window, Miss.COMMIT_MISSING, wait, f"does not cover the {operation}, which is not yet committed."
            )
        short = "one group" if wait.number - newer == 1 else plural(wait.number - newer, "group")
        yield _miss(
            window, Miss.WAIT_SHORT, wait, f"is {short} short: covering the {operation} takes a count of {newer}."
        )
    elif in_time and flight.handovers:
        if all(wait.target for wait in in_time) and site.writes:
            yield _miss(
                window, Miss.WAIT_SHORT, in_time[-1], "frees only the source. The writes may still be in flight."
            )
    elif theirs and not (flight.handovers and flight.handovers[-1].kind == ACCESS) and theirs[-1].epoch >= epoch:
        yield _wrong_thread(window, theirs[-1], operation)
    elif covering and flight.handovers:
        rest = f"would cover the {operation}, but comes after {_name(window, flight.handovers[-1])}."
        yield _miss(window, Miss.WAIT_TOO_LATE, covering[0], rest)


def _own_wait(window: EventWindow) -> Iterator[NearMiss]:
    """The first side ran ahead of the other's operation, having waited for its own copy of the same one."""
    first, second, issue = window.first, window.second, window.moment_of(window.second)
    site = window.sites[second.site]
    if not issue or site.engine not in GROUPED or first.thread == second.thread:
        return
    mine, theirs = (
        [
            m
            for m in window.history(side, before=side.seq + 1)
            if (m.site, m.kind, m.epoch) == (site.id, ACCESS, issue.epoch)
        ]
        for side in (first, second)
    )
    if len({moment.seq for moment in mine}) >= len({moment.seq for moment in theirs}):
        for wait in window.history(first, mine[-1].seq, first.seq):
            if wait.kind == SyncKind.GROUP_WAIT and window.sites[wait.site].engine == site.engine:
                yield _wrong_thread(window, wait, mnemonic(site.opcode))


def _wrong_thread(window: EventWindow, wait: Moment, operation: str) -> NearMiss:
    rest = f"covers only its own thread's operations, and another thread issued the {operation}."
    return _miss(window, Miss.WAIT_BY_WRONG_THREAD, wait, rest)


def missing_proxy_fence(window: EventWindow) -> Moment | None:
    """If the accesses are ordered and only a proxy fence can be missing, the last step that orders them."""
    first, second = window.first, window.second
    one, other = window.sites[first.site], window.sites[second.site]
    if one.proxy != Proxy.GENERIC or other.proxy != Proxy.ASYNC:
        return None
    flight = flight_of(window)
    done = next((wait.seq for wait in flight.waits if flight.covers(wait)), second.seq) if flight else first.seq
    later = window.history(first, done, second.seq + 1)
    links = window.links(later, window.history(second, done, second.seq))
    return links[0][0] if links else next((moment for moment in later if moment.is_(second)), None)


def _proxies(window: EventWindow) -> Iterator[NearMiss]:
    if link := missing_proxy_fence(window):
        rest = "comes after the first access in its thread" if link.is_(window.second) else "orders the two threads"
        yield _miss(
            window, Miss.PROXY_FENCE_MISSING, link, f"{rest}, but no fence.proxy.async lies between the accesses."
        )


def _flags(window: EventWindow) -> Iterator[NearMiss]:
    if not (flag := flag_between(window)):
        return
    if narrow := flag.too_narrow(window):
        yield _too_narrow(window, narrow[0])
    elif not flag.release and not flag.acquire:
        rest = f"signals {_name(window, flag.read)}, but neither has a fence, so they order no other memory."
        yield _miss(window, Miss.FENCES_MISSING, flag.write, rest)
    elif not flag.release:
        yield _miss(
            window, Miss.RELEASE_MISSING, flag.write, "signals the other side, but no releasing fence precedes it."
        )
    elif not flag.acquire:
        rest = f"sees what {_name(window, flag.release)} released, but no acquiring fence follows it."
        yield _miss(window, Miss.ACQUIRE_MISSING, flag.read, rest)


def narrow_atomics(window: EventWindow) -> list[Moment]:
    """The racing accesses, if they would be morally strong at a wider scope."""
    if not all(window.sites[event.site].scope for event in window.events):
        return []
    racing = [moment for moment in window.moments if moment.kind == ACCESS and any(map(moment.is_, window.events))]
    return [moment for moment in racing if window.sites[moment.site].scope < window.scope]


def _atomics(window: EventWindow) -> Iterator[NearMiss]:
    return (_too_narrow(window, moment) for moment in narrow_atomics(window))


def _too_narrow(window: EventWindow, moment: Moment) -> NearMiss:
    reach = _SCOPES.get(window.sites[moment.site].scope, "its own thread")
    return _miss(window, Miss.SCOPE_TOO_NARROW, moment, f"covers only {reach}, and the other side is outside it.")


def _relaxed_arrivals(window: EventWindow) -> Iterator[NearMiss]:
    """The second side waited for the first, which released nothing on the way."""
    first, second = window.first, window.second
    if window.sites[first.site].engine.asynchronous:
        return
    later = window.history(first, first.seq, second.seq)
    fences = [m.seq for m in later if m.kind == SyncKind.FENCE and m.target == Covers.ALL]
    arrivals = [arrival for arrival, _ in window.links(later, window.history(second, first.seq, second.seq))]
    if arrivals and all(
        window.sites[m.site].semantics == Semantics.RELAXED and m.seq < min(fences, default=second.seq)
        for m in arrivals
    ):
        yield _miss(window, Miss.RELEASE_MISSING, arrivals[0], "is relaxed, so it orders no memory.")


def _early_arrivals(window: EventWindow) -> Iterator[NearMiss]:
    """A side arrived at a barrier that the other waits on, and only then made its access."""
    for side, other in ((window.first, window.second), (window.second, window.first)):
        syncs = [moment for moment in window.history(side, before=side.seq) if window.channel(moment)]
        splits = (SyncKind.BARRIER_ARRIVE, SyncKind.MBARRIER_ARRIVE, SyncKind.CLUSTER_ARRIVE)
        if window.sites[side.site].engine != Engine.BULK and syncs and syncs[-1].kind in splits:
            for arrival, _ in window.links(syncs[-1:], window.history(other, before=other.seq)):
                yield _miss(
                    window, Miss.ARRIVE_TOO_EARLY, arrival, "lets the other side go on before its own access is made."
                )


def _lookalikes(window: EventWindow) -> Iterator[NearMiss]:
    """What is easily taken for a barrier. Between warps the recorded order says nothing, so either order is tried."""
    first, second = window.first, window.second
    same_warp = (first.block, first.warp) == (second.block, second.warp)
    orders = [(first, second)] if same_warp else [(first, second), (second, first)]
    for earlier, later in orders:
        passed = {moment.site for moment in window.history(later, before=later.seq) if moment.kind != ACCESS}
        following = window.history(earlier, earlier.seq, second.seq if same_warp else 1 << 62)
        for moment in following:
            site = window.sites[moment.site]
            if moment.kind == SyncKind.BLOCK_SYNC and window.scope == Scope.CTA:
                break
            if moment.kind == ACCESS or moment.site not in passed or window.sites[earlier.site].engine.asynchronous:
                continue
            if site.role in _VOTES and moment.by(later):
                yield _miss(window, Miss.NOT_A_BARRIER, moment, "makes the lanes meet, but orders no memory.")
            elif moment.kind == SyncKind.WARP_SYNC and not moment.by(later):
                reach = f"the lanes of its mask, {moment.target:#010x}" if same_warp else "its own warp"
                yield _miss(window, Miss.SCOPE_TOO_NARROW, moment, f"covers only {reach}.")
            elif moment.kind == SyncKind.BLOCK_SYNC:
                yield _miss(window, Miss.SCOPE_TOO_NARROW, moment, "covers only its own block.")
            elif moment.kind == SyncKind.FENCE:
                yield _miss(
                    window, Miss.NOT_A_BARRIER, moment, "makes no thread wait. A fence needs a flag to order anything."
                )
