import json
import os
import signal
import subprocess
import sys
import time

import duckdb
import pyarrow.parquet as pq
import pytest

from harness import ptx_kernel
from racetrace_analyzer.checks.analysis import analyze
from racetrace_analyzer.results import report_for
from racetrace_trace.errors import TraceError
from racetrace_trace.manifest import load_manifest
from racetrace_trace.reader import open_trace

GATHER = """
mul.lo.u32 %r1, %t, %t; mad.wide.u32 %d1, %r1, 4, %g; and.b32 %r2, %t, 1; setp.eq.u32 %p1, %r2, 1;
@%p1 ld.global.u32 %r3, [%d1];
bar.sync 0;
mad.lo.u32 %r4, %t, 2, %s; st.shared.u16 [%r4], %t;
"""


def test_views_show_each_lanes_address(shop):
    run = shop.ptx(GATHER, grid=2, block=40)
    assert run.query("SELECT kernel, grid_x, block_x, shared_bytes, stream FROM launches") == [("k", 2, 40, 1024, 0)]
    assert run.query("SELECT space, op, count(*), sum(lanes) FROM accesses GROUP BY ALL ORDER BY ALL") == [
        ("global", "read", 4, 40),
        ("shared", "write", 4, 80),
    ]
    offsets = run.query(
        "SELECT a.space, thread, epoch, a.address - m.address "
        "FROM lane_accesses a JOIN allocations m USING (allocation) WHERE block = 1 ORDER BY ALL"
    )
    assert offsets == [("global", t, 0, 4 * t * t) for t in range(1, 40, 2)] + [
        ("shared", t, 1, 2 * t) for t in range(40)
    ]
    assert run.query("SELECT DISTINCT kind, opcode FROM syncs") == [("block_sync", "bar.sync")]


def test_tables_are_plain_parquet(shop):
    folder = shop.ptx(GATHER).trace.folder
    assert pq.read_table(folder / "accesses").num_rows == 4
    assert duckdb.read_parquet(f"{folder}/accesses/*.parquet").count("*").fetchall() == [(4,)]


def test_the_same_run_gives_the_same_trace(shop):
    first, second = (
        shop.ptx(GATHER, grid=3).query("SELECT * EXCLUDE file FROM accesses ORDER BY seq") for _ in range(2)
    )
    assert first == second


def test_a_trace_carries_its_source_to_another_place(shop):
    run = shop.ptx("st.shared.u32 [s], %t;")
    next(shop.folder.glob("*.ptx")).unlink()
    moved = run.trace.folder.rename(shop.folder / 'it\'s [a] "trace" é*?=1')
    assert analyze(open_trace(moved)) == run.report
    assert run.report.findings[0].sites[0].source == "st.shared.u32 [s], %t;"


@pytest.mark.parametrize("damage", ["delete", "truncate", "alter"])
def test_a_damaged_trace_is_never_clean_even_if_it_was_analyzed_before(shop, damage):
    folder = shop.ptx(GATHER).trace.folder
    assert report_for(open_trace(folder)).exit_code == 0
    part = next(folder.glob("accesses/*.parquet"))
    data = part.read_bytes()
    part.unlink()
    if damage != "delete":
        part.write_bytes(data[:-9] if damage == "truncate" else data[:20] + bytes([data[20] ^ 1]) + data[21:])
    report = report_for(open_trace(folder))
    assert report.exit_code == 3
    assert f"accesses/{part.name} is missing or damaged" in report.gaps[0]


@pytest.mark.parametrize("change", [{"gaps": []}, {"parts": []}, {"seed": 1}, {"crc32": None}, {"unchecked": ["x"]}])
def test_an_altered_manifest_is_never_clean(shop, change):
    manifest = shop.ptx("again: bra again;", max_steps=100).trace.folder / "manifest.json"
    content = json.loads(manifest.read_text())
    manifest.write_text(json.dumps(content, indent=4), newline="\r\n")
    assert open_trace(manifest.parent).gaps == tuple(content["gaps"])
    manifest.write_text(json.dumps(content | change))
    assert "manifest.json was altered" in open_trace(manifest.parent).gaps[-1]


@pytest.mark.parametrize(
    "change, message",
    [
        ({"version": 99}, "version 99, newer"),
        ({"format": "other"}, "not a trace"),
        ({"parts": [[{"table": "sites", "name": "../../secret", "rows": 1, "bytes": 1, "crc32": 1}]]}, "damaged"),
        ({"finished": "yes"}, "damaged"),
    ],
)
def test_a_bad_manifest_is_refused(shop, change, message):
    manifest = shop.ptx("").trace.folder / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(TraceError, match=message):
        open_trace(manifest.parent)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_killed_run_leaves_a_readable_prefix(shop, number):
    (shop.folder / "endless.ptx").write_text(ptx_kernel("again: ld.shared.u32 %r1, [s]; bar.sync 0; bra again;"))
    folder, options = shop.folder / "killed", ["--grid", "1", "--block", "64", "--max-steps", str(10**12)]
    command = [sys.executable, "-m", "racetrace", "collect", "-o", folder, *options, "endless.ptx", "zeros:4"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while process.poll() is None and not ((folder / "manifest.json").exists() and load_manifest(folder).parts):
            time.sleep(0.02)
        os.kill(process.pid, number)
        assert b"Traceback" not in process.communicate()[1]
    report = analyze(open_trace(folder))
    assert report.accesses > 0
    assert report.gaps == ("the trace was cut short: the collector did not finish",)
