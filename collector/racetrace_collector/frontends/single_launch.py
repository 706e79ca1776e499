"""One launch of one kernel, with its parameters given on the command line."""

import re
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np

from racetrace_collector.executor.device import Device
from racetrace_collector.executor.linker import parameter_area
from racetrace_collector.executor.memory import MAX_ALLOCATION
from racetrace_collector.frontends.values import HostArrays, HostValue, misfit
from racetrace_collector.options import Options
from racetrace_collector.ptx.architecture import Architecture
from racetrace_collector.ptx.demangle import demangle, function_name
from racetrace_collector.ptx.linkage import Routine
from racetrace_collector.ptx.parser import parse_file
from racetrace_collector.ptx.syntax import Function, Module, Variable
from racetrace_collector.recording.builder import TraceBuilder
from racetrace_collector.recording.memory_kinds import MemoryKind
from racetrace_collector.recording.rows import HostCall
from racetrace_collector.recording.shape import Dim3, Shape
from racetrace_trace.errors import RacetraceError
from racetrace_trace.system.progress import Progress
from racetrace_trace.vocabulary import LEGACY_STREAM, CallKind

_SCALARS = {
    f"{letter}{bits}": f"<{letter}{bits // 8}"
    for letter in "iuf"
    for bits in (8, 16, 32, 64)
    if letter + str(bits) != "f8"
}
_FORMS = "zeros:BYTES, FILE.npy, a scalar such as i32:7 or f32:0.5, or bytes:HEX"


@dataclass(frozen=True)
class _Buffer:
    size: int
    content: bytes = b""


def prepare(
    name: str, path: Path, arguments: Sequence[str | HostValue], options: Options, progress: Progress
) -> Callable[[TraceBuilder], int]:
    launch, module = options.launch, parse_file(name, path)
    for function in module.functions.values():
        _ = function.parse_body and function.body  # A user's own PTX is checked whole.
    routine = Routine(module, _entry(module, launch.entry))
    architecture = Architecture.parse(module.target)
    if architecture is None:
        raise RacetraceError(f"{name}: malformed PTX: the target {module.target} is not an architecture")
    required = ",".join(map(str, routine.function.directives.get("reqntid", ())))
    wanted = Shape(_size("--grid", launch.grid), _size("--block", launch.block or required), launch.shared or 0)
    layout, kernel_name = parameter_area(routine), function_name(routine.function.name)
    if len(arguments) != len(layout.offsets):
        kinds = ", ".join(v.type.name if v.bytes == v.type.bytes else f"{v.bytes} bytes" for v in layout.offsets)
        raise RacetraceError(
            f"{kernel_name} takes {len(layout.offsets)} arguments ({kinds}), but {len(arguments)} were given."
            + f" Each is {_FORMS}." * all(isinstance(argument, str) for argument in arguments)
        )
    values = [
        _argument(n, given, variable) if isinstance(given, str) else given.encode(n, variable)
        for n, given, variable in zip(count(1), arguments, layout.offsets)
    ]

    def run(trace: TraceBuilder) -> int:
        with closing(Device(trace, options.max_steps, progress, options.seed)) as device:
            return run_on(device, trace)

    def run_on(device: Device, trace: TraceBuilder) -> int:
        kernel = device.kernel(device.load([module]), routine)
        cluster = _size("--cluster", launch.cluster) if launch.cluster else None
        shape = kernel.shape_for(replace(wanted, cluster=cluster))
        if reason := kernel.refusal(shape, architecture.max_shared_bytes):
            raise RacetraceError(f"cannot launch {kernel_name}: {reason}")
        parameters = bytearray(layout.bytes)
        arrays = HostArrays(device.memory, [value for value in values if isinstance(value, np.ndarray)])
        for value, offset in zip(values, layout.offsets.values(), strict=True):
            value = arrays.place(value).to_bytes(8, "little") if isinstance(value, np.ndarray) else value
            data = _place(device, value) if isinstance(value, _Buffer) else value
            parameters[offset : offset + len(data)] = data

        def announce(number: int) -> None:
            trace.add_call(HostCall("launch", CallKind.LAUNCH, stream=LEGACY_STREAM, blocking=True, launch=number))

        trace.begin()
        outcome = device.launch(kernel, shape, bytes(parameters), architecture, announce)
        arrays.copy_back()
        for stream, text in ((sys.stdout, outcome.output.out), (sys.stderr, outcome.output.err)):
            if not options.quiet:
                # A notebook's streams take only text.
                stream.buffer.write(text) if hasattr(stream, "buffer") else stream.write(text.decode(errors="replace"))
                stream.flush()
        return 0

    return run


