"""The backends read the driver's arguments by offset. The compiler holds every one of those to NVIDIA's headers."""

import ctypes
import re
import struct
import subprocess
from contextlib import closing
from pathlib import Path

import racetrace_collector
from fake_gpu import driver_calls
from racetrace_collector.cupti import session as cupti
from racetrace_collector.cupti.build import _OTHER_SUBSCRIBER, find_cupti
from racetrace_collector.executor.device import Device
from racetrace_collector.gpu.structs import CONSTANTS, STRUCTS
from racetrace_collector.nvbit import session as nvbit
from racetrace_collector.recording.builder import TraceBuilder
from racetrace_trace.system.progress import no_progress
from racetrace_trace.writer import TraceWriter


def test_layouts_and_constants_are_those_of_the_headers(tmp_path):
    trace = TraceBuilder(TraceWriter(tmp_path, "cpu", []))
    with closing(Device(trace)) as device:
        watches = cupti.Session(device).watches | nvbit.Session(trace, no_progress).watches
    facts = [f"{name} == {value}" for name, value in CONSTANTS.items()]
    facts.append(f"CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED == {_OTHER_SUBSCRIBER}")

    def add(kind, field, offset, size):
        facts.append(f"offsetof({kind}, {field}) == {offset} && sizeof({kind}::{field}) == {size}")

    for name, watch in watches.items():
        facts.append(f"CUPTI_DRIVER_TRACE_CBID_{name} > 0")
        letters = re.sub(r"(\d+)(\w)", lambda match: match[2] * int(match[1]), watch.layout)
        for index, letter in enumerate(letters):
            size = struct.calcsize(letter)
            add(f"{name}_params", driver_calls()[name][index], struct.calcsize(letters[: index + 1]) - size, size)
    for name, kind in STRUCTS.items():
        facts.append(f"sizeof({name}) == {ctypes.sizeof(kind)}")
        for field, _ in kind._fields_:
            add(name, field, getattr(kind, field).offset, getattr(kind, field).size)
    assert len(facts) > 400
    source = "#include <cupti.h>\n#include <cstddef>\n" + "".join(f"static_assert({fact});\n" for fact in facts)
    command = ["g++", "-fsyntax-only", "-w", *(f"-I{folder}" for folder in find_cupti()[0]), "-x", "c++", "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_every_driver_function_that_is_named_exists():
    root = Path(racetrace_collector.__file__).parent
    sources = (path.read_text() for part in ("gpu", "cupti", "nvbit") for path in (root / part).glob("*.py"))
    named = {name for text in sources for name in re.findall(r'(?<!f)"(cu[A-Z]\w+)"', text)}
    known = set(re.findall(r"CBID_(cu\w+)", (find_cupti()[0][0] / "cupti_driver_cbid.h").read_text()))
    assert len(named) > 100
    assert named <= known
