"""The one device, its properties and limits, and error reporting."""

from racetrace_collector.runtime.calls.allocation import release
from racetrace_collector.runtime.errors import Code, require
from racetrace_collector.runtime.properties import attribute, pack_properties
from racetrace_collector.runtime.registry import Int, api
from racetrace_collector.runtime.state import Call
from racetrace_trace.vocabulary import CallKind

_DRIVER_VERSION = 13000
_RUNTIME_VERSIONS = {12: 12090, 13: 13000}
_DEFAULT_LIMITS = {0: 1024, 1: 1 << 20, 2: 8 << 20}
"""Stack, printf buffer and heap."""


@api("cudaGetDeviceCount", needs_device=False)
def device_count(call: Call, out: int) -> None:
    call.put(out, "i", 1)


@api("cudaGetDevice", "cudaChooseDevice", "cudaGetDeviceFlags", "cudaDeviceGetCacheConfig", needs_device=False)
def get_zero(call: Call, out: int) -> None:
    call.put(out, "i", 0)


@api("cudaSetDevice", "cudaInitDevice", needs_device=False)
def set_device(call: Call, device: Int) -> None:
    require(device == 0, Code.InvalidDevice)


@api("cudaGetDeviceProperties", "cudaGetDeviceProperties_v2", needs_device=False)
def get_properties(call: Call, out: int, device: Int) -> None:
    require(out)
    set_device(call, device)
    call.channel.write(out, pack_properties(call.architecture, call.version))


@api("cudaDeviceGetAttribute", needs_device=False)
def get_attribute(call: Call, out: int, which: Int, device: Int) -> None:
    set_device(call, device)
    call.put(out, "i", attribute(call.architecture, which))


@api("cudaDriverGetVersion", "cudaRuntimeGetVersion", needs_device=False)
def get_version(call: Call, out: int) -> None:
    call.put(out, "i", _DRIVER_VERSION if "Driver" in call.name else _RUNTIME_VERSIONS[call.version])


@api("cudaDeviceSetLimit")
def set_limit(call: Call, limit: Int, value: int) -> None:
    call.process.limits[limit] = value


@api("cudaDeviceGetLimit")
def get_limit(call: Call, out: int, limit: Int) -> None:
    call.put(out, "Q", call.process.limits.get(limit, _DEFAULT_LIMITS.get(limit, 0)))


@api(
    "cudaSetDeviceFlags",
    "cudaDeviceSetCacheConfig",
    "cudaDeviceSetSharedMemConfig",
    "cudaFuncSetCacheConfig",
    "cudaFuncSetSharedMemConfig",
    "cudaCtxResetPersistingL2Cache",
    "cudaMemAdvise",
    "cudaMemAdvise_v2",
    "cudaMemPrefetchAsync",
    "cudaMemPrefetchAsync_v2",
    "cudaMemPoolSetAttribute",
    "cudaMemPoolTrimTo",
    "cudaStreamAttachMemAsync",
    "cudaStreamSetAttribute",
    "cudaProfilerStart",
    "cudaProfilerStop",
)
def performance_hint(call: Call) -> None:
    """These change only timing."""


@api("cudaDeviceReset", "cudaThreadExit", needs_device=False)
def reset(call: Call) -> None:
    process = call.process
    call.flush_output()
    call.record(CallKind.SYNC_DEVICE)
    for allocation in sorted(process.owned, key=lambda allocation: allocation.id):
        release(call, allocation)
    for binary in process.binaries.values():
        # The program keeps pointers to its managed variables, so a binary that has some stays loaded.
        if binary.image and not any(v.managed for module in binary.image.modules for v in module.variables.values()):
            binary.image = None
    for table in (process.streams, process.events, process.shared_limits, process.limits):
        table.clear()
    process.fault, process.fault_seen, call.thread.last_error = None, False, Code.Success


@api("cudaGetLastError", "cudaPeekAtLastError")
def last_error(call: Call) -> int:
    code = call.thread.last_error
    if call.name == "cudaGetLastError":
        call.thread.last_error = Code.Success
    return code


@api("cudaGetErrorString", "cudaGetErrorName", needs_device=False)
def describe_error(call: Call, value: Int) -> int:
    code = next((code for code in Code if code == value), None)
    return call.text("unrecognized error code" if code is None else code.symbol if "Name" in call.name else code.text)
