"""Listens to the host callbacks through which JAX's Mosaic GPU interpreter carries out each operation."""

import inspect
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, wraps
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
from jax._src import source_info_util
from jax._src.pallas.mosaic_gpu import core
from jax._src.pallas.mosaic_gpu.interpret import gpu_callbacks, shared_memory

from .. import link
from .recording import Actor, Barrier, Box, Buffer, Frames, PallasCall, Recording, Step

_ENTRY_POINTS = ("pallas/mpmd.py", "pallas/pallas_call.py")
_starting = threading.Lock()
_recording: Recording | None = None


@lru_cache(4096)
def frames_of(traceback: Any) -> Frames:
    """The user's frames within the kernel. Those that led to its being traced are of no interest."""
    codes, offsets = traceback.raw_frames() if traceback else ((), ())
    frames = [source_info_util.raw_frame_to_frame(*frame) for frame in zip(codes, offsets, strict=True)]
    end = max((n for n, frame in enumerate(frames) if frame.file_name.endswith(_ENTRY_POINTS)), default=len(frames))
    own = [frame for frame in frames[:end] if source_info_util.is_user_filename(frame.file_name)]
    return tuple((frame.file_name, frame.start_line, frame.function_name.rpartition(".")[2]) for frame in own)


def key_of(array: Any) -> tuple[int, ...]:
    return tuple(np.asarray(array).tolist())


@dataclass(frozen=True)
class Event:
    recording: Recording
    actor: Actor
    frames: Frames

    def add(self, operation: str, *accesses: tuple[Buffer, Box], value: int = 0) -> None:
        self.recording.add(self.actor, Step(operation, self.frames, accesses, value))

    def add_wait(self, operation: str, value: int = 0) -> None:
        self.recording.add_wait(self.actor, Step(operation, self.frames, value=value))

    def barrier(self, key: Any) -> Barrier:
        found = self.recording.refs[key_of(key)]
        assert isinstance(found, Barrier)
        return found

    def arrive(self, operation: str, key: Any) -> None:
        self.recording.arrive(self.actor, operation, self.frames, self.barrier(key))

    def box(self, key: Any, transforms: Any, clipped: bool = False) -> tuple[Buffer, Box]:
        """A copy engine clips what lies outside a global buffer. Anything else that does is a fault."""
        buffer = self.recording.refs[key_of(key)]
        assert isinstance(buffer, Buffer)
        allocation = shared_memory.HostAllocationKey.from_array(key)
        ranges = gpu_callbacks._get_shared_memory().access(allocation, jax.tree.map(int, transforms)).range
        box = [(r, r + 1, 1) if isinstance(r, int) else (r.start, r.stop, r.step or 1) for r in ranges]
        axes = [(range(*axis), size) for axis, size in zip(box, buffer.shape, strict=True)]
        if clipped:
            return buffer, [(max(axis.start, 0), min(axis.stop, size), axis.step) for axis, size in axes]
        if any(axis and (axis[0] < 0 or axis[-1] >= size) for axis, size in axes):
            self.add("index", (buffer, box))
            self.recording.fail(f"an index is outside {buffer.name}")
        return buffer, box


@contextmanager
def event(location: Any, thread: Any, source: Any, launch: PallasCall | None = None) -> Iterator[Event]:
    """Holds the recording's lock. The first thread to bring a `launch` starts the recording."""
    global _recording
    with _starting:
        recording = _recording = _recording or (launch and Recording(launch))
    assert recording
    grid, cluster = recording.launch.grid, recording.launch.cluster
    number = int(np.ravel_multi_index(location.cluster_coords, grid)) if grid else 0
    actor = Actor(number * math.prod(cluster) + thread.block_id, thread.warpgroup_id, location.warp_id)
    with recording.lock:
        recording.check()
        try:
            yield Event(recording, actor, frames_of(source and source.traceback))
        except Exception as error:
            if not recording.failure:
                problem = f"{type(error).__name__}: {error}".partition("\n")[0]
                link.call("racetraceGap", f"JAX's interpreter could not run kernel {recording.launch.name}: {problem}")
                recording.abandon(problem)
            raise


Listener = Callable[[Event, SimpleNamespace], Iterator[None]]
"""The interpreter does its part at the `yield`, with the arguments as the listener has left them."""
LISTENERS: dict[str, Listener] = {}


def _listens(name: str) -> Callable[[Listener], Listener]:
    return lambda listener: LISTENERS.setdefault(name, listener)


def _plain(operation: str) -> Listener:
    def listen(event: Event, given: SimpleNamespace) -> Iterator[None]:
        if key_of(given.allocation_key_as_array)[0] == shared_memory.get_memory_space_idx(core.MemorySpace.REGS):
            event.add("wgmma_wait")  # The compiler waits before it touches an accumulator.
        else:
            event.add(operation, event.box(given.allocation_key_as_array, given.transforms))
        yield

    return listen


def _marking(operation: str, add: Callable[[Event, str], None]) -> Listener:
    def listen(event: Event, given: SimpleNamespace) -> Iterator[None]:
        add(event, operation)
        yield

    return listen


LISTENERS.update(
    _get=_plain("load"),
    _swap=_plain("store"),
    commit_smem=_marking("commit_smem", Event.add),
    commit_tmem=_marking("commit_tmem", Event.add_wait),
    wait_load_tmem=_marking("wait_load_tmem", Event.add_wait),
)


