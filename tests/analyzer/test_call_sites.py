"""Bugs are told apart by their call sites, shown at the kernel's own lines, and named in the user's terms."""

import json
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pytest

from harness import PROGRAMS, Workshop, ptx_kernel
from racetrace_analyzer.explain import explain
from racetrace_analyzer.policy.settings import load_policy
from racetrace_analyzer.reports.json import render_json
from racetrace_analyzer.reports.sarif import render_sarif
from racetrace_analyzer.reports.text import render_text
from racetrace_collector.ptx.parser import parse_module
from racetrace_collector.ptx.pointers import addresses_of
from racetrace_collector.recording.locations import frames_of

RELEASED = Path(__file__).parents[1] / "released" / "ids_of_lines"
WRAPPERS = PROGRAMS / "wrappers.cu"
TWO_BUGS = ("inlined", "called", "lambdas", "overloads", "strays")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    shop = Workshop(tmp_path_factory.mktemp("runs"))
    return {bugs: shop.run(RELEASED / "program.cu", bugs) for bugs in (1, 2)}


def mark(text):
    found = re.search(r"// \[(\w+)\]", text or "")
    return found[1] if found else None


def marks(finding):
    """Those on the calls that lead to its sides."""
    paths = [path for side in finding.sites for path in (side.path, side.call.path if side.call else ())]
    return {mark(line.text) for path in paths for line in path} - {None, "wrapped"}


def test_each_call_site_is_a_bug_and_copies_of_one_are_not(runs):
    found = defaultdict(list)
    for finding in runs[2].report.listed(pedantic=False):
        found[finding.kernel.partition("<")[0]] += marks(finding)
    both = ["first", "second"]
    expected = dict.fromkeys((*TWO_BUGS, "assembly"), both) | {"unrolled": ["first"], "direct": ["first"]}
    expected["sum"] = sorted(3 * both)  # Against a kernel's accessor, a wrapped copy and a wrapped launch.
    assert {kernel: sorted(names) for kernel, names in found.items()} == expected


@pytest.mark.parametrize("render", [render_json, render_sarif])
def test_a_baseline_does_not_hide_a_second_bug_through_the_same_function(runs, shop, render):
    Path("baseline").write_text(render(runs[1].report, False))
    result = load_policy(Path(), baseline=Path("baseline")).apply(runs[2].report)
    assert [marks(finding) for finding in result.findings] == [{"second"}] * (len(TWO_BUGS) + 3)
    assert {finding.id for finding in result.baselined} == {finding.id for finding in runs[1].report.findings}


def test_a_suppression_does_not_hide_a_second_bug_through_the_same_function(runs, shop):
    first, second = (finding for finding in runs[2].report.findings if finding.kernel == "inlined")
    load_policy(Path()).suppressions.add(first, "known")
    result = load_policy(Path()).apply(runs[2].report)
    assert ([entry.finding for entry in result.suppressed], second in result.findings) == ([first], True)


@pytest.mark.parametrize(
    "option, name",
    [("baseline", "baseline.json"), ("baseline", "baseline.sarif"), ("suppressions", "suppressions.toml")],
)
def test_released_baselines_and_suppressions_match_what_they_matched(runs, shop, option, name):
    result = load_policy(Path(), **{option: RELEASED / name}).apply(runs[2].report)
    assert (result.findings, result.unused_suppressions) == ((), ())
    assert len(result.baselined + result.suppressed) == len(runs[2].report.findings)


def test_a_finding_that_passes_through_no_call_keeps_its_released_id(runs):
    released = {finding["id"] for finding in json.loads((RELEASED / "baseline.json").read_text())["findings"]}
    kept = [finding for finding in runs[2].report.findings if finding.id in released]
    assert [(finding.kernel, finding.former_ids) for finding in kept] == [("assembly", ()), ("direct", ())]


