"""PTX that is huge, deep or oddly saved."""

import pytest

from harness import ptx_kernel, racetrace
from racetrace_analyzer.checks.analysis import analyze
from racetrace_collector.options import SingleLaunch
from racetrace_collector.ptx.limits import MAX_INLINE_DEPTH, MAX_MODULE_BYTES
from racetrace_collector.ptx.parser import parse_module
from racetrace_trace.errors import RacetraceError

LONG = 200_000
NESTED_LOOPS = "".join([*(f"L{n}: membar.gl;" for n in range(510)), *(f"@%p1 bra L{n};" for n in range(510)[::-1])])


@pytest.mark.parametrize(
    "declarations, body, words",
    [
        ("", "{" * LONG + "}" * LONG, "braces nest deeper than the limit of 100"),
        ("", "ld.u32 %r1, " + "[" * LONG, "operand nests deeper than the limit of 100"),
        ("", "mov.u32 %r1, " + "-" * LONG + "1;", "expression nests deeper than the limit of 100"),
        (".global .b8 a = " + "{" * LONG, "", "initial value nests deeper than the limit of 100"),
        (".global .b8 a" + "[2]" * LONG + ";", "", "more dimensions than the limit of 100"),
        (".global .b64 a[1 << 20][1 << 20];", "", "above the limit of 64 GiB"),
        (".global .b8 a[2][1 << 34] = {{1}, {1}};", "", "reach past the limit of 4,194,304"),
        ("", NESTED_LOOPS, "loops nest deeper than the limit of 500"),
        ("", ".local .b8 a[1 << 30];", "above the limit of 512 KiB"),
        ("", ".shared .b8 a[1 << 35]; st.shared.u8 [a], 1;", "shared memory are above the limit"),
        ('.file 1 "' + '\\" ' * LONG, "", "expected a quoted string"),
        ("", "mov.u32 %r1, %r" + "1" * LONG + ";", "is not declared"),
        ("", "mov.u32\u00a0%r1, 1;", "U\\+00A0"),
    ],
    ids=lambda text: text[-24:],
)
def test_what_is_beyond_a_limit_is_refused(shop, declarations, body, words):
    with pytest.raises(RacetraceError, match=words):
        shop.ptx(body, declarations=declarations)


def test_a_huge_file_is_refused_unread(shop):
    with (shop.folder / "k.ptx").open("wb") as file:
        file.truncate(MAX_MODULE_BYTES + 1)
    with pytest.raises(RacetraceError, match="above the limit of 256 MiB"):
        shop.collect("k.ptx", launch=SingleLaunch(None, "1", "1"))


@pytest.mark.parametrize("grid, block", [(2**31, 1), ("1,65536", 1), (1, "1,1,65"), (1, "32,33"), (0, 1)])
def test_a_launch_beyond_a_devices_dimensions_is_refused(shop, grid, block):
    with pytest.raises(RacetraceError, match="cannot launch k"):
        shop.ptx("", grid, block)


def test_a_grid_that_only_a_device_could_run_is_incomplete_at_once(shop):
    assert "above racetrace's limit" in shop.ptx("", f"{2**31 - 1},65535,65535").report.gaps[0]


def test_a_deep_inline_stack_keeps_its_innermost_and_outermost_frames():
    frames = [f".loc 1 {line + 1} 1, function_name f, inlined_at 1 {line} 1" for line in range(1, 2000)]
    text = ptx_kernel("\n".join([".loc 1 1 1", *frames, "ret;"]))
    location, lines = parse_module("m.ptx", text).functions["k"].body.instructions[-1].location, []
    while location:
        lines.append(location.line)
        location = location.inlined_at
    assert (len(lines), lines[0], lines[-1]) == (MAX_INLINE_DEPTH, 2000, 1)


CUDA = "__global__ void k(int* g) {\n  int t = threadIdx.x;\n  g[0] = t;\n}\n"
SAVED = [("utf-8-sig", "\r\n", "// 注釈 \u2028 \x85"), ("cp1252", "\r", "/* é */")]


@pytest.mark.parametrize(
    "name, text, forms",
    [("k.ptx", ptx_kernel("st.shared.u32 [s], %t;"), [*SAVED, ("utf-16", "\r\n", "// é")]), ("k.cu", CUDA, SAVED)],
    ids=["ptx", "cu"],
)
def test_line_ends_encodings_and_comments_change_no_finding(shop, name, text, forms):
    def findings(encoding, newline, comment):
        (shop.folder / name).write_text(text.replace("\n", f" {comment}\n"), encoding, newline=newline)
        report = analyze(shop.collect(name, "zeros:4", launch=SingleLaunch(None, "1", "2")))
        return [(f.id, f.message, f.sites[0].line, f.sites[0].source.partition(";")[0]) for f in report.findings]

    (clean,) = findings("utf-8", "\n", "")
    assert [findings(*form) for form in forms] == [[clean]] * len(forms)


def test_a_comment_that_the_locale_cannot_show_is_escaped(shop):
    result = racetrace("analyze", shop.ptx("st.u32 [0], 1; // café").trace.folder, PYTHONIOENCODING="ascii")
    assert (result.returncode, result.stderr, "// caf\\xe9" in result.stdout) == (1, "", True)
