"""One launch of a Pallas kernel, as a script of operations for each thread. executor/scripted.py plays it.

A Pallas thread is a warpgroup, which is recorded as its first warp, or one warp of it within a warp mesh.
"""

import json
import math
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, NoReturn

from .. import link

WARPS = 4
_ALIGNMENT = 1024

Frames = tuple[tuple[str, int, str], ...]
"""File, line and function, innermost first."""
Box = list[tuple[int, int, int]]
"""Start, stop and step along each axis."""


class Actor(NamedTuple):
    block: int
    warpgroup: int
    warp: int | None

    @property
    def warps(self) -> list["Actor"]:
        return [self._replace(warp=warp) for warp in range(WARPS)] if self.warp is None else [self]

    @property
    def whole(self) -> "Actor":
        return self._replace(warp=None)


@dataclass(frozen=True)
class Buffer:
    name: str
    space: str
    shape: tuple[int, ...]
    element_bytes: int
    offset: int
    """In the block's memory. A global buffer has memory of its own, and this only tells it from others."""

    @property
    def bytes(self) -> int:
        if self.space == "tmem" and len(self.shape) > 1:  # Whole columns of 128 lanes.
            return math.prod(self.shape) // self.shape[-2] * max(128, self.shape[-2]) * self.element_bytes
        return math.prod(self.shape) * self.element_bytes


@dataclass(frozen=True)
class Barrier:
    name: str
    arrivals: int
    serial: Hashable
    collective: tuple[int, ...] = ()
    """The axes of the cluster along which an arrival reaches the other blocks."""


class PallasCall(NamedTuple):
    name: str
    grid: tuple[int, ...]
    cluster: tuple[int, ...]
    warpgroups: int
    cluster_names: tuple[Hashable, ...]


class Step(NamedTuple):
    operation: str
    frames: Frames
    accesses: Sequence[tuple[Buffer, Box]] = ()
    value: int = 0
    barrier: Barrier | None = None
    block: int | None = None
    """The barrier's, if that is not the actor's own."""


