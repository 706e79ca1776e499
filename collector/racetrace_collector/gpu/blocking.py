"""Which copies, memsets and frees make the host wait ("API synchronization behavior" in cuda_runtime_api.h).

Every backend takes its rules from here. A driver may wait in more cases, but a program cannot count on those.
"""

from enum import Enum, auto

from racetrace_collector.recording.memory_kinds import MemoryKind


class Location(Enum):
    PAGEABLE = auto()
    PINNED = auto()
    MANAGED = auto()
    DEVICE = auto()


class Wait(Enum):
    """What is complete when a call returns."""

    NOTHING = auto()
    EARLIER_WORK = auto()
    """What was ahead of it in its stream. Its own data is only staged."""
    OWN_WORK = auto()


_HOST = (Location.PAGEABLE, Location.PINNED)
_LOCATIONS = {None: Location.PAGEABLE, MemoryKind.PINNED: Location.PINNED, MemoryKind.REGISTERED: Location.PINNED}


def location_of(kind: MemoryKind | None, named_device: bool = False) -> Location:
    """`kind` is None outside every allocation. Managed memory is the device's if the copy's direction says so."""
    if kind == MemoryKind.MANAGED and not named_device:
        return Location.MANAGED
    return _LOCATIONS.get(kind, Location.DEVICE)


def copy_wait(target: Location, source: Location, synchronous: bool) -> Wait:
    """`synchronous` is for the calls that are not named Async."""
    if target == Location.PAGEABLE or (target in _HOST and source in _HOST):
        return Wait.OWN_WORK
    if not synchronous or target == source == Location.DEVICE:
        return Wait.NOTHING
    return Wait.EARLIER_WORK if (source, target) == (Location.PAGEABLE, Location.DEVICE) else Wait.OWN_WORK


def memset_wait(target: Location, synchronous: bool) -> Wait:
    return Wait.OWN_WORK if synchronous and target == Location.PINNED else Wait.NOTHING


def free_waits_for_device(from_pool: bool) -> bool:
    """For cudaFree and its kin. What came from cudaMallocAsync or a graph is `from_pool`."""
    return not from_pool
