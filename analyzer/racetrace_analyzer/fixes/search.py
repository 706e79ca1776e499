"""Tries proposals on the recorded events, and keeps the first that removes a finding and adds none."""

import re
from dataclasses import dataclass, replace

from racetrace_analyzer.catalog import Event
from racetrace_analyzer.explanations.moments import events_of
from racetrace_analyzer.explanations.scene import Scene, Stage
from racetrace_analyzer.findings import Change, Edit, Finding, Fix, Kind, Severity
from racetrace_analyzer.fixes.insertion import Insertion, Unreached
from racetrace_analyzer.fixes.outline import Language
from racetrace_analyzer.fixes.passage import Passage
from racetrace_analyzer.fixes.proposals import Insert, Proposal, Rewrite, proposals
from racetrace_analyzer.fixes.recording import WHOLE_ROWS, Recording, Selection, select
from racetrace_analyzer.fixes.sources import Sources
from racetrace_analyzer.reports.notes import home_file
from racetrace_analyzer.reports.words import line_name

_TRITON_ALIAS = re.compile(r"^\s*(?:import triton\.|from triton import )language as (\w+)", re.MULTILINE)
_MAX_ROUNDS = 3
"""A fix may take this many proposals, one on top of the other."""
_TRIALS_FOR_FINDING, _TRIALS_FOR_REPORT = 10, 80
"""Analyses, not seconds, so that a report does not depend on the machine. A large recording counts as several."""


class NoFix(Exception):
    """The message says why, to the user."""


@dataclass(frozen=True)
class _Attempt:
    changes: Proposal
    recording: Recording
    left: Finding | None


