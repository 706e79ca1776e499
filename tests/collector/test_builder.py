"""A backend needs only the builder to write a trace."""

import subprocess
import sys

import pyarrow as pa
import pytest

from racetrace_analyzer.results import examine
from racetrace_collector.ptx.effects import Effect
from racetrace_collector.recording.builder import TraceBuilder
from racetrace_collector.recording.locations import Frame
from racetrace_collector.recording.rows import HostCall, Site
from racetrace_collector.recording.shape import Shape
from racetrace_trace.reader import open_trace
from racetrace_trace.schema import TABLES
from racetrace_trace.vocabulary import LEGACY_STREAM, CallKind, Op, Space
from racetrace_trace.writer import TraceWriter

pytestmark = pytest.mark.quick

BUFFER = 0x1000_0000


def add_site(trace, source, line, opcode, op):
    number, frame = trace.reserve_sites(), Frame(str(source), line, 0, "relay", toolkit=False)
    trace.add_site(Site(number, number, opcode, Effect(op, bytes=4, element_bytes=4), frame, [frame]))
    return number


@pytest.mark.parametrize(("distance", "races"), [(0, [("data-race", [1, 2])]), (4, [])], ids=["racy", "clean"])
def test_a_trace_from_the_builder_alone_is_analyzed(tmp_path, distance, races):
    (source := tmp_path / "relay.cu").write_text("if (blockIdx.x == 0) *out = 1;\nelse seen = *in;\n")
    writer = TraceWriter(tmp_path / "trace", "cpu", [])
    trace = TraceBuilder(writer)
    trace.begin()
    allocation = trace.add_allocation(Space.GLOBAL, "device", BUFFER, 8, "buffer")
    launch = trace.add_launch("relay", Shape(grid=(2, 1, 1), block=(1, 1, 1)), shared_bytes=0)
    trace.add_call(HostCall("launch", CallKind.LAUNCH, stream=LEGACY_STREAM, blocking=True, launch=launch))
    store = add_site(trace, source, 1, "st.global.u32", Op.WRITE)
    load = add_site(trace, source, 2, "ld.global.u32", Op.READ)
    lane = {"launch": launch, "warp": 0, "epoch": 0, "mask": 1, "unchanged": 0}
    word = {"space": Space.GLOBAL, "allocation": allocation, "pattern": 0}
    accesses = [
        {**lane, **word, "seq": 0, "block": 0, "site": store, "base": BUFFER},
        {**lane, **word, "seq": 1, "block": 1, "site": load, "base": BUFFER + distance},
    ]
    events = {"accesses": accesses, "patterns": [{"pattern": 0, "offsets": [0]}]}
    trace.write_part({name: [pa.Table.from_pylist(rows, TABLES[name])] for name, rows in events.items()})
    writer.finish(0)

    written = open_trace(tmp_path / "trace")
    report = examine(written)
    assert [(finding.kind, sorted(site.line for site in finding.sites)) for finding in report.findings] == races
    assert report.gaps == ()
    assert written.rows("sources") == 1


def test_the_nvbit_backend_loads_no_executor():
    code = "import sys, racetrace_collector.nvbit.session; print('racetrace_collector.executor' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
