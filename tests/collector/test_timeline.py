"""A program's calls give the same `host_calls`, whether the stand-in serves them or a real driver is watched."""

from collections import defaultdict

import pytest

from harness import PROGRAMS
from racetrace_collector.frontends.hardware import native_program
from racetrace_collector.gpu.machine import Gpu
from racetrace_collector.options import Backend, Build, Options
from racetrace_trace.system.progress import no_progress

PROGRAM = PROGRAMS / "timeline.cu"


def host_calls(trace):
    """Ids are replaced by their order of appearance."""
    assert trace.gaps == ()
    with trace.connect() as db:
        result = db.sql("SELECT * EXCLUDE (caller, stack) FROM host_calls ORDER BY call")
        rows = [dict(zip(result.columns, values, strict=True)) for values in result.fetchall()]
    ranks = defaultdict(dict)
    for row in rows:
        for column in ("stream", "event", "allocation"):
            row[column] = ranks[column].setdefault(row[column], len(ranks[column]))
        if row["graph"] is not None:  # A driver does not tell which call made a node.
            del row["name"], row["line"]
    return rows


@pytest.mark.parametrize(
    ("scenario", "kinds"),
    [
        ("transfers", {"copy", "set", "free", "sync_stream"}),
        ("waits", {"launch", "record_event", "wait_event", "sync_event", "sync_stream", "marker", "host_function"}),
        ("graphs", {"launch", "set", "marker"}),
        ("external_event", {"wait_event", "set"}),
    ],
)
def test_the_stand_in_and_cupti_record_the_same_calls(shop, gpu, scenario, kinds):
    options = Options(build=Build(nvcc_flags=("-lcuda",)))
    executable = native_program(str(PROGRAM), [], options, Gpu(80), no_progress).executable
    served, watched = (host_calls(shop.collect(executable, scenario, backend=b)) for b in (Backend.CPU, Backend.CUPTI))
    assert {row["kind"] for row in served} == {"allocate", "sync_device", *kinds}
    assert watched == served
