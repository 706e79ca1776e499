"""Where global and constant memory comes from."""

from enum import StrEnum

from racetrace_trace.vocabulary import Space


class MemoryKind(StrEnum):
    DEVICE = "device"
    MANAGED = "managed"
    PINNED = "pinned"
    REGISTERED = "registered"
    VARIABLE = "variable"
    CONSTANT = "constant"
    HEAP = "heap"
    TENSOR = "tensor"

    @property
    def space(self) -> Space:
        return Space.CONSTANT if self == MemoryKind.CONSTANT else Space.GLOBAL

    @property
    def host_can_access(self) -> bool:
        return self in (MemoryKind.PINNED, MemoryKind.REGISTERED, MemoryKind.MANAGED)
