"""Launching kernels."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from racetrace_collector.executor.limits import DEFAULT_SHARED_BYTES, Kernel
from racetrace_collector.executor.memory import DEFAULT_HEAP_BYTES, MemoryKind
from racetrace_collector.executor.specials import MULTIPROCESSORS, Shape
from racetrace_collector.runtime.call import Call
from racetrace_collector.runtime.calls.registration import find_kernel
from racetrace_collector.runtime.calls.streams import mark_event
from racetrace_collector.runtime.errors import Code, look_up, require
from racetrace_collector.runtime.graph import NodeType, Work
from racetrace_collector.runtime.registry import Dim3, Unsigned, api
from racetrace_collector.runtime.state import HEAP_LIMIT, Event, Stream
from racetrace_trace.vocabulary import CallKind, FaultKind

_ATTRIBUTE_BYTES = 72
_COOPERATIVE, _CLUSTER_DIMENSION, _PROGRAMMATIC = 2, 4, 6
_EARLY_EVENTS = (7, 12)
_SCHEDULING_HINTS = (0, 1, 3, 5, 8, 9, 10, 11, 14, 16)
"""Launch attributes that change only timing: cache policies, priority and the like."""
_END, _BUFFER_POINTER, _BUFFER_SIZE = 0, 1, 2
"""The keys in the `extra` list of cuLaunchKernel."""
_FAULT_CODES = {
    FaultKind.OUT_OF_BOUNDS: Code.IllegalAddress,
    FaultKind.READ_ONLY: Code.IllegalAddress,
    FaultKind.STACK_OVERFLOW: Code.IllegalAddress,
    FaultKind.MISALIGNED: Code.MisalignedAddress,
    FaultKind.ASSERT: Code.Assert,
    FaultKind.TRAP: Code.LaunchFailure,
    FaultKind.BAD_JUMP: Code.LaunchFailure,
    FaultKind.BAD_MBARRIER: Code.LaunchFailure,
    FaultKind.BAD_OPERAND: Code.LaunchFailure,
    FaultKind.BAD_FREE: Code.LaunchFailure,
    FaultKind.STUCK: Code.LaunchFailure,
}
WORKSPACE_BYTES = 8


def dynamic_limit(call: Call, function: int, kernel: Kernel) -> int:
    usual = max(0, DEFAULT_SHARED_BYTES - kernel.program.shared.bytes)
    return call.process.shared_limits.get(call.process.functions[function], usual)


@contextmanager
def _mirrored(call: Call) -> Iterator[None]:
    """Copies registered memory in, and afterwards copies back only what changed."""
    mirrors = call.process.registered
    for mirror in mirrors:
        call.channel.read_into(mirror.address, mirror.data)
    originals = [mirror.data.copy() for mirror in mirrors]
    yield
    for mirror, original in zip(mirrors, originals, strict=True):
        edges = np.flatnonzero(np.diff(mirror.data != original, prepend=False, append=False))
        for start, end in edges.reshape(-1, 2).tolist():
            call.channel.write(mirror.address + start, mirror.data[start:end])


@dataclass
class Configuration:
    shape: Shape
    stream: int = 0
    cooperative: bool = False
    programmatic: bool = False
    events: list[Event] = field(default_factory=list)

    @staticmethod
    def read(call: Call, address: int) -> "Configuration":
        """From a cudaLaunchConfig_t, or the driver's CUlaunchConfig."""
        gx, gy, gz, bx, by, bz, shared, stream, attributes, count = call.get(
            address, "7IQQI" if call.driver else "6IQQQI"
        )
        configuration = Configuration(Shape((gx, gy, gz), (bx, by, bz), shared), stream)
        for at in range(attributes, attributes + count * _ATTRIBUTE_BYTES, _ATTRIBUTE_BYTES):
            configuration.apply(call, *call.get(at, "i4x3I"))
        return configuration

    def apply(self, call: Call, attribute: int, x: int, y: int, z: int) -> None:
        if attribute == _COOPERATIVE:
            self.cooperative = bool(x)
        elif attribute == _CLUSTER_DIMENSION:
            self.shape = replace(self.shape, cluster=(x, y, z))
        elif attribute == _PROGRAMMATIC:
            self.programmatic = bool(x)
        elif attribute in _EARLY_EVENTS:
            self.events.append(look_up(call.process.events, x | y << 32))
        elif x and attribute not in _SCHEDULING_HINTS:
            raise call.refuse(f"the program used launch attribute {attribute}, which is not supported")


