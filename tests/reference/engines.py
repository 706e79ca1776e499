"""The rules for engines, mbarriers and clusters, as literal sets of what each thread knows.

Like reference.py it reads only the public views. Its programs are one cluster, and signal through barriers only.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import combinations

WARP_WIDE = ("warp", "wgmma", "tensor_load", "tensor_store")
MMA, COPY, SHIFT = PIPELINED = ("tensor_mma", "tensor_copy", "tensor_shift")
TENSOR_ENGINES = (*PIPELINED, "tensor_load", "tensor_store")
COVERED = {1: "global", 2: "shared", 3: "tensor", 4: "shared"}
OWN_SHARED = 4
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
    opcode: str
    object: int = 0
    phase: int = 0
    count: int = 0
    operand: int = 0
    space: str = ""
    runs: list = field(default_factory=list)
    before: set = field(default_factory=set)
    aside: bool = False
    """It runs on its threads' tensor side."""

    @property
    def who(self):
        return [(self.block, thread, self.aside) for thread in self.threads]

    @property
    def asynchronous(self):
        return self.engine not in ("thread", "warp")

    @property
    def rank(self):
        return (self.runs[0][0] if self.runs else self.object) >> 24


def load_events(db):
    events = []
    for seq, block, warp, mask, *rest in db.sql(
        "SELECT seq, block, warp, mask, site, kind, engine, proxy, semantics, scope, y.opcode, object, phase, count, "
        "operand FROM syncs y JOIN sites USING (site)"
    ).fetchall():
        events.append(Event(seq, block, [32 * warp + lane for lane in range(32) if mask >> lane & 1], *rest))
    for seq, block, thread, space, runs, *rest in db.sql(
        "SELECT seq, block, thread, space, list((address, address + a.bytes)), site, a.op, engine, proxy, "
        "semantics, scope, opcode FROM lane_accesses a JOIN sites USING (site) "
        "GROUP BY seq, block, thread, space, site, a.op, engine, proxy, semantics, scope, opcode, address >> 24"
    ).fetchall():
        event = Event(seq, block, [thread], *rest, space=space, runs=runs)
        if event.engine in WARP_WIDE:
            event.threads = [thread // 32 * 32 + lane for lane in range(32)]
        events.append(event)
    return sorted(events, key=lambda event: (event.seq, bool(event.runs)))


def is_covered(item, fence):
    """An item is an event, or a tuple that says something about the event in its second place."""
    subject = item if isinstance(item, Event) else item[1]
    if isinstance(subject, Event) and subject.kind == "issue":
        return COVERED.get(fence.object, "tensor") == "tensor"
    if fence.object == 0 or not isinstance(subject, Event) or not subject.runs:
        return True
    return subject.space == COVERED[fence.object] and (fence.object != OWN_SHARED or subject.rank == fence.block)


def reaches(fence, block):
    return fence.scope != "cta" or fence.block == block


class Order:
    """Replays the events. With `execution`, every wait is an edge and every event is something to know."""

    def __init__(self, events, execution):
        self.execution, self.known = execution, defaultdict(set)
        self.rounds, self.released, self.completed = defaultdict(list), defaultdict(list), {}
        self.pending, self.observed = defaultdict(set), defaultdict(set)
        """What a relaxed arrival would release, and what an acquiring fence would acquire."""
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

    def released_by_fences(self, event):
        return set().union(*(self.pending[who] for who in event.who))

    def before_thread_sync(self, event):
        for block, thread, _ in event.who:
            self.known[block, thread, False] = self.known[block, thread, False] | self.known[block, thread, True]

    def fence(self, event):
        """All of them have the scope of the cluster."""
        if "before_thread_sync" in event.opcode:
            self.before_thread_sync(event)
        for who in event.who:
            if event.semantics == "acquire":
                self.known[who] = self.known[who] | {item for item in self.observed[who] if is_covered(item, event)}
            else:
                self.pending[who] |= {item for item in self.known[who] if is_covered(item, event)}
            if "after_thread_sync" in event.opcode:
                self.known[*who[:2], True] = self.known[*who[:2], True] | self.known[who]

    def proxy_fence(self, event):
        for who in event.who:
            accesses = [item for item in self.known[who] if isinstance(item, Event) and is_covered(item, event)]
            if event.semantics == "release":
                gained = {("released", access, event) for access in accesses}
                self.pending[who] |= gained
            elif event.semantics == "acquire":
                seen = [item for item in self.known[who] | self.observed[who] if type(item) is tuple]
                paired = [
                    access
                    for _, access, release in (item for item in seen if item[0] == "released")
                    if release.proxy == event.proxy and reaches(release, event.block) and reaches(event, release.block)
                ]
                gained = {("fenced", a) if event.proxy == "async" else ("mapped", a, event) for a in paired}
            else:
                gained = {("fenced", access) for access in accesses}
            self.known[who] = self.known[who] | gained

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
        self.committed[event.block, event.threads[0]] |= done
        self.issues.append(event)
        self.learn(event, {("issued", event)})

    def mbarrier_arrive(self, event):
        if event.engine == MMA:
            self.before_thread_sync(event)
            self.committed[event.block, event.threads[0]] |= {event}
            published = self.known[event.who[0]] | self.committed[event.block, event.threads[0]]
        elif event.engine == "copy":
            published = set().union(
                *(g for who in event.who for g in (*self.groups[who, "copy"], self.open[who, "copy"]))
            )
        elif event.engine == "bulk":
            operation, rank = divmod(event.operand, 16)
            published = {a for a in self.accesses[operation] if a.kind == "read" or a.rank == rank}
        else:
            published = event.before if event.semantics == "release" else self.released_by_fences(event)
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
            elif scoped:
                for who in event.who:
                    self.observed[who] |= published

    def cluster_wait(self, event):
        self.learn(
            event, set().union(*(items for arrival, items in self.released["cluster"] if arrival.phase == event.phase))
        )


def common_bytes(a, b):
    runs = (range(max(x[0], y[0]), min(x[1], y[1])) for x in a.runs for y in b.runs if a.space == b.space)
    return set().union(*runs)


def precedes(a, b):
    if a.proxy == "generic" and b.proxy == "tensormap":
        fences = [item[2] for item in b.before if type(item) is tuple and item[:2] == ("mapped", a)]
        return any(fence.operand == b.runs[0][0] and reaches(fence, b.block) for fence in fences)
    if b.proxy != "async":
        return a in b.before
    peers_refill = "multicast" in b.opcode and a.kind == "read" and a.block != b.block and b.kind == "write"
    return ("fenced", a) in b.before or (a in b.before and a.proxy != "generic" and not peers_refill)


def races(db, thread_sync=False):
    """The (earlier site, later site) of every race. With `thread_sync`, tcgen05's fences are taken for granted."""
    found = set()
    for tensor in (False, True):
        events = load_events(db)
        for event in events if tensor and not thread_sync else ():
            event.aside = event.engine in TENSOR_ENGINES and not event.kind.startswith("mbarrier")
        Order(events, execution=False)
        accesses = [event for event in events if event.runs and (event.space == "tensor") == tensor]
        for a, b in combinations(accesses, 2):
            if a.space != b.space or a.kind == b.kind == "read" or (a.seq == b.seq and a.threads == b.threads):
                continue
            shared = common_bytes(a, b)
            if a in b.before and a.proxy == "generic" and b.kind == "read":  # Only a proxy fence can be missing.
                for other in accesses:
                    if a.seq < other.seq < b.seq and other.kind == "write" and other.asynchronous:
                        shared -= common_bytes(a, other)
            if shared and not precedes(a, b):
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
        remote = event.space == "shared" or event.kind in ("mbarrier_arrive", "mbarrier_expect")
        if remote and event.rank != event.block:
            at_exit = set().union(*(e.before for e in events if e.kind == "exit" and e.block == event.rank))
            started = all(("started", event.rank) in known for known in views[event])
            if not started or not ({event} if event.runs else order.items(event)) <= at_exit:
                sites.add(event.site)
    return barriers, sites
