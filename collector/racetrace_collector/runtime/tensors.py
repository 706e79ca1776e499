"""A Python framework's tensors, which lie in the traced process's own memory and stand for device memory.

Each storage gets a device allocation. A launch copies in the ones that it can reach, with pointers to them
translated, and copies back what changed. So bounds are exact, and the trace does not depend on the host's allocator.
"""

from bisect import bisect_right, insort
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from racetrace_collector.executor.memory import Allocation, Memory, MemoryKind
from racetrace_collector.executor.storage import Area
from racetrace_collector.runtime.channel import Channel
from racetrace_trace.vocabulary import Space

_WORD = 8
_LOWEST_POINTER = 1 << 16


@dataclass(eq=False)
class Tensor:
    address: int
    size: int
    holds_pointers: bool = False
    """Whether it was seen as 64-bit integers, which is how a table of `data_ptr()` values looks."""
    name: str | None = None
    """The argument that it was last given as."""
    allocation: Allocation | None = None
    first_name: str | None = None


@dataclass
class Tensors:
    """One process's."""

    _by_key: dict[int, Tensor] = field(default_factory=dict)
    _by_address: list[Tensor] = field(default_factory=list)
    _by_allocation: dict[Allocation | None, Tensor] = field(default_factory=dict)

    def declare(self, key: int, address: int, size: int) -> Tensor:
        if key not in self._by_key:
            # Two owners can share bytes, as a NumPy array does with the tensor made from it.
            known = self.find(address)
            if known is None or known.address + known.size < address + size:
                insort(self._by_address, known := Tensor(address, size), key=_address)
            self._by_key[key] = known
        return self._by_key[key]

    def forget(self, key: int, memory: Memory) -> None:
        tensor = self._by_key.pop(key, None)
        if tensor and tensor not in self._by_key.values():
            self._by_address.remove(tensor)
            if tensor.allocation:
                del self._by_allocation[tensor.allocation]
                memory.free(tensor.allocation)

    def find(self, pointer: int) -> Tensor | None:
        """A pointer just past the end belongs to its tensor too."""
        index = bisect_right(self._by_address, pointer, key=_address)
        tensor = self._by_address[index - 1] if index else None
        return tensor if tensor and pointer <= tensor.address + tensor.size else None

    def overlaps(self, address: int, size: int) -> bool:
        index = bisect_right(self._by_address, address + size - 1, key=_address)
        return index > 0 and self._by_address[index - 1].address + self._by_address[index - 1].size >= address

    def lend(self, memory: Memory, channel: Channel, layout: Area, parameters: bytes) -> "Loan":
        loan = Loan(self, memory, channel, bytearray(parameters))
        if self._by_address:
            for variable, offset in layout.offsets.items():
                if offset % _WORD == 0:
                    loan.translate(np.frombuffer(loan.parameters, np.uint64, variable.bytes // _WORD, offset))
        return loan

    def on_device(self, tensor: Tensor, memory: Memory) -> Allocation:
        if tensor.allocation is None:
            tensor.allocation = memory.allocate(tensor.size, MemoryKind.TENSOR, tensor.name)
            tensor.first_name = tensor.name
            self._by_allocation[tensor.allocation] = tensor
        return tensor.allocation

    def behind(self, allocation: Allocation | None) -> Tensor | None:
        return self._by_allocation.get(allocation)


class Loan:
    """The tensors of one launch."""

    def __init__(self, tensors: Tensors, memory: Memory, channel: Channel, parameters: bytearray) -> None:
        self._tensors, self._memory, self._channel, self.parameters = tensors, memory, channel, parameters
        self._originals: dict[Tensor, NDArray[np.uint8]] = {}
        self._translated: dict[Tensor, tuple[NDArray[np.intp], NDArray[np.uint64]]] = {}

    def translate(self, words: NDArray[np.uint64]) -> NDArray[np.intp]:
        """Rewrites the words that point into tensors, and returns their positions."""
        positions = np.flatnonzero((words >= _LOWEST_POINTER) & (words < 1 << 57))
        # Most large numbers are no pointers, and whole ranges of them can be dismissed at once.
        regions = {int(high) for high in np.unique(words[positions] >> 32) if self._may_hold(int(high))}
        positions = positions[np.isin(words[positions] >> 32, list(regions))]
        for position, pointer in zip(positions.tolist(), words[positions].tolist(), strict=True):
            if tensor := self._tensors.find(pointer):
                words[position] = self._borrow(tensor).address + pointer - tensor.address
            elif tensor := self._tensors.behind(self._memory.find(pointer)):
                self._borrow(tensor)  # An earlier kernel stored this pointer.
        return positions

    def _may_hold(self, high: int) -> bool:
        return self._tensors.overlaps(high << 32, 1 << 32) or self._memory.overlaps(high << 32, 1 << 32)

    def _borrow(self, tensor: Tensor) -> Allocation:
        allocation = self._tensors.on_device(tensor, self._memory)
        if tensor not in self._originals:
            self._channel.read_into(tensor.address, allocation.data)
            self._originals[tensor] = allocation.data.copy()
            if tensor.holds_pointers:
                words = _words(allocation.data)
                positions = self.translate(words)
                self._translated[tensor] = positions, words[positions]
        return allocation

    def end(self, launch: int) -> None:
        for tensor, original in self._originals.items():
            allocation = self._tensors.on_device(tensor, self._memory)
            # An allocation has the name of the first argument that it was given as. Any other holds for one launch.
            if tensor.name != tensor.first_name:
                self._memory.describe(Space.GLOBAL, "argument", allocation.address, tensor.size, tensor.name, launch)
            data = allocation.data
            if tensor in self._translated:
                positions, given = self._translated[tensor]
                kept = positions[_words(data)[positions] == given]
                _words(data)[kept] = _words(original)[kept]
            changed = data != original
            if changed.any():
                start, end = int(changed.argmax()), len(data) - int(changed[::-1].argmax())
                self._channel.write(tensor.address + start, data[start:end])


def _words(data: NDArray[np.uint8]) -> NDArray[np.uint64]:
    return data[: len(data) - len(data) % _WORD].view(np.uint64)


def _address(tensor: Tensor) -> int:
    return tensor.address