@dataclass(frozen=True)
class Launch(Work):
    type = NodeType.KERNEL
    function: int
    kernel: Kernel
    configuration: Configuration
    parameters: bytes

    def run(self, call: Call, stream: Stream) -> None:
        process, shape = call.process, self.configuration.shape
        if process.fault:
            process.fault_seen = True
            reason = f"kernel {self.kernel.name} did not run, because an earlier kernel had failed"
            raise call.refuse(reason, process.fault)
        if self.configuration.cooperative:
            workspace = call.device.memory.allocate(WORKSPACE_BYTES, MemoryKind.DEVICE, "grid barrier")
            shape = replace(shape, workspace=workspace.address)
        call.flush_output()
        memory, heap = call.device.memory, process.limits.get(HEAP_LIMIT, DEFAULT_HEAP_BYTES)
        memory.heap_room = heap - process.heap_used
        loan = process.tensors.lend(call.device.memory, call.channel, self.kernel.program.parameters, self.parameters)
        with _mirrored(call):
            outcome = call.device.launch(
                self.kernel,
                shape,
                bytes(loan.parameters),
                call.architecture,
                lambda number: call.record(CallKind.LAUNCH, stream, self.configuration.programmatic, launch=number),
            )
        loan.end(outcome.launch)
        process.output, process.heap_used = outcome.output, heap - memory.heap_room
        codes = [_FAULT_CODES[fault] for fault in outcome.faults if fault in _FAULT_CODES]
        process.fault = codes[0] if codes else None if outcome.finished else Code.LaunchFailure


def _parameters(call: Call, kernel: Kernel, arguments: int, extra: int) -> bytes:
    """From a list of pointers to them, or from one packed buffer."""
    layout = kernel.program.parameters
    data = bytearray(layout.bytes)
    if layout.offsets and extra and not arguments:
        given = {}
        while (key := call.get(extra, "Q")[0]) != _END:
            given[key], extra = call.get(extra + 8, "Q")[0], extra + 16
        require(_BUFFER_POINTER in given and _BUFFER_SIZE in given)
        size = min(call.get(given[_BUFFER_SIZE], "Q")[0], layout.bytes)
        data[:size] = call.channel.read(given[_BUFFER_POINTER], size)
    else:
        pointers = call.words(arguments, len(layout.offsets))
        for pointer, (variable, offset) in zip(pointers, layout.offsets.items(), strict=True):
            require(pointer)
            data[offset : offset + variable.bytes] = call.channel.read(pointer, variable.bytes)
    return bytes(data)


def check_launch(call: Call, function: int, kernel: Kernel, configuration: Configuration) -> None:
    shape, static = configuration.shape, kernel.program.shared.bytes
    if reason := kernel.refusal(shape, static + dynamic_limit(call, function, kernel)):
        code = (
            Code.InvalidValue
            if "shared memory" in reason
            else Code.InvalidClusterSize
            if "cluster" in reason
            else Code.InvalidConfiguration
        )
        raise call.refuse(f"a launch of {kernel.name} failed: {reason}", code)
    room = MULTIPROCESSORS * call.architecture.blocks_per_multiprocessor(
        math.prod(shape.block), static + shape.dynamic_shared
    )
    if configuration.cooperative and math.prod(shape.grid) > room:
        reason = f"a cooperative launch of {kernel.name} failed: only {room} blocks fit on the device"
        raise call.refuse(reason, Code.CooperativeLaunchTooLarge)


def prepare_launch(call: Call, function: int, configuration: Configuration, arguments: int, extra: int = 0) -> Launch:
    kernel, shape = find_kernel(call, function), configuration.shape
    configuration.shape = replace(shape, cluster=shape.cluster or kernel.required_cluster)
    check_launch(call, function, kernel, configuration)
    return Launch(function, kernel, configuration, _parameters(call, kernel, arguments, extra))


def _launch(call: Call, function: int, configuration: Configuration, arguments: int, extra: int = 0) -> None:
    stream = call.stream(configuration.stream)
    call.submit(stream, prepare_launch(call, function, configuration, arguments, extra), configuration.programmatic)
    for event in configuration.events:
        mark_event(call, event, stream, early=True)


@api("cudaLaunchKernel", "__cudaLaunchKernel", "cudaLaunchCooperativeKernel", needs_device=False)
def launch(call: Call, function: int, grid: Dim3, block: Dim3, arguments: int, shared: int, stream: int) -> None:
    _launch(call, function, Configuration(Shape(grid, block, shared), stream, "Cooperative" in call.name), arguments)


@api("cuLaunchKernel", "cuLaunchCooperativeKernel", needs_device=False)
def launch_in_driver(
    call: Call,
    function: int,
    grid_x: Unsigned,
    grid_y: Unsigned,
    grid_z: Unsigned,
    block_x: Unsigned,
    block_y: Unsigned,
    block_z: Unsigned,
    shared: Unsigned,
    stream: int,
    arguments: int,
    extra: int,
) -> None:
    shape, cooperative = Shape((grid_x, grid_y, grid_z), (block_x, block_y, block_z), shared), "Coop" in call.name
    _launch(call, function, Configuration(shape, stream, cooperative), arguments, 0 if cooperative else extra)


@api("cudaLaunchKernelExC", "cuLaunchKernelEx", needs_device=False)
def launch_with_attributes(call: Call, configuration: int, function: int, arguments: int, extra: int) -> None:
    _launch(call, function, Configuration.read(call, configuration), arguments, extra if call.driver else 0)