class FixSearch:
    def __init__(self, stage: Stage) -> None:
        self._stage, self._catalog, self._sources = stage, stage.catalog, Sources(stage.catalog)
        self._loaded: tuple[Selection, Recording, dict[str, Finding]] | None = None
        self._results: dict[tuple[Edit, ...], dict[str, Finding]] = {}
        self._offered: dict[Fix, set[str]] = {}
        """Each fix so far, with all the findings that it was seen to remove."""
        self._trials_left, self._floor, self._unreached = _TRIALS_FOR_REPORT, 0, False

    def fix(self, finding: Finding, events: list[Event]) -> Fix:
        self._check_kind(finding, events)
        if known := next((fix for fix, removed in self._offered.items() if finding.id in removed), None):
            return known
        if self._trials_left <= 0:
            raise NoFix("None was tried, as there are too many findings. Mend the first ones and run again.")
        selection, recording, before = self._recording(events)
        if finding.id not in before:
            raise NoFix(f"None could be checked, as the finding does not show in {selection.words} alone.")
        self._floor, self._unreached = max(0, self._trials_left - _TRIALS_FOR_FINDING), False
        if not (changes := self._search(_Attempt((), recording, before[finding.id]), set(before), _MAX_ROUNDS)):
            if self._trials_left <= self._floor:
                raise NoFix("None of the barriers, fences and waits that were tried removes it on this trace.")
            reach = " A barrier between the two sides would not be reached by all its threads."
            reach *= self._unreached and finding.kind == Kind.DATA_RACE
            raise NoFix(f"No barrier, fence or wait was found that removes it on this trace.{reach}")
        removed = before.keys() - self._results[tuple(map(self._edit, changes))].keys()
        changes = tuple(change for _, change in sorted(enumerate(changes), key=self._source_order))
        phrases = [self._phrase(change, home_file(finding)) for change in changes]
        message = ", and ".join(phrases)
        fix = Fix(f"{message[0].upper()}{message[1:]}.", tuple(map(self._edit, changes)), selection.words)
        self._offered[fix] = removed
        return fix

    def with_best_fix(self, finding: Finding) -> Finding:
        """A later finding's fix may cover this one too, as a __syncthreads() covers a __syncwarp() in its place."""
        places = finding.fix and [(edit.file, edit.line) for edit in finding.fix.edits]
        fitting = [
            fix
            for fix, removed in self._offered.items()
            if finding.id in removed and places in (None, [(edit.file, edit.line) for edit in fix.edits])
        ]
        best = max(fitting, key=lambda fix: len(self._offered[fix]), default=None)
        return replace(finding, fix=best, no_fix=None) if best else finding

    def _source_order(self, numbered: tuple[int, Insert | Rewrite]) -> tuple[int, int, int]:
        """Of two insertions beside one statement, the later was put farther from it."""
        number, change = numbered
        if isinstance(change, Rewrite):
            return change.line, 2, 0
        return self._edit(change).line, not change.point.after, number if change.point.after else -number

    def _check_kind(self, finding: Finding, events: list[Event]) -> None:
        if finding.severity == Severity.PEDANTIC:
            raise NoFix("None is looked for, as the finding is pedantic.")
        if not events:
            raise NoFix("Fixes are checked only for findings within one launch.")
        faulted = "SELECT count(*) FROM stored.faults WHERE launch = ? AND seq = ?"
        if (
            finding.kind not in (Kind.DATA_RACE, Kind.BARRIER_PHASE, Kind.INVALID_ACCESS)
            or self._catalog.db.execute(faulted, [events[-1].launch, events[-1].seq]).fetchall()[0][0]
        ):
            raise NoFix("This takes a change that cannot be checked on the recorded events.")
        if not any(self._sources.lines(frame.file) for side in finding.sites for frame in side.stack):
            raise NoFix("The trace does not carry the source in which to place one.")

    def _recording(self, events: list[Event]) -> tuple[Selection, Recording, dict[str, Finding]]:
        """With its findings as it stands: a fix counts only against a finding that shows without it."""
        if not (selection := select(self._catalog, events)):
            raise NoFix("None could be checked, as the blocks of the example have too many events.")
        if not self._loaded or self._loaded[0] != selection:
            recording, self._results = Recording.load(self._catalog, selection), {}
            self._loaded = (selection, recording, self._analyze(recording))
        return self._loaded

    def _analyze(self, recording: Recording) -> dict[str, Finding]:
        self._trials_left -= 1 + len(recording.moments) // (2 * WHOLE_ROWS)
        return recording.findings()

    def _search(self, start: _Attempt, known: set[str], rounds: int) -> Proposal | None:
        assert start.left
        events = events_of(self._catalog, start.left)
        blocks = {(event.launch, event.block) for event in events}
        moments = [moment for moment in start.recording.moments if (moment.launch, moment.block) in blocks]
        scene, partial = Scene(self._stage, start.recording.sites, moments, events), list[_Attempt]()
        for proposal in proposals(scene, self._sources, start.left):
            if self._trials_left <= self._floor or len(partial) == _MAX_ROUNDS:
                break
            key = tuple(map(self._edit, start.changes + proposal))
            if len(set(key)) < len(key) or not (recording := self._applied(start.recording, proposal, events)):
                continue
            if key not in self._results:
                self._results[key] = self._analyze(recording)
            if self._results[key].keys() <= known:
                if not (left := self._results[key].get(start.left.id)):
                    return start.changes + proposal
                partial.append(_Attempt(start.changes + proposal, recording, left))
        for attempt in sorted(partial, key=lambda a: a.left.count if a.left else 0) if rounds > 1 else ():
            if changes := self._search(attempt, known, rounds - 1):
                return changes
        return None

    def _applied(self, recording: Recording, proposal: Proposal, events: list[Event]) -> Recording | None:
        """None if the change cannot be made, or is a barrier that does not even part the example's sides."""
        for change in proposal:
            if isinstance(change, Rewrite):
                recording = change.apply(recording)
                continue
            passage = Passage(recording, self._sources, change.point)
            insertion = Insertion(recording, passage, change.point, change.instruction, self._stage)
            try:
                if change.instruction.blocks and len(events) > 1 and not insertion.separates(events[0], events[-1]):
                    return None
                recording = insertion.apply()
            except Unreached:
                self._unreached |= change.instruction.blocks
                return None
        return recording

    def _edit(self, change: Insert | Rewrite) -> Edit:
        if isinstance(change, Rewrite):
            return Edit(Change.REPLACE, change.file, change.line, change.text)
        point, lines = change.point, self._sources.lines(change.point.file)
        own = lines[point.statement.first - 1 : point.statement.last]
        model = next((line for line in own if not line.lstrip().startswith("#")), own[0])
        text = change.instruction.texts[point.language]
        if point.language == Language.TRITON:
            alias = _TRITON_ALIAS.search("\n".join(lines))
            text = text.replace("tl.", f"{alias[1] if alias else 'triton.language'}.")
        line = point.statement.last + 1 if point.after else point.statement.first
        return Edit(Change.INSERT, point.file, line, model[: len(model) - len(model.lstrip())] + text)

    def _phrase(self, change: Insert | Rewrite, home: str) -> str:
        edit = self._edit(change)
        if isinstance(change, Rewrite):
            what = f"lower the count to {change.counts[1]}" if change.counts else "widen the scope"
            return f"{what} at {line_name(edit.file, edit.line, home)}"
        place = line_name(edit.file, edit.line - change.point.after, home)
        name = re.sub(r'^asm volatile\("(.*)" :::.*', r"\1", edit.text.strip()).rstrip(";").replace(";", " and")
        return f"insert {name} {'after' if change.point.after else 'before'} {place}"
