import sys

import typer

from racetrace.reporting import ReportFormat, print_report
from racetrace.terminal import progress_bar


def command() -> None:
    """Check the bundled samples, each with its bug and fixed.

    Exits with 0 if every one gave its expected verdict.
    """
    from racetrace.catalogue import FOLDER, QUICK, load_sample
    from racetrace_analyzer.explain import explain
    from racetrace_analyzer.words import short_path
    from racetrace_trace.reader import open_trace
    from racetrace_trace.system.scratch import scratch_folder

    samples, failures = [load_sample(name) for name in QUICK], 0
    for sample in samples:
        for fixed in (False, True):
            shown = sample is samples[0] and not fixed
            with scratch_folder() as scratch, progress_bar() as progress:
                report = sample.check(fixed, scratch, progress)
                if shown:
                    report = explain(open_trace(scratch), report, progress)
            if shown:
                print(f"$ racetrace run {short_path(str(sample.path))}")
                print_report(report, ReportFormat.TEXT, False, sys.stdout)
                print()
            expected = sample.as_expected(report, fixed)
            found = ", ".join(f"{finding.severity}[{finding.kind}]" for finding in report.listed(pedantic=False))
            verdict = found or ("clean" if report.complete else "incomplete")
            name = f"{sample.path.name} -DFIXED" if fixed else sample.path.name
            print(f"{'ok' if expected else 'UNEXPECTED'}  {name:40} {verdict}", flush=True)
            if not expected:
                failures += 1
                print_report(report, ReportFormat.TEXT, False, sys.stdout)
    print(f"\n{2 * len(samples) - failures} of {2 * len(samples)} runs gave the expected verdict.")
    print(f"The samples are in {short_path(str(FOLDER))}/.")
    raise typer.Exit(bool(failures))
