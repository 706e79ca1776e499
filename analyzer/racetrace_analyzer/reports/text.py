"""The text report, which reads like a compiler's errors."""

import os
import re
import textwrap
from pathlib import PurePath

from rich.text import Text

from racetrace_analyzer.findings import SKIPPED, Change, Dim3, Finding, Kind, Report, Severity, Side, Step

SEVERITY_STYLES = {Severity.ERROR: "bold red", Severity.WARNING: "bold yellow", Severity.PEDANTIC: "bold blue"}
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_WIDTH = 100
_MAX_SOURCE = 200
_MAX_CALLERS = 4


def printable(text: str) -> str:
    """Text from a trace must not reach the terminal as a control sequence."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def short_path(file: str) -> str:
    path, here = PurePath(file), os.getcwd()  # noqa: PTH109
    return printable(str(path.relative_to(here)) if path.is_relative_to(here) else file)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith(('s', 'ch')) else 's'}"


def home_file(finding: Finding) -> str:
    """The kernel's own file, or the host's for a copy."""
    side = finding.sites[0]
    return side.stack[-1].file if side.stack and side.thread else side.file


def line_name(file: str, line: int, home: str) -> str:
    """A line of the file `home` needs no file name."""
    return f"line {line}" if file == home else f"{PurePath(file).name}:{line}"


def _index(index: Dim3) -> str:
    return f"({','.join(map(str, index))})"


def describe_side(side: Side) -> str:
    if side.thread is None or side.block is None:
        return printable(f"{side.op} by {side.opcode}")
    action = "reached" if side.op == "control" else side.op
    return f"{action} by thread {_index(side.thread)} of block {_index(side.block)}"


def heading(finding: Finding) -> Text:
    label = (f"{finding.severity}[{finding.kind}]", SEVERITY_STYLES[finding.severity])
    return Text.assemble(label, (f": {printable(finding.message)}", "bold"))


def notes(finding: Finding, seeded: bool = False) -> list[tuple[str, str]]:
    shortened = finding.kernel.partition("<")[0] + "<...>" * ("<" in finding.kernel)
    where = (
        f"kernel {finding.kernel if len(finding.kernel) <= _WIDTH else shortened}" if finding.kernel else "host calls"
    )
    if finding.place:
        where += f", byte {finding.place.offset} of {finding.place.words}"
    count = plural(finding.count, "racing pair" if finding.kind == Kind.DATA_RACE else "thread")
    found = [
        ("in", f"{where}; {'' if finding.count_exact else 'at least '}{count}"),
        ("why", finding.why),
        *_story(finding),
    ]
    if fix := finding.fix:
        found.append(("fix", f"{fix.message} Checked on the trace: that removes the finding from {fix.checked}."))
    else:
        found += [("help", finding.help), *([("no fix", finding.no_fix)] if finding.no_fix else [])]
    if seeded or finding.seed:
        found.append(("seed", f"shown by --seed {finding.seed}"))
    return [(label, printable(text)) for label, text in [*found, ("id", finding.id)]]


def _step(step: Step, home: str) -> str:
    if step.action == SKIPPED:
        return f"{step.times:,} {SKIPPED}"
    details = [line_name(step.file, step.line, home)] * bool(step.line) + [f"{step.times:,} times"] * (step.times > 1)
    return f"{step.action} ({', '.join(details)})" if details else step.action


def _story(finding: Finding) -> list[tuple[str, str]]:
    if not (explanation := finding.explanation):
        return []
    first, shared = finding.sites[0], explanation.last_shared
    home, label = home_file(finding), "last sync" if len(finding.sites) == 1 else "last shared sync"
    found = [
        (label, _step(shared, home) if shared else f"none since the {'program' if first.call else 'kernel'} started")
    ]
    one_block = len({side.block for side in finding.sites}) == 1
    for side, steps in zip(finding.sites, explanation.after, strict=True):
        who = ""
        if side.thread and side.block and not side.call:
            who = f"thread {_index(side.thread)}{f' of block {_index(side.block)}' * (not one_block)}: "
        found.append(("then", who + ", ".join(_step(step, home) for step in steps)))
    return found + ([("near miss", explanation.near_miss.message)] if explanation.near_miss else [])


def edit_lines(finding: Finding) -> list[Text]:
    """The fix as the lines to add, or to put in place of others."""
    edits = finding.fix.edits if finding.fix else ()
    return [Text(f"{'+' if e.change == Change.INSERT else '~'} {printable(e.text.strip())}", "green") for e in edits]


def _side(side: Side, gutter: int) -> list[Text]:
    lines = [
        Text.assemble(
            (f"{'':{gutter}}--> ", "blue"), f"{short_path(side.file)}:{side.line}: ", (describe_side(side), "bold")
        )
    ]
    if side.source is not None:
        source = side.source if len(side.source) <= _MAX_SOURCE else side.source[:_MAX_SOURCE] + " ..."
        lines.append(Text.assemble((f"{side.line:{gutter}} | ", "blue"), printable(source)))
    places = [(frame.file, frame.line) for frame in side.stack]
    callers = side.stack[places.index((side.file, side.line)) + 1 :] if (side.file, side.line) in places else ()
    for frame in callers[-_MAX_CALLERS:]:
        lines.append(Text(f"{'':{gutter}}     called from {short_path(frame.file)}:{frame.line}", "dim"))
    if side.call and side.call.line and side.thread:
        lines.append(Text(f"{'':{gutter}}     launched from {short_path(side.call.file)}:{side.call.line}", "dim"))
    return lines


def _finding(finding: Finding, seeded: bool) -> list[Text]:
    gutter = 1 + max(len(str(side.line)) for side in finding.sites)
    lines = [heading(finding), *(line for side in finding.sites for line in _side(side, gutter))]
    for label, text in notes(finding, seeded):
        indent = " " * (gutter + len(label) + 5)
        wrapped = textwrap.fill(
            text,
            _WIDTH,
            initial_indent=indent,
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
        lines.append(Text.assemble((f"{'':{gutter}} = ", "blue"), (f"{label}: ", "bold"), wrapped.lstrip()))
        if label == "fix":
            lines += [Text.assemble(indent, line) for line in edit_lines(finding)]
    return [*lines, Text()]


def summary(report: Report, pedantic: bool, switch: str = "--pedantic") -> list[Text]:
    lines = [Text.assemble(("incomplete: ", "bold yellow"), printable(gap)) for gap in report.gaps]
    lines += [Text(f"not checked: {printable(what)}", "dim") for what in report.unchecked]
    lines += [Text.assemble(("unused suppression: ", "yellow"), printable(e)) for e in report.unused_suppressions]
    set_aside = {"suppressed": len(report.suppressed), "in the baseline": len(report.baselined)}
    if report.listed(pedantic=False):
        totals = (plural(report.total(s), s) for s in (Severity.ERROR, Severity.WARNING) if report.total(s))
        verdict = (" and ".join(totals), "bold red" if report.exit_code == 1 else "bold yellow")
    elif report.complete and (unsure := sum(finding.uncertain for finding in report.findings)):
        verdict = (plural(unsure, "uncertain race"), "bold yellow")
    elif report.complete:
        verdict = ("nothing new" if any(set_aside.values()) else "clean", "bold green")
    else:
        verdict = (
            f"nothing {'new' if any(set_aside.values()) else 'found'}, but not everything was checked",
            "bold yellow",
        )
    work = f" ({plural(report.launches, 'launch')}, {plural(report.accesses, 'access')}"
    work += f", under {report.schedules} schedules" * (report.schedules > 1)
    work += f"; {plural(report.filtered_launches, 'launch')} filtered out" * bool(report.filtered_launches)
    if count := report.total(Severity.PEDANTIC):
        work += f"; {plural(count, 'pedantic finding')}{'' if pedantic else f', listed by {switch}'}"
    work += "".join(f"; {count:,} {label}" for label, count in set_aside.items() if count)
    return [*lines, Text.assemble("racetrace: ", verdict, work + ")")]


def render_text(report: Report, pedantic: bool) -> Text:
    lines = [line for finding in report.listed(pedantic) for line in _finding(finding, report.schedules > 1)]
    return Text("\n").join(lines + summary(report, pedantic))
