"""Runs each launch instrumented: places the probes, gives it a log, and decodes that afterwards."""

import math
import os
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from racetrace_collector.cuda.streams import Stream
from racetrace_collector.gpu import host_calls
from racetrace_collector.gpu.cubin import Cubin
from racetrace_collector.gpu.launches import Request, function_of, pass_over, wait_until_idle, watch_launches
from racetrace_collector.gpu.link import DriverError
from racetrace_collector.gpu.process import Call, Process
from racetrace_collector.gpu.sass import parse_listing
from racetrace_collector.gpu.structs import CONSTANTS
from racetrace_collector.gpu.watches import Finish, Watches
from racetrace_collector.nvbit.allocations import Allocations
from racetrace_collector.nvbit.code import Code, recover
from racetrace_collector.nvbit.decoder import LOG_SIZE_VARIABLE, Decoder
from racetrace_collector.nvbit.launch import Launch, Windows
from racetrace_collector.nvbit.log import HEADER, Layout, Mode
from racetrace_collector.nvbit.probes import MAX_ARGUMENTS, Argument, Probe
from racetrace_collector.ptx.demangle import function_name
from racetrace_collector.recording.builder import TraceBuilder
from racetrace_collector.recording.shape import Shape
from racetrace_trace.errors import RacetraceError
from racetrace_trace.system.progress import Progress
from racetrace_trace.system.scratch import scratch_folder
from racetrace_trace.vocabulary import SHARED_START, WARP_SIZE, Space

_DEFAULT_LOG_MB = 1024
_INSERTION = struct.Struct(f"<{3 + 2 * MAX_ARGUMENTS}I")
_DRIVER_FUNCTIONS = re.compile(r"vprintf|malloc|free|__assertfail|(vfprintf|__cuda_syscall|cnp[A-Z]).*")
"""The driver's own device functions synchronise in ways of their own, and are no concern of the user's."""
_DEVICE_LAUNCH = re.compile(r"(__)?cuda\w*(LaunchDevice|GraphLaunch)")


def log_bytes() -> int:
    text = os.environ.get(LOG_SIZE_VARIABLE, "").strip() or str(_DEFAULT_LOG_MB)
    if not (text.isascii() and text.isdigit() and len(text) < 8 and int(text)):
        raise RacetraceError(f"{LOG_SIZE_VARIABLE} is {text!r}, not a number of MiB such as {_DEFAULT_LOG_MB}")
    return int(text) << 20


