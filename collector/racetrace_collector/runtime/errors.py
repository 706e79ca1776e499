"""The CUDA runtime's error codes."""

from enum import IntEnum


class Code(IntEnum):
    text: str

    def __new__(cls, value: int, text: str = "") -> "Code":
        code = int.__new__(cls, value)
        code._value_, code.text = value, text
        return code

    Success = 0, "no error"
    InvalidValue = 1, "invalid argument"
    MemoryAllocation = 2, "out of memory"
    InvalidConfiguration = 9, "invalid configuration argument"
    InvalidPitchValue = 12, "invalid pitch argument"
    InvalidSymbol = 13, "invalid device symbol"
    InvalidMemcpyDirection = 21, "invalid copy direction for memcpy"
    InvalidDeviceFunction = 98, "invalid device function"
    InvalidDevice = 101, "invalid device ordinal"
    NoKernelImageForDevice = 209, "no kernel image is available for execution on the device"
    InvalidPtx = 218, "a PTX JIT compilation failed"
    InvalidResourceHandle = 400, "invalid resource handle"
    NotReady = 600, "device not ready"
    IllegalAddress = 700, "an illegal memory access was encountered"
    Assert = 710, "device-side assert triggered"
    HostMemoryAlreadyRegistered = 712, "part or all of the requested memory range is already mapped"
    HostMemoryNotRegistered = 713, "pointer does not correspond to a registered memory region"
    MisalignedAddress = 716, "misaligned address"
    LaunchFailure = 719, "unspecified launch failure"
    CooperativeLaunchTooLarge = 720, "too many blocks in cooperative launch"
    NotSupported = 801, "operation not supported"
    InvalidClusterSize = 912, "a kernel launch error has occurred due to cluster misconfiguration"
    Unknown = 999, "unknown error"

    @property
    def symbol(self) -> str:
        return "cudaSuccess" if self == Code.Success else f"cudaError{self.name}"


class CudaError(Exception):
    """Makes the current call return `code`."""

    def __init__(self, code: Code) -> None:
        self.code = code


def require(condition: object, code: Code = Code.InvalidValue) -> None:
    if not condition:
        raise CudaError(code)
