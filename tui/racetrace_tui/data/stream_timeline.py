"""The timeline of a finding between launches: the lanes are streams, and the steps are the host's calls."""

import re

from racetrace_analyzer.explanations.event_reader import EventReader
from racetrace_analyzer.explanations.host_story import HostStories
from racetrace_analyzer.findings import Finding
from racetrace_tui.data.timeline import MARGIN, MAX_COLUMNS, UNORDERED, Column, Timeline

_ARTICLES = re.compile(r"the |non-blocking |default | of a graph.*")
_CALL_GLYPHS = {
    "launch": "k",
    "copy": "y",
    "set": "y",
    "record_event": "↑",
    "wait_event": "↓",
    "allocate": "m",
    "free": "m",
}


def stream_timeline(finding: Finding, reader: EventReader) -> Timeline:
    calls = {side.call.call: index for index, side in enumerate(finding.sites) if side.call}
    host, lanes, columns = HostStories(reader.catalog), dict[str, int](), []
    low, high = min(calls, default=0), max(calls, default=0)
    for call in host.calls.values() if calls else ():
        if -2 * MARGIN <= min(call.call - low, high - call.call) < MAX_COLUMNS // 2:
            name = "the host" if call.stream is None else host.words.stream(call)
            lane, (file, line, _) = lanes.setdefault(name, len(lanes)), host.words.source_of(call)
            sides = {lane: calls[call.call]} if call.call in calls else {}
            glyphs = {lane: _CALL_GLYPHS.get(call.kind, "↓")}
            columns.append(Column(call.call, glyphs, "", f"{host.action(call)} in {name}", file, line, 1, sides))
    return Timeline([_ARTICLES.sub("", name) for name in lanes], columns, UNORDERED)
