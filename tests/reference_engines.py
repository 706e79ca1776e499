"""The rules for engines, mbarriers and clusters, as literal sets of what each thread knows.

Like reference.py it reads only the public views. Its programs are one cluster, and signal through barriers only.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import combinations

WARP_WIDE = ("warp", "wgmma", "tensor_load", "tensor_store")
MMA, COPY, SHIFT = PIPELINED = ("tensor_mma", "tensor_copy", "tensor_shift")
CONTRIBUTIONS = ("mbarrier_arrive", "mbarrier_expect", "mbarrier_complete")


@dataclass(eq=False)
class Event:
    seq: int
    block: int
    threads: list
    site: int
    kind: str
    engine: str
    proxy: str
    semantics: str
    scope: str
    object: int = 0
    phase: int = 0
    count: int = 0
    operand: int = 0
    space: str = ""
    runs: list = field(default_factory=list)
    before: set = field(default_factory=set)

    @property
    def who(self):
        return [(self.block, thread) for thread in self.threads]

    @property
    def asynchronous(self):
        return self.engine not in ("thread", "warp")

    @property
    def rank(self):
        return (self.runs[0][0] if self.runs else self.object) >> 24


def load_events(db):
    events = []
    for seq, block, warp, mask, *rest in db.sql(
        "SELECT seq, block, warp, mask, site, kind, engine, proxy, semantics, scope, object, phase, count, operand "
        "FROM syncs JOIN sites USING (site)"
    ).fetchall():
        events.append(Event(seq, block, [32 * warp + lane for lane in range(32) if mask >> lane & 1], *rest))
    for seq, block, thread, space, runs, *rest in db.sql(
        "SELECT seq, block, thread, space, list((address, address + a.bytes)), site, a.op, engine, proxy, "
        "semantics, scope FROM lane_accesses a JOIN sites USING (site) "
        "GROUP BY seq, block, thread, space, site, a.op, engine, proxy, semantics, scope, address >> 24"
    ).fetchall():
        event = Event(seq, block, [thread], *rest, space=space, runs=runs)
        if event.engine in WARP_WIDE:
            event.threads = [thread // 32 * 32 + lane for lane in range(32)]
        events.append(event)
    return sorted(events, key=lambda event: (event.seq, bool(event.runs)))


class Order:
    """Replays the events. With `execution`, every wait is an edge and every event is something to know."""

    def __init__(self, events, execution):
        self.execution, self.known = execution, defaultdict(set)
        self.rounds, self.released, self.completed = defaultdict(list), defaultdict(list), {}
        self.groups, self.open = defaultdict(list), defaultdict(set)
        self.issues, self.done, self.committed = [], {}, defaultdict(set)
        self.accesses = defaultdict(list)
        for event in events:
            self.accesses[event.seq] += [event] * bool(event.runs)
        self.sizes = defaultdict(int)
        for event in events:
            self.sizes[self.round_of(event)] += 1
        for event in events:
            self.learn(event, {("started", event.block)})
            event.before = self.together(event)
            (self.access if event.runs else self.sync)(event)

    def together(self, event):
        return set().union(*(self.known[who] for who in event.who))

    def learn(self, event, items):
        for who in event.who:
            self.known[who] = self.known[who] | items

    def round_of(self, event):
        if event.kind in ("block_sync", "barrier_sync"):
            return event.block, event.object, event.phase
        if event.kind == "warpgroup" and self.execution:
            return event.block, "warpgroup", event.phase
        return event.seq if event.kind == "warp_sync" or (event.kind == "collective" and self.execution) else None

    def access(self, event):
        if event.engine in PIPELINED:
            event.before |= self.done[event.seq] - set(self.accesses[event.seq])
        elif not event.asynchronous:
            self.learn(event, {event})
        elif event.engine != "bulk":
            for who in event.who:
                self.open[who, event.engine].add(event)

    def sync(self, event):
        if (key := self.round_of(event)) is not None:
            self.rounds[key].append(event)
            if len(self.rounds[key]) == self.sizes[key]:
                everything = set().union(*(member.before for member in self.rounds[key]))
                for member in self.rounds[key]:
                    self.learn(member, everything)
        elif handler := getattr(self, event.kind, None):
            handler(event)
        if self.execution and not event.asynchronous:
            for who in event.who:
                self.known[who] = self.known[who] | {(event, who)}

    def items(self, event):
        """What one must know to know that this event on a barrier has happened."""
        return {event} if event.asynchronous else {(event, who) for who in event.who}

    def proxy_fence(self, event):
        for who in event.who:
            self.known[who] = self.known[who] | {
                ("fenced", item) for item in self.known[who] if isinstance(item, Event)
            }

    def group_commit(self, event):
        for who in event.who:
            self.groups[who, event.engine].append(self.open.pop((who, event.engine), set()))

    def group_wait(self, event):
        for who in event.who:
            groups = self.groups[who, event.engine]
            finished = set().union(*groups[: max(0, len(groups) - event.count)])
            self.known[who] = self.known[who] | {a for a in finished if a.kind == "read" or not event.object}

    def issue(self, event):
        if event.engine not in PIPELINED:
            return
        done = set(self.accesses[event.seq])
        for earlier in self.issues:
            pair = (earlier.engine, event.engine)
            chained = pair in ((COPY, MMA), (SHIFT, MMA), (MMA, SHIFT)) or (
                pair == (MMA, MMA) and earlier.object == event.object
            )
            if chained and ("issued", earlier) in event.before:
                done |= self.done[earlier.seq]
        self.done[event.seq] = done
        self.committed[event.who[0]] |= done
        self.issues.append(event)
        self.learn(event, {("issued", event)})

    def mbarrier_arrive(self, event):
        if event.engine == MMA:
            self.committed[event.who[0]] |= {event}
            published = event.before | self.committed[event.who[0]]
        elif event.engine == "copy":
            published = set().union(
                *(g for who in event.who for g in (*self.groups[who, "copy"], self.open[who, "copy"]))
            )
        elif event.engine == "bulk":
            operation, rank = divmod(event.operand, 16)
            published = {a for a in self.accesses[operation] if a.kind == "read" or a.rank == rank}
        else:
            published = event.before if event.semantics == "release" else set()
        if self.execution:
            published = published | event.before | self.items(event)
        self.released["cluster" if event.kind == "cluster_arrive" else event.object].append((event, published))

    mbarrier_expect = mbarrier_complete = cluster_arrive = mbarrier_arrive

    def mbarrier_phase(self, event):
        self.completed[event.object] = list(self.released[event.object])

    def mbarrier_wait(self, event):
        for release, published in self.completed.get(event.object, ()):
            scoped = release.block == event.block or release.scope == event.scope == "cluster"
            if self.execution or (scoped and event.semantics == "acquire"):
                self.learn(event, published)

    def cluster_wait(self, event):
        self.learn(
            event, set().union(*(items for arrival, items in self.released["cluster"] if arrival.phase == event.phase))
        )


def races(db):
    """The (earlier site, later site) of every race."""
    events = load_events(db)
    Order(events, execution=False)
    found = set()
    for a, b in combinations([event for event in events if event.runs], 2):
        if a.space != b.space or a.kind == b.kind == "read" or (a.seq == b.seq and a.threads == b.threads):
            continue
        needed = ("fenced", a) if (a.proxy, b.proxy) == ("generic", "async") else a
        if needed not in b.before and any(x[0] < y[1] and y[0] < x[1] for x in a.runs for y in b.runs):
            found.add((a.site, b.site))
    return found


def misordered(db):
    """The mbarriers whose phases could go wrong, and the sites that could reach a block which is not running."""
    events = load_events(db)
    views = {}

    class Watched(Order):
        def together(self, event):
            views[event] = [self.known[who] for who in event.who]
            return super().together(event)

    order = Watched(events, execution=True)
    barriers, sites = set(), set()
    for init in (event for event in events if event.kind == "mbarrier_init"):
        uses = [e for e in events if e.object == init.object and e.kind in (*CONTRIBUTIONS, "mbarrier_wait")]
        ended = {e.phase for e in events if e.object == init.object and e.kind == "mbarrier_phase"}
        for use in uses:
            earlier, later = (
                [e for e in uses if e.phase == use.phase + d and e.kind in CONTRIBUTIONS] for d in (-1, 1)
            )
            waits = set().union(
                *(order.items(e) for e in uses if e.phase == use.phase - 1 and e.kind == "mbarrier_wait")
            )
            for known in views[use]:
                right = bool(order.items(init) & known)
                if use.kind == "mbarrier_arrive":
                    right &= use.phase == 0 or bool(waits & known)
                else:
                    right &= all(order.items(e) <= known for e in earlier)
                if use.kind == "mbarrier_wait" and use.phase + 1 in ended:
                    right &= order.items(use) <= set().union(*(e.before for e in later))
                barriers |= set() if right else {init.object % (1 << 24)}
    for event in events:
        reaches = event.space == "shared" or event.kind in ("mbarrier_arrive", "mbarrier_expect")
        if reaches and event.rank != event.block:
            at_exit = set().union(*(e.before for e in events if e.kind == "exit" and e.block == event.rank))
            started = all(("started", event.rank) in known for known in views[event])
            if not started or not ({event} if event.runs else order.items(event)) <= at_exit:
                sites.add(event.site)
    return barriers, sites
