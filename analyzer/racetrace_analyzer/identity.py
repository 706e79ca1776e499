"""What makes two findings the same bug, in one run and from one run to the next.

A check gives a finding the id of its lines. If a line lies in a function that the kernel calls, `identify` then works
the calls into the id, and keeps the first id as a former one: older baselines and suppressions hold that.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

from racetrace_analyzer.call_paths import CallPaths
from racetrace_analyzer.findings import Finding, Frame, Side
from racetrace_analyzer.queries import Database
from racetrace_analyzer.source_files import SourceFiles
from racetrace_trace.system.cache import digest

_ID_DIGITS = 12


class Origin(NamedTuple):
    """Where one side of a finding comes from."""

    site: int | None
    """None for a copy, a memset, an allocation or a free."""
    caller: int | None = None
    """In a race between launches, the place of the host call."""


def make_id(*pieces: str) -> str:
    return digest(*pieces)[:_ID_DIGITS]


class Identities:
    def __init__(self, db: Database, files: SourceFiles, paths: CallPaths) -> None:
        self._db, self._files, self._paths = db, files, paths
        self._marks: dict[tuple[str, int], str] = {}
        self._calls_marks: dict[int, str] = {}

    def line_mark(self, file: str, line: int) -> str:
        """Made from the line's text where there is some, so that comments and edits elsewhere keep it."""
        if (file, line) not in self._marks:
            lines = self._files.code(file)
            text = lines[line - 1] if 0 < line <= len(lines) else None
            repeat = lines[:line].count(text) if text else line
            self._marks[file, line] = f"{PurePath(file).name}:{text}:{repeat}"
        return self._marks[file, line]

    def site_mark(self, site: int) -> str:
        own = self._paths.of_site(site)[0]
        return self.line_mark(own.file, own.line)

    def bug(self, *sites: int) -> Hashable:
        """It is equal for unrolled copies of the same lines and for a template's instances, under the same calls."""
        return frozenset(map(self.site_mark, sites)), frozenset(map(self._calls_mark, sites))

    def call_marks(self, origins: Sequence[Origin]) -> tuple[str, ...]:
        """What tells apart findings that have the same lines. There is nothing, unless a side lies inside a call."""
        marks = set()
        for origin, other in zip(origins, reversed(origins), strict=True):
            host = self._paths.of_caller(origin.caller, other.caller)
            if origin.site is None:
                marks.add(self._mark(host[1:]))
            else:  # The line of a launch counts only with those of a wrapper around it.
                marks.add(self._calls_mark(origin.site) + self._mark(host if len(host) > 1 else ()))
        return tuple(sorted(marks)) if any(marks) else ()

    def identify(self, finding: Finding) -> Finding:
        if not (marks := self.call_marks([self._origin(side) for side in finding.sites])):
            return finding
        return replace(finding, id=make_id(finding.id, *marks), former_ids=(finding.id, *finding.former_ids))

    def _calls_mark(self, site: int) -> str:
        if site not in self._calls_marks:
            self._calls_marks[site] = self._mark(self._paths.of_site(site)[1:])
        return self._calls_marks[site]

    def _mark(self, frames: Sequence[Frame]) -> str:
        return digest(*(self.line_mark(frame.file, frame.line) for frame in frames)) if frames else ""

    def _origin(self, side: Side) -> Origin:
        if not side.call:
            return Origin(side.site)
        query = "SELECT caller FROM stored.host_calls WHERE call = ?"
        return Origin(side.site, self._db.execute(query, [side.call.call]).fetchall()[0][0])
