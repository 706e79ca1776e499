"""The one device, its properties and limits, and error reporting."""

import re

from racetrace_collector.cuda.domains import DomainChoice
from racetrace_collector.executor.memory import DEFAULT_HEAP_BYTES
from racetrace_collector.standin.call import Call
from racetrace_collector.standin.calls.allocation import release
from racetrace_collector.standin.errors import Code, CudaError, require
from racetrace_collector.standin.properties import TOTAL_MEMORY, attribute, device_name, pack_properties
from racetrace_collector.standin.registry import Int, Unsigned, api, both
from racetrace_collector.standin.state import HEAP_LIMIT
from racetrace_trace.vocabulary import CallKind

_DRIVER_VERSION = 13000
_RUNTIME_VERSIONS = {12: 12090, 13: 13000}
_LIMITS = 7
_STACK_LIMIT, _PRINTF_LIMIT, _SYNC_DEPTH_LIMIT = 0, 1, 3
_DEFAULT_LIMITS = {_STACK_LIMIT: 1024, _PRINTF_LIMIT: 1 << 20, HEAP_LIMIT: DEFAULT_HEAP_BYTES}
_SIZED_FOR = {_PRINTF_LIMIT: {"vprintf"}, HEAP_LIMIT: {"malloc", "free"}}
"""These limits are fixed once a kernel that calls one of the functions has been launched."""
_INIT_FLAGS_ARE_VALID = 1
_BUS_ID = re.compile(r"H:H:H(\.H)?|H:H\.H".replace("H", "[0-9a-fA-F]+"))
_CODES = {code.value: code for code in Code}


@api("cudaGetDeviceCount", "cuDeviceGetCount", needs_device=False)
def device_count(call: Call, out: int) -> None:
    call.put(out, "i", 1)


@api(
    "cudaGetDevice",
    "cudaChooseDevice",
    "cudaDeviceGetCacheConfig",
    "cudaDeviceGetSharedMemConfig",
    needs_device=False,
)
def get_zero(call: Call, out: int) -> None:
    call.put(out, "i", 0)


@api("cudaSetDevice", needs_device=False)
def set_device(call: Call, device: Int) -> None:
    require(device == 0, Code.InvalidDevice)


@api("cudaSetDeviceFlags", "cuCtxSetFlags")
def set_flags(call: Call, flags: Unsigned) -> None:
    call.timeline.flags = flags


@api("cudaGetDeviceFlags", needs_device=False)
def get_flags(call: Call, out: int) -> None:
    call.put(out, "I", call.timeline.flags)


@api("cudaInitDevice", needs_device=False)
def initialize_device(call: Call, device: Int, device_flags: Unsigned, flags: Unsigned) -> None:
    set_device(call, device)
    if flags & _INIT_FLAGS_ARE_VALID:
        set_flags(call, device_flags)


@api("cudaGetDeviceProperties", "cudaGetDeviceProperties_v2", needs_device=False)
def get_properties(call: Call, out: int, device: Int) -> None:
    require(out)
    set_device(call, device)
    call.channel.write(out, pack_properties(call.architecture, call.version))


@api("cudaDeviceGetAttribute", "cuDeviceGetAttribute", needs_device=False)
def get_attribute(call: Call, out: int, which: Int, device: Int) -> None:
    set_device(call, device)
    call.put(out, "i", attribute(call.architecture, which))


@api("cuDeviceGet", needs_device=False)
def get_device(call: Call, out: int, ordinal: Int) -> None:
    set_device(call, ordinal)
    call.put(out, "i", 0)


@api("cuDeviceGetName", "cudaDeviceGetPCIBusId", "cuDeviceGetPCIBusId", needs_device=False)
def get_name(call: Call, out: int, length: Int, device: Int) -> None:
    require(length > 0)
    set_device(call, device)
    name = (device_name(call.architecture) if "Name" in call.name else b"0000:00:00.0")[: length - 1]
    call.put(out, f"{len(name) + 1}s", name)


@api(*both("DeviceGetByPCIBusId"), needs_device=False)
def get_by_bus_id(call: Call, out: int, text: int) -> None:
    require(text)
    bus_id = call.channel.read_string(text)
    require(_BUS_ID.fullmatch(bus_id) is not None)
    require(not bus_id.strip("0:."), Code.InvalidDevice)
    call.put(out, "i", 0)


