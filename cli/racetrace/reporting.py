"""What `run` and `analyze` do with a report: apply the project's policy, print it, and choose the exit code."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TextIO

from racetrace.terminal import ReportFormat, print_report
from racetrace_analyzer.findings import Report, merge_reports
from racetrace_analyzer.policy.settings import SETTINGS_FILE, Policy, load_policy
from racetrace_trace.errors import RacetraceError
from racetrace_trace.manifest import MANIFEST, is_trace


@dataclass(frozen=True)
class Reporting:
    form: ReportFormat
    policy: Policy
    file: Path | None

    @classmethod
    def from_options(cls, given: Mapping[str, Any], inputs: Sequence[str] = ()) -> Self:
        """Reads every file that the options name now, so that a mistake in one does not cost the user a long run."""
        policy, file = policy_from_options(given), given["report_file"] and Path(given["report_file"])
        if file:
            _check_report_file(file, [*map(Path, inputs), policy.suppressions.path])
        return cls(ReportFormat(given["form"]), policy, file)

    def deliver(self, reports: Sequence[Report], stream: TextIO) -> int:
        """Prints the reports on one program as one, and returns the exit code."""
        report = self.policy.apply(merge_reports(reports))
        try:
            with self.file.open("w", encoding="utf-8") if self.file else nullcontext(stream) as target:
                print_report(report, self.form, self.policy.pedantic, target)
                target.flush()
        except OSError as error:
            if not self.file:  # Python would try again at exit, and change the exit code.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            if not isinstance(error, BrokenPipeError):  # `| head` has seen all that it wants.
                raise RacetraceError(f"cannot write {self.file or 'the report'}: {error.strerror}") from error
        return report.exit_code


def policy_from_options(given: Mapping[str, Any]) -> Policy:
    suppressions, baseline = (given[name] and Path(given[name]) for name in ("suppressions", "baseline"))
    return load_policy(Path.cwd(), given.get("fail_on"), given["pedantic"], suppressions, baseline)


def _check_report_file(path: Path, inputs: list[Path]) -> None:
    if path.is_dir() or not path.parent.is_dir():
        raise RacetraceError(f"--report {path}: {'it is a folder' if path.is_dir() else 'its folder does not exist'}")
    if (
        path.suffix.lower() in (".cu", ".cuh", ".ptx", ".parquet")
        or path.name == SETTINGS_FILE
        or (path.name == MANIFEST and is_trace(path.parent))
        or (path.is_file() and path.resolve() in (other.resolve() for other in inputs))
    ):
        raise RacetraceError(f"--report {path} would overwrite the program or its input")
