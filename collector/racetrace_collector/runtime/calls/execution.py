"""Launching kernels, and what a program can ask about one."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from racetrace_collector.executor.device import DEFAULT_SHARED_BYTES, MAX_THREADS, Kernel
from racetrace_collector.executor.memory import MemoryKind
from racetrace_collector.executor.specials import MULTIPROCESSORS, Shape
from racetrace_collector.runtime.calls.registration import find_kernel
from racetrace_collector.runtime.errors import Code, require
from racetrace_collector.runtime.registry import Dim3, Int, api
from racetrace_collector.runtime.state import Call
from racetrace_trace.vocabulary import CallKind, FaultKind

_MAX_DYNAMIC_SHARED = 8
_ATTRIBUTE_BYTES = 72
_COOPERATIVE = 2
_PORTABLE_CLUSTER = 8
_CLUSTER_DIMENSION = 4
_SCHEDULING_HINTS = (0, 1, 3, 5, 8, 9, 10, 11, 14)
"""Launch attributes that change only timing: cache policies, priority and the like."""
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
    FaultKind.STUCK: Code.LaunchFailure,
}
_WORKSPACE_BYTES = 8
_REGISTERS = 32
"""What cudaFuncGetAttributes reports: PTX has no register limit, and this number never limits occupancy."""


def _dynamic_limit(call: Call, function: int, kernel: Kernel) -> int:
    return call.process.shared_limits.get(function, max(0, DEFAULT_SHARED_BYTES - kernel.program.shared.bytes))


@contextmanager
def _mirrored(call: Call) -> Iterator[None]:
    """Copies registered memory in, and afterwards copies back only what changed."""
    mirrors = [allocation for allocation in call.process.owned if allocation.kind == MemoryKind.REGISTERED]
    for mirror in mirrors:
        call.channel.read_into(mirror.address, mirror.data)
    originals = [mirror.data.copy() for mirror in mirrors]
    yield
    for mirror, original in zip(mirrors, originals, strict=True):
        edges = np.flatnonzero(np.diff(mirror.data != original, prepend=False, append=False))
        for start, end in edges.reshape(-1, 2).tolist():
            call.channel.write(mirror.address + start, mirror.data[start:end])


def _parameters(call: Call, kernel: Kernel, arguments: int) -> bytes:
    layout = kernel.program.parameters
    data = bytearray(layout.bytes)
    if layout.offsets:
        require(arguments)
        pointers = call.channel.unpack(f"{len(layout.offsets)}Q", arguments)
        for pointer, (variable, offset) in zip(pointers, layout.offsets.items(), strict=True):
            data[offset : offset + variable.bytes] = call.channel.read(pointer, variable.bytes)
    return bytes(data)


def _launch(call: Call, function: int, shape: Shape, arguments: int, handle: int, cooperative: bool) -> None:
    kernel, process = find_kernel(call, function), call.process
    if process.fault:
        process.fault_seen = True
        raise call.refuse(f"kernel {kernel.name} did not run, because an earlier kernel had failed", process.fault)
    shape = replace(shape, cluster=shape.cluster or kernel.required_cluster)
    static, stream = kernel.program.shared.bytes, call.stream(handle)
    if reason := kernel.refusal(shape, static + _dynamic_limit(call, function, kernel)):
        code = (
            Code.InvalidValue
            if "shared memory" in reason
            else Code.InvalidClusterSize
            if "cluster" in reason
            else Code.InvalidConfiguration
        )
        raise call.refuse(f"a launch of {kernel.name} failed: {reason}", code)
    if cooperative:
        room = MULTIPROCESSORS * call.architecture.blocks_per_multiprocessor(
            math.prod(shape.block), static + shape.dynamic_shared
        )
        if math.prod(shape.grid) > room:
            reason = f"a cooperative launch of {kernel.name} failed: only {room} blocks fit on the device"
            raise call.refuse(reason, Code.CooperativeLaunchTooLarge)
        shape = replace(
            shape, workspace=call.device.memory.allocate(_WORKSPACE_BYTES, MemoryKind.DEVICE, "grid barrier").address
        )
    parameters = _parameters(call, kernel, arguments)
    call.flush_output()
    with _mirrored(call):
        outcome = call.device.launch(
            kernel,
            shape,
            parameters,
            call.architecture,
            lambda number: call.record(CallKind.LAUNCH, stream, launch=number),
        )
    process.output = outcome.output
    codes = [_FAULT_CODES[fault] for fault in outcome.faults if fault in _FAULT_CODES]
    process.fault = codes[0] if codes else None if outcome.finished else Code.LaunchFailure


@api("cudaLaunchKernel", "__cudaLaunchKernel", "cudaLaunchCooperativeKernel", needs_device=False)
def launch(call: Call, function: int, grid: Dim3, block: Dim3, arguments: int, shared: int, stream: int) -> None:
    _launch(call, function, Shape(grid, block, shared), arguments, stream, "Cooperative" in call.name)


def _configuration(call: Call, address: int) -> tuple[Shape, int, bool]:
    """A cudaLaunchConfig_t: its shape, its stream, and whether it is cooperative."""
    require(address)
    gx, gy, gz, bx, by, bz, shared, stream, attributes, count = call.channel.unpack("6IQQQI", address)
    shape, cooperative = Shape((gx, gy, gz), (bx, by, bz), shared), False
    for index in range(count):
        attribute, x, y, z = call.channel.unpack("i4x3I", attributes + index * _ATTRIBUTE_BYTES)
        if attribute == _COOPERATIVE:
            cooperative = bool(x)
        elif attribute == _CLUSTER_DIMENSION:
            shape = replace(shape, cluster=(x, y, z))
        elif x and attribute not in _SCHEDULING_HINTS:
            raise call.refuse(
                f"the program launched a kernel with launch attribute {attribute}, which is not supported"
            )
    return shape, stream, cooperative


@api("cudaLaunchKernelExC", needs_device=False)
def launch_with_attributes(call: Call, configuration: int, function: int, arguments: int) -> None:
    shape, stream, cooperative = _configuration(call, configuration)
    _launch(call, function, shape, arguments, stream, cooperative)


@api("cudaOccupancyMaxActiveClusters", "cudaOccupancyMaxPotentialClusterSize")
def cluster_occupancy(call: Call, out: int, function: int, configuration: int) -> None:
    kernel, shape = find_kernel(call, function), _configuration(call, configuration)[0]
    threads, size = math.prod(shape.block), math.prod(shape.cluster or kernel.required_cluster or (1,))
    require(threads and size)
    blocks = MULTIPROCESSORS * call.architecture.blocks_per_multiprocessor(
        threads, kernel.program.shared.bytes + shape.dynamic_shared
    )
    call.put(out, "i", blocks // size if "Active" in call.name else _PORTABLE_CLUSTER)


@api("cudaFuncSetAttribute")
def set_attribute(call: Call, function: int, attribute: Int, value: Int) -> None:
    if attribute == _MAX_DYNAMIC_SHARED:
        require(0 <= value <= call.architecture.max_shared_bytes - find_kernel(call, function).program.shared.bytes)
        call.process.shared_limits[function] = value


@api("cudaFuncGetAttributes")
def get_attributes(call: Call, out: int, function: int) -> None:
    kernel = find_kernel(call, function)
    program, directives = kernel.program, kernel.program.kernel.function.directives
    threads = math.prod(directives.get("maxntid") or directives.get("reqntid") or [MAX_THREADS])
    version = int("".join(filter(str.isdigit, program.kernel.module.target)) or 0)
    fields = (threads, _REGISTERS, version, call.architecture.number, 0, _dynamic_limit(call, function, kernel), -1)
    call.put(
        out,
        "3Q11i8x",
        program.shared.bytes,
        0,
        0,
        *fields,
        "explicitcluster" in directives,
        *kernel.required_cluster or (0, 0, 0),
    )


@api("cudaOccupancyMaxActiveBlocksPerMultiprocessor", "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags")
def occupancy(call: Call, out: int, function: int, threads: Int, shared: int) -> None:
    require(threads > 0)
    total = find_kernel(call, function).program.shared.bytes + shared
    call.put(out, "i", call.architecture.blocks_per_multiprocessor(threads, total) if threads <= MAX_THREADS else 0)