class Session:
    def __init__(self, trace: TraceBuilder, progress: Progress) -> None:
        self._trace, self._decoder, self._log_bytes = trace, Decoder(trace, progress), log_bytes()
        self._instrumented: dict[tuple[Process, int, int], str] = {}
        """The names of functions, by context and handle."""
        self._allocations: dict[Process, Allocations] = defaultdict(Allocations)
        self.watches = Watches(host_calls.WATCHES)
        watch_launches(self.watches, self._launch)
        self.watches.after("", "cuGraphLaunch")(self._launch_graph)

    def close(self) -> None:
        self._decoder.write()

    def _launch_graph(self, call: Call) -> None:
        call.gap("the kernels of a CUDA graph are not instrumented. `--backend cupti` checks them")

    def _launch(self, call: Call, request: Request, stream: Stream) -> Finish | None:
        driver, symbol = call.driver, _text(call, "name", request.function)
        name, trace = function_name(symbol), self._trace
        if not trace.selector.would_take(symbol):
            pass_over(call, symbol, request.shape, stream, None)
            return None
        try:
            wait_until_idle(call)
            facts, sizes, *functions = (line.split() for line in _text(call, "describe", request.function).split("\n"))
            for handle, function in functions:
                self._instrument(call, int(handle), function)
            shared_window, local_window, static = map(int, facts)
            shape, architecture = _with_cluster(call, request), call.architecture.number
            arguments = _arguments(call, request, list(map(int, sizes)))
            log = self._make_log(call, shape, shared_window)
        except DriverError as error:
            pass_over(call, symbol, request.shape, stream, error)
            return None
        trace.selector.takes(symbol)
        if any(_DEVICE_LAUNCH.match(function) for _, function in functions):
            call.gap(f"kernel {name} can launch kernels from the device, and those are not instrumented")
        trace.note_block_selection()
        blocks = trace.selector.blocks
        driver.call("enable", request.function, log)

        def finish(launched: bool) -> None:
            try:
                if not launched:
                    call.gap(f"a launch of {name} failed. Instrumentation needs registers, so try `--backend cupti`")
                    return
                shared = static + shape.dynamic_shared
                filtered = not trace.selector.takes_a_block_of(shape)
                number = trace.add_launch(symbol, shape, shared, arguments=arguments, filtered=filtered)
                call.record_launch(stream, number)
                window = trace.add_allocation(Space.SHARED, "window", SHARED_START, shared, None, number)
                windows, allocations = Windows(shared_window, local_window), self._allocations[call.process]
                launch = Launch(
                    number, name, shape, architecture, windows, shared, window, partial(allocations.of, call), blocks
                )
                driver.call("cuCtxSynchronize")
                self._decoder.decode(launch, log, driver.read)
            except DriverError as error:
                call.gap(f"kernel {name} failed on the GPU, and its log was lost: {error}. Try `--backend cupti`")
            finally:
                with suppress(DriverError):
                    driver.call("enable", request.function, 0)
                    driver.call("cuMemFree_v2", log)

        return finish

    def _instrument(self, call: Call, handle: int, name: str) -> None:
        key = (call.process, call.driver.context, handle)
        if self._instrumented.get(key) == name or _DRIVER_FUNCTIONS.fullmatch(name):
            return
        with scratch_folder() as folder:
            path = folder / "function.cubin"
            call.driver.call("dump", handle, os.fsencode(path) + b"\0")
            cubin = Cubin(path.read_bytes() if path.exists() else b"")
        code = recover(name, parse_listing(_text(call, "list", handle)).get("", []), cubin)
        insertions = list(_insertions(code, self._decoder.sites.add(code)))
        call.driver.call("insert", handle, b"".join(insertions), len(insertions))
        self._instrumented[key] = name

    def _make_log(self, call: Call, shape: Shape, shared_window: int) -> int:
        driver = call.driver
        size = min(self._log_bytes, max(driver.range("cuMemGetInfo_v2")[0] // 2, 1 << 20))
        address = driver.first("cuMemAlloc_v2", size)
        layout = Layout.of(address, size, math.prod(shape.grid) * -(-math.prod(shape.block) // WARP_SIZE))
        driver.call("cuMemsetD8_v2", address, 0, layout.records - address)
        header = layout.header(shared_window, math.prod(shape.cluster_shape) > 1, self._trace.selector.blocks)
        driver.call("cuMemcpyHtoD_v2", address, header, HEADER.itemsize)
        driver.call("cuCtxSynchronize")
        return address


def _text(call: Call, function: str, handle: int) -> str:
    return call.link.read(*call.driver.range(function, handle)).decode(errors="replace")


def _with_cluster(call: Call, request: Request) -> Shape:
    """A kernel may have its cluster compiled in."""
    if request.shape.cluster or call.architecture.number < 90:
        return request.shape
    function, first = function_of(call, request.function), CONSTANTS["CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH"]
    x, y, z = (call.driver.first("cuFuncGetAttribute", first + axis, function) or 1 for axis in range(3))
    return replace(request.shape, cluster=(x, y, z))


def _arguments(call: Call, request: Request, sizes: list[int]) -> list[int | None] | None:
    if (data := request.parameters(call, sizes)) is None:
        return None
    starts = (sum(sizes[:index]) for index in range(len(sizes)))
    return [
        int.from_bytes(data[at : at + 8], "little") if n == 8 else None for at, n in zip(starts, sizes, strict=True)
    ]


def _insertions(code: Code, probes: dict[int, Probe]) -> Iterator[bytes]:
    """One with no arguments calls racetrace_release."""

    def pack(probe: Probe, after: bool, arguments: list[Argument]) -> bytes:
        words = [word for argument in arguments for word in (argument.source, argument.number)]
        padding = [0] * (2 * MAX_ARGUMENTS - len(words))
        return _INSERTION.pack(code.index(probe.sass), after, len(arguments), *words, *padding)

    for site, probe in probes.items():
        yield pack(probe, probe.after, probe.arguments(site))
        if Mode.LOCK in probe.mode:
            yield pack(probe, True, [])