@api("cuDeviceGetUuid", "cuDeviceGetUuid_v2", needs_device=False)
def get_uuid(call: Call, out: int, device: Int) -> None:
    set_device(call, device)
    call.put(out, "16x")


@api("cuDeviceTotalMem_v2", needs_device=False)
def total_memory(call: Call, out: int, device: Int) -> None:
    set_device(call, device)
    call.put(out, "Q", TOTAL_MEMORY)


@api("cuDeviceComputeCapability", needs_device=False)
def compute_capability(call: Call, major: int, minor: int, device: Int) -> None:
    set_device(call, device)
    for out, value in zip((major, minor), divmod(call.architecture.number, 10), strict=True):
        call.put(out, "i", value)


@api("cudaDeviceCanAccessPeer", "cuDeviceCanAccessPeer", needs_device=False)
def can_access_peer(call: Call, out: int, device: Int, peer: Int) -> None:
    require(device == peer == 0, Code.InvalidDevice)
    call.put(out, "i", 0)


@api("cudaDriverGetVersion", "cuDriverGetVersion", "cudaRuntimeGetVersion", needs_device=False)
def get_version(call: Call, out: int) -> None:
    call.put(out, "i", _DRIVER_VERSION if "Driver" in call.name else _RUNTIME_VERSIONS[call.version])


@api("cudaDeviceSetLimit", "cuCtxSetLimit")
def set_limit(call: Call, limit: Int, value: int) -> None:
    require(0 <= limit < _LIMITS, Code.UnsupportedLimit)
    require(limit != _SYNC_DEPTH_LIMIT or call.architecture.number < 90, Code.UnsupportedLimit)
    require(call.process.services_used.isdisjoint(_SIZED_FOR.get(limit, ())))
    call.process.limits[limit] = value


@api("cudaDeviceGetLimit", "cuCtxGetLimit")
def get_limit(call: Call, out: int, limit: Int) -> None:
    require(0 <= limit < _LIMITS, Code.UnsupportedLimit)
    call.put(out, "Q", call.process.limits.get(limit, _DEFAULT_LIMITS.get(limit, 0)))


@api(
    *("cudaDeviceSetCacheConfig", "cudaDeviceSetSharedMemConfig", "cudaProfilerStart", "cudaProfilerStop"),
    *("cuCtxSetCacheConfig", "cuCtxSetSharedMemConfig", "cuFuncLoad", "cuKernelSetCacheConfig"),
    *both("FuncSetCacheConfig", "FuncSetSharedMemConfig", "CtxResetPersistingL2Cache", "DeviceGraphMemTrim"),
    *both("MemAdvise", "MemAdvise_v2", "MemPoolTrimTo", "MemPoolSetAccess"),
)
def performance_hint(call: Call) -> None:
    """These change only timing."""


@api("cudaDeviceReset", "cudaThreadExit", "cuDevicePrimaryCtxReset", "cuDevicePrimaryCtxReset_v2", needs_device=False)
def reset(call: Call) -> None:
    process, timeline = call.process, call.timeline
    call.flush_output()
    call.record(CallKind.SYNC_DEVICE)
    for allocation in sorted(process.owned, key=lambda allocation: allocation.id):
        if allocation.id not in timeline.pooled:
            release(call, allocation)
    for binary in process.binaries.values():
        binary.unload()
    for table in (timeline.streams, timeline.events, process.attributes, process.limits, process.executables):
        table.clear()
    process.heap_used, timeline.flags, process.services_used = 0, 0, set()
    timeline.legacy.domain = DomainChoice()
    process.fault, process.fault_seen, call.thread.last_error = None, False, Code.Success


@api("cudaGetLastError", "cudaPeekAtLastError")
def last_error(call: Call) -> int:
    code = call.thread.last_error
    if call.name == "cudaGetLastError":
        call.thread.last_error = Code.Success
    return code


@api("cudaGetErrorString", "cudaGetErrorName", needs_device=False)
def describe_error(call: Call, value: Int) -> int:
    if (code := _CODES.get(value)) is None:
        return call.text("unrecognized error code")
    return call.text(code.symbol if "Name" in call.name else code.text)


@api("cuGetErrorString", "cuGetErrorName", needs_device=False)
def describe_driver_error(call: Call, value: Int, out: int) -> None:
    if (code := _CODES.get(value)) is None:
        call.put(out, "Q", 0)
        raise CudaError(Code.InvalidValue)
    call.put(out, "Q", call.text(code.driver_symbol if "Name" in call.name else code.text))
