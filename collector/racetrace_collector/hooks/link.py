"""Calls into racetrace, through the stand-in CUDA libraries that are loaded in this process."""

import atexit
import ctypes
import json
import sys
import traceback
from contextlib import suppress
from enum import IntEnum
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

USE_HARDWARE = "It needs a GPU: run it on one with `--backend cupti`"
_HOOKS = str(Path(__file__).parent)
_FRAMES = 16


class Attribute(IntEnum):
    """cudaDeviceAttr."""

    MAX_THREADS = 1
    SHARED = 8
    WARP_SIZE = 10
    REGISTERS = 12
    CLOCK_RATE = 13
    MULTIPROCESSORS = 16
    MEMORY_CLOCK_RATE = 36
    MEMORY_BUS_WIDTH = 37
    L2_BYTES = 38
    THREADS_PER_MULTIPROCESSOR = 39
    MAJOR = 75
    MINOR = 76
    SHARED_PER_MULTIPROCESSOR = 81
    SHARED_OPT_IN = 97


class RefusedError(RuntimeError):
    """The program asked for something that racetrace cannot check."""


@cache
def _library(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(name)


def status(name: str, *arguments: Any) -> int:
    """Integers go as 64-bit words, and text as UTF-8."""
    driver = name.startswith("cu") and not name.startswith("cuda")
    function = getattr(_library("libcuda.so.1" if driver else "libcudart.so.13"), name)
    return int(function(*map(_argument, arguments)))


def _argument(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="replace")
    return ctypes.c_uint64(value) if isinstance(value, int) else value


def call(name: str, *arguments: Any) -> None:
    if code := status(name, *arguments):
        describe = _library("libcudart.so.13").cudaGetErrorString
        describe.restype = ctypes.c_char_p
        raise RuntimeError(f"CUDA error: {describe(code).decode()} (in {name})")


def result(name: str, *arguments: Any) -> int:
    """For a call whose first argument receives a handle or a number."""
    out = ctypes.c_uint64()
    call(name, ctypes.byref(out), *arguments)
    return out.value


def text(name: str) -> str:
    return ctypes.string_at(result(name)).decode()


@cache
def attribute(which: Attribute) -> int:
    return result("cudaDeviceGetAttribute", which, 0)


def capability() -> tuple[int, int]:
    return attribute(Attribute.MAJOR), attribute(Attribute.MINOR)


@cache
def flush_at_exit() -> None:
    """What kernels print appears at the next wait, and a script need not end with one."""
    atexit.register(status, "cudaDeviceSynchronize")


def announce_caller() -> None:
    """Gives the next launch its Python lines."""
    frames = ((frame.f_code, line) for frame, line in traceback.walk_stack(sys._getframe()))
    stack = ((code.co_filename, line or 0, code.co_name) for code, line in frames)
    call("racetraceCaller", json.dumps(list(islice((f for f in stack if not f[0].startswith(_HOOKS)), _FRAMES))))


def refuse(reason: str) -> NoReturn:
    """The run is incomplete even if the program catches the error."""
    call("racetraceGap", reason)
    raise RefusedError(f"racetrace: {reason}")


def warn(text: str) -> None:
    with suppress(OSError, ValueError):
        print(f"racetrace: warning: {text}", file=sys.stderr)