def _operand(event: Event, given: SimpleNamespace, name: str, clipped: bool = False) -> tuple[Buffer, Box]:
    return event.box(getattr(given, f"{name}_allocation_key_as_array"), getattr(given, f"{name}_transforms"), clipped)


@_listens("_barrier_arrive")
def _arrive(event: Event, given: SimpleNamespace) -> Iterator[None]:
    yield
    event.arrive("barrier_arrive", given.allocation_key_as_array)


@_listens("_barrier_wait")
def _wait(event: Event, given: SimpleNamespace) -> Iterator[None]:
    event.recording.wait(event.actor, event.frames, event.barrier(given.allocation_key_as_array))
    yield


@_listens("copy_gmem_to_smem")
def _fetch(event: Event, given: SimpleNamespace) -> Iterator[None]:
    accesses = _operand(event, given, "dst"), _operand(event, given, "src", clipped=True)
    yield
    barrier = given.barrier_allocation_key_as_array
    event.arrive("expect_copy", barrier)
    event.recording.add(event.actor, Step("copy_gmem_to_smem", event.frames, accesses, barrier=event.barrier(barrier)))


@_listens("copy_smem_to_gmem")
def _drain(event: Event, given: SimpleNamespace) -> Iterator[None]:
    wanted, given.predicate = given.predicate is None or bool(given.predicate), None
    if wanted:
        event.add("copy_smem_to_gmem", _operand(event, given, "dst", clipped=True), _operand(event, given, "src"))
        yield
    if given.commit_group:
        event.add("commit_group")


@_listens("wait_smem_to_gmem")
def _wait_for_stores(event: Event, given: SimpleNamespace) -> Iterator[None]:
    event.add_wait("wait_smem_read" if given.wait_read_only else "wait_smem_to_gmem", int(given.n))
    yield


@_listens("wgmma")
def _wgmma(event: Event, given: SimpleNamespace) -> Iterator[None]:
    event.add("wgmma", *(_operand(event, given, name) for name in ("b" if given.a_is_value else "ab")))
    yield


@_listens("wgmma_accumulator_deref")
def _read_accumulator(event: Event, given: SimpleNamespace) -> Iterator[None]:
    if given.wait_n is not None:
        event.add("wgmma_wait", value=int(given.wait_n))
    yield


@_listens("tcgen05_mma")
def _mma(event: Event, given: SimpleNamespace) -> Iterator[None]:
    accesses = [_operand(event, given, name) for name in ("acc", "a", "b")]
    yield
    event.add("tcgen05_mma", *accesses)
    if given.barrier_allocation_key_as_array is not None:
        event.arrive("tcgen05_commit_arrive", given.barrier_allocation_key_as_array)


@_listens("tcgen05_commit_arrive")
def _commit(event: Event, given: SimpleNamespace) -> Iterator[None]:
    yield
    event.arrive("tcgen05_commit_arrive", given.barrier_key_as_array)


def _moving(operation: str, *operands: str) -> None:
    @_listens(operation)
    def listen(event: Event, given: SimpleNamespace) -> Iterator[None]:
        event.add(operation, *(_operand(event, given, name) for name in operands))
        yield


_moving("async_copy_smem_to_tmem", "tmem", "smem")
_moving("async_load_tmem", "src")
_moving("async_store_tmem", "dst")


def _overheard(callback: Callable[..., Any], listener: Listener) -> Callable[..., Any]:
    signature = inspect.signature(callback)

    @wraps(callback)
    def run(*arguments: Any, **keywords: Any) -> Any:
        bound = signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        given = SimpleNamespace(**bound.arguments)
        if given.source_info is None:  # The interpreter's own copying of operands and results.
            return callback(*arguments, **keywords)
        result = given.token
        with event(given.mesh_location, given.thread, given.source_info) as current:
            for _ in listener(current, given):
                result = callback(**vars(given))
        return result

    return run


def _pass_barrier(barrier: Any, thread: Any, logging_info: object = None) -> None:
    """The recording has done the waiting. JAX's own race detector, if the script asks for it, still gets its clocks."""
    memory = barrier.shared_memory
    memory.pipelineable_async_tasks[thread] |= barrier.pipelineable_async_tasks
    if memory.detect_races:
        memory.clocks[thread].update(barrier.clock)


def install() -> None:
    for name, listener in LISTENERS.items():
        setattr(gpu_callbacks, name, _overheard(getattr(gpu_callbacks, name), listener))
    start, end = gpu_callbacks._initialize_shared_memory, gpu_callbacks._clean_up_shared_memory

    def start_launch(**keywords: Any) -> Any:
        global _recording
        _recording = None
        gpu_callbacks.reset_gpu_interpret_mode_state()  # A failed launch leaves its state behind.
        return start(**keywords)

    def end_launch(token: Any) -> Any:
        if _recording and not _recording.failure:
            _recording.send()
        return end(token)

    gpu_callbacks._initialize_shared_memory, gpu_callbacks._clean_up_shared_memory = start_launch, end_launch
    # The interpreter would stop at the first misuse that it sees, so its barriers never complete a phase.
    shared_memory.Barrier.arrivals_count = property(lambda _: 0, lambda _, count: None)
    shared_memory.Barrier._wait = _pass_barrier
    shared_memory.GPUSharedMemory.kernel_thread_finished = lambda memory, thread: None