def test_a_report_starts_at_the_kernels_line_and_never_shows_an_operand_line(runs):
    wrapped, direct = (finding for finding in runs[2].report.findings if finding.kernel == "assembly")
    lines = runs[2].source.split("\n")
    assert [mark(lines[finding.sites[0].line - 1]) for finding in (wrapped, direct)] == ["wrapped", "second"]
    text = render_text(runs[2].report, False).plain
    assert re.search(r"\| put_shared\(cells, T\);.*\n +inside .*\n.*\| asm volatile\( \.\.\. st\.shared\.u32", text)
    assert '"r"(' not in text


def test_the_fix_for_one_call_site_is_checked_against_that_finding(runs):
    report = runs[2].report
    own = tuple(finding for finding in report.findings if finding.kernel == "called")
    explained = explain(runs[2].trace, replace(report, findings=own)).findings
    stores = [min(side.path[0].line for side in finding.sites) for finding in own]
    assert [[edit.line for edit in finding.fix.edits] for finding in explained] == [[line + 1] for line in stores]


def test_failed_assertions_in_one_function_are_told_apart(shop):
    findings = shop.run(WRAPPERS, "asserts").report.findings
    assert [(finding.kind, marks(finding)) for finding in findings] == [
        ("assert-failed", {"first"}),
        ("assert-failed", {"second"}),
    ]


def test_a_deadlock_is_told_by_the_kernels_own_lines(shop):
    (finding,) = shop.run(WRAPPERS, "stuck").report.findings
    assert marks(finding) == {"first", "second"}
    assert all(f"line {side.path[0].line} (inside line {side.line})" in finding.why for side in finding.sites)


def test_a_buffer_is_named_for_the_pointer_that_the_access_used(shop):
    findings = shop.run(WRAPPERS, "carved").report.findings
    assert {marks(finding).pop(): (finding.place.name, finding.place.offset) for finding in findings} == {
        "scores": ("scores", 12),
        "beyond": ("totals", 280),
        "before": ("the buffer that holds `scores`", 248),
        "totals": ("totals", 4),
    }
    whys = [finding.why for finding in shop.run(WRAPPERS, "past_the_end").report.findings]
    assert "It is at byte 256 of `scores`, which has 256 bytes." in whys


def calls_of_accesses(module, kernel):
    accesses = filter(addresses_of, kernel.body.instructions)
    return [[frame.line for frame in frames_of(module, kernel, access)] for access in accesses]


def test_unrolled_accesses_keep_to_their_own_call_of_a_nested_wrapper(shop):
    ((text,),) = shop.run(WRAPPERS, "carved").query("SELECT ptx FROM modules")
    exact, labels = parse_module("exact", text), {}

    def one_instance(match):
        return labels.setdefault(re.sub(r"ILi\d+E", "", exact.strings[match[1]]), match[0])

    blurred = parse_module("blurred", re.sub(r"function_name (\$\w+)", one_instance, text))
    name = next(name for name in exact.entries if "unrolled" in name)
    expected = calls_of_accesses(exact, exact.entries[name])
    assert sum(len(lines) == 3 for lines in expected) == 20
    assert calls_of_accesses(blurred, blurred.entries[name]) == expected


def test_the_callers_that_older_tritons_give_in_comments_are_read():
    body = """.loc 2 6 16 // ops.py:6:16 @[ lost.py:3:1 @[ ops.py:9:15 @[ my kernel.py:14:22 ] ] ]
        st.u32 [%g], 1;
        .loc 1 15 4 // my kernel.py:15:4
        st.u32 [%g], 2;"""
    text = ptx_kernel(body) + '.file 1 "/src/my kernel.py"\n.file 2 "/src/ops.py"\n'
    module = parse_module("m", text)
    assert calls_of_accesses(module, module.entries["k"])[-2:] == [[6, 9, 14], [15]]
    assert text.split("\n")[module.entries["k"].body.instructions[-1].line - 1].endswith("2;")


@pytest.mark.slow
def test_triton_helpers_and_views_of_one_tensor_are_told_apart(shop):
    findings = shop.run(PROGRAMS / "python" / "triton_helpers.py").report.findings
    assert [(marks(finding), finding.place.name) for finding in findings] == [({"a"}, "a"), ({"b"}, "b")]