def _place(device: Device, buffer: _Buffer) -> bytes:
    try:
        allocation = device.memory.allocate(buffer.size, MemoryKind.DEVICE)
    except MemoryError:
        raise RacetraceError(f"there is no room for a buffer of {buffer.size} bytes") from None
    allocation.data[: len(buffer.content)] = np.frombuffer(buffer.content, np.uint8)
    return allocation.address.to_bytes(8, "little")


def _entry(module: Module, wanted: str | None) -> Function:
    entries = list(module.entries.values())
    chosen = [
        entry
        for entry in entries
        if wanted in (None, entry.name, demangle(entry.name), name := function_name(entry.name), name.partition("<")[0])
    ]
    if len(chosen) == 1:
        return chosen[0]
    if not entries:
        raise RacetraceError(f"{module.name} has no kernel")
    problem = "has several kernels" if chosen else f"has no kernel named {wanted}"
    names = "; ".join(demangle(entry.name) for entry in chosen or entries)
    raise RacetraceError(f"{module.name} {problem}. Choose one with --entry: {names}")


def _size(option: str, text: str | None) -> Dim3:
    if not text:
        raise RacetraceError(f"a single launch needs {option}, such as {option} 64 or {option} 16,16")
    if not re.fullmatch(r"\d{1,12}(\s*[,x]\s*\d{1,12}){0,2}", text, re.ASCII):
        raise RacetraceError(f"{option} {text} is not a size such as 64 or 16,16")
    x, y, z, *_ = [*map(int, re.split("[,x]", text)), 1, 1]
    return x, y, z


def _argument(number: int, text: str, parameter: Variable) -> bytes | _Buffer:
    try:
        value = _parse(text)
    except (ValueError, OverflowError, EOFError, OSError) as error:
        raise RacetraceError(f"argument {number}, {text}: {getattr(error, 'strerror', None) or error}") from error
    size, declared = 8 if isinstance(value, _Buffer) else len(value), parameter.type
    # A .b type says nothing about the kind of number, and newer compilers use it for all.
    typed = declared.name[0] != "b" and not text.startswith("bytes:")
    if size != parameter.bytes or (typed and declared.floating != (isinstance(value, bytes) and text[0] == "f")):
        raise RacetraceError(f"argument {number}, {text}, {misfit(parameter)}")
    return value


def _parse(text: str) -> bytes | _Buffer:
    kind, _, value = text.partition(":")
    if text.lower().endswith(".npy"):
        with Path(text).open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
        return _Buffer(array.nbytes, array.astype(array.dtype.newbyteorder("<")).tobytes())
    if kind == "zeros":
        if not value.isdigit() or int(value) > MAX_ALLOCATION:
            raise ValueError(f"the size must be a number of bytes, at most {MAX_ALLOCATION}")
        return _Buffer(int(value))
    if kind == "bytes":
        return bytes.fromhex(value)
    if kind not in _SCALARS:
        raise ValueError(f"an argument is {_FORMS}")
    try:
        number = float(value) if kind[0] == "f" else int(value, 16 if "x" in value.lower() else 10)
        with np.errstate(over="raise"):
            return np.array(number, _SCALARS[kind]).tobytes()
    except (ValueError, OverflowError, FloatingPointError):
        raise ValueError(f"{value!r} is not a value of type {kind}") from None
