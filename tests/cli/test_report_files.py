"""What CI reads: a --report that a failure cannot destroy, SARIF as GitHub wants it, and a compiler's first errors."""

import errno
import json
import os
import re
import resource
import stat
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from racetrace.reporting import ReportFormat, Reporting
from racetrace_analyzer.policy.settings import load_policy
from racetrace_analyzer.reports.sarif import render_sarif
from racetrace_collector.frontends.diagnostics import first_errors
from racetrace_trace.errors import RacetraceError

RACE = """mad.lo.u32 %r2, %t, 4, %s;
  st.shared.u32 [%r2], %t; // é𝄞
ld.shared.u32 %r1, [s]; st.shared.u32 [%r2+512], %r1;"""


@pytest.fixture
def deliver(shop):
    report = shop.ptx(RACE).report

    def to(path):
        reporting = Reporting(ReportFormat.JSON, load_policy(Path()), Path(path))
        reporting.check_file()
        assert reporting.deliver([report], sys.stderr) == 1

    return to


def mount_alone(monkeypatch):
    def busy(*_):
        raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))

    monkeypatch.setattr("racetrace_trace.system.user_files.drafting", busy)


@pytest.mark.parametrize("mounted", [False, True])
def test_a_full_disk_leaves_the_old_report(deliver, monkeypatch, mounted):
    (old := Path("baseline.json")).write_text("precious")
    if mounted:
        mount_alone(monkeypatch)
    before, limits = set(Path().iterdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(RacetraceError, match=r"cannot write baseline\.json: File too large"):
            deliver(old)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (old.read_text(), set(Path().iterdir())) == ("precious", before)
    old.write_text("long" * 9999)
    deliver(old)
    assert json.loads(old.read_text())["findings"]


def test_a_report_keeps_the_link_and_the_mode_of_its_file(deliver):
    (real := Path("real.json")).touch(0o640)
    for link, target in ((Path("link.json"), real), (Path("dangling.json"), Path("new.json"))):
        link.symlink_to(target)
        deliver(link)
        assert (link.is_symlink(), json.loads(target.read_text())["complete"]) == (True, True)
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    Path("astray.json").symlink_to("no/such/folder")
    with pytest.raises(RacetraceError, match=r"--report astray\.json: it cannot be written"):
        deliver("astray.json")


def test_a_report_to_a_pipe_or_a_descriptor_follows_what_is_there(deliver, capfd):
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        deliver("pipe")
        assert json.load(reader)["findings"]
    os.write(1, b"the program's\n")
    deliver("/dev/stdout")
    first, _, rest = capfd.readouterr().out.partition("\n")
    assert (first, json.loads(rest)["complete"], Path("pipe").is_fifo()) == ("the program's", True, True)


def test_sarif_has_what_github_requires_and_links_the_other_side(shop):
    run = shop.ptx(RACE)
    (finding,) = run.report.findings
    report = replace(run.report, findings=(replace(finding, message="race on a[i](2)"),))
    (log,) = json.loads(render_sarif(report, False))["runs"]
    (result,) = log["results"]
    assert log["columnKind"] == "unicodeCodePoints"
    assert all(rule["fullDescription"]["text"] and rule["help"]["text"] for rule in log["tool"]["driver"]["rules"])
    region = result["locations"][0]["physicalLocation"]["region"]
    line = run.source.split("\n")[region["startLine"] - 1]
    assert (region["endLine"], region["startColumn"], region["endColumn"]) == (region["startLine"], 3, len(line) + 1)
    links = re.findall(r"(?<!\\)\]\((\d+)\)", result["message"]["text"])
    assert list(map(int, links)) == [location["id"] for location in result["relatedLocations"]] == [1]


WARNING = 'a.cu({0}): warning #177-D: variable "x" was declared but never referenced\n  int x;\n      ^\n\n'
ERROR = 'a.cu({0}): error: identifier "y{0}" is undefined\n  y{0} = 1;\n  ^\n\n'


def test_only_a_compilers_first_errors_are_shown():
    printed = "".join([*map(WARNING.format, range(99)), *map(ERROR.format, range(100, 200))])
    shown = first_errors(printed + '100 errors detected in the compilation of "a.cu".')
    assert re.findall(r"a\.cu\((\d+)\)", shown) == ["100", "101", "102"]
    assert shown.endswith("These are the first of 100 errors.")
    chain = ERROR.format(1) + "".join(f'    instantiation of "f<{n}>" at line {n}\n' for n in range(500))
    assert (len(first_errors(chain).split("\n")), first_errors(chain).endswith("at line 499")) == (8, True)
    linker = "/usr/bin/ld: a.o: in function `f':\na.cu:3: undefined reference to `g'\ncollect2: error: ld returned 1"
    assert first_errors(WARNING.format(1) * 50 + linker) == linker
    assert first_errors("odd\n" * 500).endswith("... and 470 more lines")