class Recording:
    """All threads share it, under `lock`. It also makes them wait, so that it can tell when they all do."""

    def __init__(self, launch: PallasCall) -> None:
        self.launch, self.lock = launch, threading.Condition()
        self.failure: str | None = None
        self.refs: dict[Hashable, Buffer | Barrier] = {}
        """By the interpreter's allocation key."""
        self._numbers: dict[str, dict[Any, int]] = {"sites": {}, "buffers": {}, "barriers": {}}
        self._scripts: dict[tuple[int, int], list[Any]] = defaultdict(list)
        self._scopes: dict[Actor, list[Counter[str]]] = defaultdict(list)
        self._barrier_count: Counter[Actor] = Counter()
        self._arrivals: Counter[tuple[int, Barrier]] = Counter()
        self._waits: Counter[tuple[Actor, Barrier]] = Counter()
        self._blocked: dict[Actor, tuple[Callable[[], bool], Callable[[], None]]] = {}
        self._forked: Counter[Actor] = Counter()
        self._finished = 0

    def _number(self, table: str, item: Hashable) -> int:
        return self._numbers[table].setdefault(item, len(self._numbers[table]))

    def add(self, actor: Actor, step: Step) -> None:
        rank = (actor.block if step.block is None else step.block) % math.prod(self.launch.cluster)
        target = step.barrier and (self._number("barriers", step.barrier), rank)
        boxes = [(self._number("buffers", buffer), box) for buffer, box in step.accesses]
        script = self._scripts[actor.block, WARPS * actor.warpgroup + (actor.warp or 0)]
        script.append((self._number("sites", (step.operation, step.frames)), step.value, target, boxes))

    def add_wait(self, actor: Actor, step: Step) -> None:
        """Each warp executes a warpgroup's wait, so it covers what they issued on their own."""
        if actor.warp is not None or actor not in self._forked:
            self.add(actor, step)
            return
        self.meet(actor, step.frames)
        for warp in actor.warps:
            self.add(warp, step)
        self.meet(actor, step.frames)

    def enter_scope(self, actor: Actor) -> None:
        outer = self._scopes[actor] or self._scopes[actor.whole]
        self._scopes[actor].append(Counter(outer[-1] if outer else ()))

    def leave_scope(self, actor: Actor) -> None:
        self._scopes[actor].pop()

    def allocate(self, actor: Actor, groups: Sequence[Sequence[tuple[Hashable, Buffer]]]) -> None:
        """As in the compiler, scopes share a stack. The groups of a union overlap, and a plain buffer is one group."""
        tops = self._scopes[actor][-1]
        start = Counter(tops)
        for group in groups:
            used = Counter(start)
            for key, buffer in group:
                offset = len(self.refs) if buffer.space == "gmem" else used[buffer.space]
                self.refs.setdefault(key, replace(buffer, offset=offset))
                used[buffer.space] += buffer.bytes + -buffer.bytes % _ALIGNMENT
            tops |= used

    def allocate_barrier(self, actor: Actor, key: Hashable, name: str, arrivals: int, axes: tuple[int, ...]) -> None:
        self._barrier_count[actor] += 1
        blocks = 1 + sum(self.launch.cluster[axis] - 1 for axis in axes)
        self.refs.setdefault(key, Barrier(name, arrivals * blocks, self._barrier_count[actor], axes))

    def arrive(self, actor: Actor, operation: str, frames: Frames, barrier: Barrier) -> None:
        blocks = {actor.block}
        for axis in barrier.collective:
            size, stride = self.launch.cluster[axis], math.prod(self.launch.cluster[axis + 1 :])
            blocks |= {actor.block + (other - actor.block // stride % size) * stride for other in range(size)}
        for block in sorted(blocks):
            self.add(actor, Step(operation, frames, barrier=barrier, block=block))
            self._arrivals[block, barrier] += 1
        self.lock.notify_all()

    def wait(self, actor: Actor, frames: Frames, barrier: Barrier) -> None:
        """A thread's nth wait is for the nth phase. The analyzer says whether a barrier can run ahead of it."""
        phases = {warp: self._waits[warp, barrier] for warp in actor.warps}
        phase = max(phases.values())

        def passes() -> bool:
            return self._arrivals[actor.block, barrier] >= (phase + 1) * barrier.arrivals

        def record() -> None:
            if phase == min(phases.values()):
                self.add(actor, Step("barrier_wait", frames, value=phase % 2, barrier=barrier))
                return
            # Each warp keeps its own count, and only some of them have waited on their own.
            self.meet(actor, frames)
            for warp, own in phases.items():
                self.add(warp, Step("barrier_wait", frames, value=own % 2, barrier=barrier))
            self.meet(actor, frames)

        self._blocked[actor] = passes, record
        self._check_progress()
        self.lock.wait_for(lambda: self.failure or passes())
        del self._blocked[actor]
        self.check()
        record()
        self._waits.update((warp, barrier) for warp in actor.warps)

    def meet(self, actor: Actor, frames: Frames) -> None:
        """The warps of a warpgroup synchronise as they part and as they join."""
        barrier = Barrier(f"warpgroup{actor.warpgroup}", WARPS, "warps")
        for warp in actor.warps:
            self.add(warp, Step("barrier_arrive", frames, barrier=barrier))
            self.add(warp, Step("barrier_wait", frames, value=self._waits[warp, barrier] % 2, barrier=barrier))
            self._waits[warp, barrier] += 1

    def fork(self, actor: Actor, frames: Frames) -> None:
        self.meet(actor, frames)
        self._forked[actor] = WARPS - 1

    def finish(self, actor: Actor) -> None:
        """The last warp to finish goes on as its warpgroup."""
        if actor.warp is None:
            self._finished = (self._finished + 1) % self._threads
        elif self._forked[actor.whole]:
            self._forked[actor.whole] -= 1
        self._check_progress()

    @property
    def _threads(self) -> int:
        """The interpreter runs one cluster at a time."""
        return math.prod(self.launch.cluster) * self.launch.warpgroups

    def _check_progress(self) -> None:
        running = self._threads - self._finished + self._forked.total()
        if len(self._blocked) == running and not any(passes() for passes, _ in self._blocked.values()):
            for _, record in self._blocked.values():
                record()
            self.fail("every thread waits for a barrier")

    def check(self) -> None:
        if self.failure:
            raise RuntimeError(f"racetrace: kernel {self.launch.name} was stopped: {self.failure}")

    def fail(self, reason: str) -> NoReturn:
        self.abandon(reason)
        raise RuntimeError(f"racetrace: kernel {self.launch.name} was stopped: {reason}")

    def abandon(self, reason: str) -> None:
        """Keeps what has been recorded, and wakes the other threads so that they stop."""
        if not self.failure:
            self.failure = reason
            self.lock.notify_all()
            self.send()

    def send(self) -> None:
        launch, numbers = self.launch, self._numbers
        script = {
            "name": launch.name,
            "clusters": math.prod(launch.grid),
            "cluster": math.prod(launch.cluster),
            "warps": WARPS * launch.warpgroups,
            "sites": list(numbers["sites"]),
            "buffers": [{**asdict(buffer), "bytes": buffer.bytes} for buffer in numbers["buffers"]],
            "barriers": [(barrier.name, barrier.arrivals) for barrier in numbers["barriers"]],
            "threads": [(*thread, steps) for thread, steps in self._scripts.items()],
        }
        link.call("racetraceScript", json.dumps(script))
