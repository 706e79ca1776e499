"""What a CI job relies on: SARIF, --fail-on, suppressions, baselines and settings."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from harness import json_report, ptx_kernel, racetrace
from racetrace_analyzer.findings import FailOn, Severity, merge_reports
from racetrace_analyzer.policy.settings import load_policy
from racetrace_analyzer.reports.json import render_json
from racetrace_analyzer.reports.sarif import render_sarif
from racetrace_analyzer.reports.text import render_text
from racetrace_analyzer.results import report_for
from racetrace_trace.errors import RacetraceError

ERROR = "st.shared.u32 [s], %t;\nld.shared.u32 %r1, [s+64];\n"
WARNING = "st.volatile.shared.u32 [s+8], %t;\n"
TWO_LINES = """mad.lo.u32 %r2, %t, 4, %s;
st.shared.u32 [%r2+128], %t;
ld.shared.u32 %r1, [s+128];
st.shared.u32 [%r2+512], %r1;"""


def applied(report, suppressions=None, **options):
    if suppressions is not None:
        Path("racetrace-suppressions.toml").write_text(suppressions)
    return load_policy(Path(), **options).apply(report)


@pytest.mark.parametrize(
    "body, codes",
    [(ERROR, (1, 1, 0)), (WARNING, (0, 1, 0)), ("", (0, 0, 0)), (WARNING + "bar.sync 0; novel.u32 %r1;", (3, 1, 3))],
)
def test_fail_on_sets_the_exit_code_and_never_hides_an_incomplete_run(shop, body, codes):
    report = shop.ptx(body).report
    judged = [applied(report, fail_on=level) for level in FailOn]
    assert tuple(each.exit_code for each in judged) == codes
    assert all(("clean" in render_text(each, False).plain) == (not body) for each in judged)


def test_a_suppression_needs_all_its_conditions_and_unused_ones_are_reported(shop):
    report = shop.ptx(ERROR + WARNING).report
    error, warning = report.findings
    for conditions, left in {
        f'id = "{error.id.upper()}"': (warning,),
        'kind = "data-race"': (),
        'kernel = "k"\nfile = "*.ptx"': (),
        f'file = "{shop.folder.name}/"': (),
        f'file = "{shop.folder.name[1:]}/0.ptx"': (error, warning),
        f'file = "{shop.folder.name}/**/0.ptx"': (),
        f'file = "{shop.folder.parent.name}/**/0.ptx"': (),
        f'file = "{shop.folder.name}/**/.ptx"': (error, warning),
        'kernel = "k?"': (error, warning),
        f'id = "{error.id}"\nkind = "deadlock"': (error, warning),
    }.items():
        result = applied(report, f'\n[[suppress]]\n{conditions}\nreason = "known"\n')
        assert result.findings == left, conditions
        assert [entry.reason for entry in result.suppressed] == ["known"] * (2 - len(left))
        assert ("unused suppression: racetrace-suppressions.toml:2: " in render_text(result, False).plain) == (
            len(left) == 2
        )
    template = replace(report, findings=(replace(error, kernel="ns::gemm<float, 4>"),))
    for name, matches in {"gemm": True, "ns::gemm": True, "*<float, ?>": True, "emm": False}.items():
        assert bool(applied(template, f'suppress = [{{kernel = "{name}", reason = "r"}}]').suppressed) == matches


def test_suppressing_a_fault_leaves_the_run_incomplete(shop):
    result = applied(shop.ptx("trap;").report, '[[suppress]]\nkernel = "*"\nreason = "all"')
    assert (result.findings, result.exit_code) == ((), 3)
    assert "nothing new, but not everything was checked" in render_text(result, False).plain


@pytest.mark.parametrize(
    "text, message",
    [
        ('[[suppress]]\nkind = "data-race\nreason = "r"', ":2: this is not valid TOML"),
        (
            '[[suppress]]\nkind = "deadlock"\nreason = """\na\nb"""\n\n[[suppress]]\nkind = "deadlock"',
            ":7: .*no reason",
        ),
        ('[[suppress]]\nreason = "r"', ":1: .*match everything"),
        ('[[suppress]]\nreason = "r"\nkind = "data_race"', ":3: .*Did you mean `data-race`"),
        ('[[suppress]]\nreason = "r"\n# kernal = 1\nkernal = "k"', ":4: .*Did you mean `kernel`"),
        ('[[suppress]]\nid = 123456789012\nreason = "r"', ":2: `id` must be text"),
        ('[[suppress]]\nid = "abc"\nreason = "r"', ":2: .*not an id"),
        ('[[suppress]]\nkernel = "k"\nreason = " "', ":3: .*not empty"),
        ('\n[suppress]\nkernel = "k"\nreason = "r"', ":2: .*double brackets"),
        ('# mine\n[[suppression]]\nkernel = "k"', ":2: `suppression` is not known"),
    ],
)
def test_a_wrong_suppression_file_is_refused_with_its_line(shop, text, message):
    Path("s.toml").write_text(text)
    with pytest.raises(RacetraceError, match=f"^s.toml{message}"):
        load_policy(Path(), suppressions=Path("s.toml"))


@pytest.mark.parametrize("encoding, newline", [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\n")])
def test_adding_a_suppression_keeps_the_rest_of_the_file(shop, encoding, newline):
    report, path = shop.ptx(ERROR + WARNING).report, Path("racetrace-suppressions.toml")
    mine = f'# é\n[[suppress]]\nid = "{report.findings[1].id}"\nreason = "mine"'
    path.write_text(mine, encoding=encoding, newline=newline)
    reason = 'a "quote", a \\ and\n[[suppress]]'
    load_policy(Path()).suppressions.add(replace(report.findings[0], kernel="k\nkind = 1"), reason)
    assert path.read_text("utf-8-sig").startswith(mine)
    assert [entry.reason for entry in applied(report).suppressed] == [reason, "mine"]


@pytest.mark.parametrize("render", [render_json, render_sarif])
def test_only_new_or_worse_findings_fail_against_a_baseline(shop, render):
    both, baseline = shop.ptx(ERROR + WARNING).report, Path("baseline")
    error, warning = both.findings
    baseline.write_text(render(replace(both, findings=(warning,)), False))
    result = applied(both, baseline=baseline)
    assert (result.findings, result.baselined, result.exit_code) == ((error,), (warning,), 1)
    assert (
        applied(replace(both, findings=(replace(warning, severity=Severity.ERROR),)), baseline=baseline).exit_code == 1
    )

    baseline.write_text(render(result, False))  # A report made against a baseline serves as the next one.
    assert applied(both, baseline=baseline).exit_code == 0
    for text in ("", "[]", "null", "9" * 5000, '{"findings": [1]}', '{"runs": [{"results": [{}]}]}'):
        baseline.write_text(text)
        with pytest.raises(RacetraceError, match="A baseline is a report"):
            applied(both, baseline=baseline)


def test_settings_come_from_the_nearest_pyproject_and_options_override_them(shop, monkeypatch):
    for name in ("ci", "src/deep"):
        Path(name).mkdir(parents=True)
    Path("src/pyproject.toml").write_text("another tool's, and broken")
    Path("ci/known.toml").write_text('[[suppress]]\nkernel = "k"\nreason = "r"')
    settings = Path("pyproject.toml").absolute()
    settings.write_text('[tool.racetrace]\nfail-on = "error"\npedantic = true\nsuppressions = "ci/known.toml"')
    monkeypatch.chdir("src/deep")
    policy = load_policy(Path())
    assert (policy.fail_on, policy.pedantic, len(policy.suppressions.entries)) == (FailOn.ERROR, True, 1)
    policy = load_policy(Path(), FailOn.NEVER, pedantic=False)
    assert (policy.fail_on, policy.pedantic) == (FailOn.NEVER, False)
    for line, message in {
        'fail_on = "error"': "`fail-on`",
        'fail-on = "errors"': "`error`",
        "pedantic = 1": "true or",
    }.items():
        settings.write_text(f'[project]\nname = "x"\n[tool.racetrace]\n{line}\n')
        with pytest.raises(RacetraceError, match=f"pyproject.toml:4: .*{message}"):
            load_policy(Path())


def test_sarif_names_both_sites_relative_to_the_repository(shop, monkeypatch):
    for name in (".git", "my kernels"):
        Path(name).mkdir()
    monkeypatch.chdir("my kernels")
    Path("k.ptx").write_text(ptx_kernel(TWO_LINES))
    result = racetrace("run", "--format=sarif", "--report=out", "-o", "t", "--grid=1", "--block=64", "k.ptx", "zeros:4")
    log, (finding,) = json.loads(Path("out").read_text()), json_report("t")[1]["findings"]
    (run,) = log["runs"]
    (found,) = run["results"]
    assert (result.returncode, log["version"], found["level"]) == (1, "2.1.0", "error")
    assert run["tool"]["driver"]["rules"][found["ruleIndex"]]["id"] == found["ruleId"] == "data-race"
    places = [location["physicalLocation"] for location in (found["locations"][0], found["relatedLocations"][0])]
    assert [place["region"]["startLine"] for place in places] == [10, 11]
    assert {place["artifactLocation"]["uri"] for place in places} == {"my%20kernels/k.ptx"}
    assert found["partialFingerprints"] == dict.fromkeys(("racetraceId/v1", "primaryLocationLineHash"), finding["id"])

    assert racetrace("analyze", "--baseline", "out", "t").stdout.endswith("; 1 in the baseline)\n")
    assert racetrace("analyze", "--fail-on", "never", "t").returncode == 0
    refused = racetrace("run", "--suppressions", "k.ptx", "touch", "ran")
    assert (refused.returncode, "k.ptx:1: " in refused.stderr, Path("ran").exists()) == (2, True, False)


def test_sarif_says_that_a_run_was_incomplete_and_keeps_names_as_text(shop):
    report = shop.ptx("trap;").report
    report = replace(report, findings=(replace(report.findings[0], message="{0} [x](1)"),))
    (run,) = json.loads(render_sarif(report, False))["runs"]
    assert run["invocations"][0]["executionSuccessful"] is False
    assert "did not run to their end" in run["invocations"][0]["toolExecutionNotifications"][0]["message"]["text"]
    assert run["results"][0]["message"]["text"].startswith(r"{{0}} \[x\](1)")


def test_merged_reports_keep_each_finding_once_at_its_worst(shop):
    report = shop.ptx(ERROR + WARNING).report
    error, warning = report.findings
    other = replace(
        report, findings=(replace(error, count=1), replace(warning, severity=Severity.ERROR)), gaps=("cut",)
    )
    merged = merge_reports([report, other])
    assert (merged.findings, merged.gaps, merged.launches) == ((error, other.findings[1]), ("cut",), 2)


def test_a_cached_report_equals_a_fresh_one(shop, monkeypatch):
    trace = shop.ptx(TWO_LINES).trace
    monkeypatch.setenv("RACETRACE_CACHE_DIR", str(shop.folder / "cache"))
    fresh = report_for(trace)
    monkeypatch.delattr("racetrace_analyzer.results.examine")
    assert report_for(trace) == fresh
