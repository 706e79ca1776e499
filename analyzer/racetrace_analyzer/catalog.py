"""The small tables of a trace, in memory: sites, launches and sources."""

import math
import re
from dataclasses import dataclass
from pathlib import PurePath

from racetrace_analyzer.findings import Dim3, Kind, Side
from racetrace_analyzer.queries import Database
from racetrace_analyzer.sites import site_of
from racetrace_trace.cache import digest
from racetrace_trace.vocabulary import WARP_SIZE, Engine, Op, Proxy

_STRING = r'("(?:[^"\\]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//.*|/\*.*?(?:\*/\s*|$)")
_PYTHON_COMMENT = re.compile(rf"{_STRING}|#.*")


@dataclass(frozen=True)
class Launch:
    id: int
    kernel: str
    grid: Dim3
    block: Dim3
    cluster: Dim3
    arguments: tuple[int | None, ...]
    filtered: bool = False
    domain: int | None = None
    """Its memory synchronisation domain."""

    def cluster_of(self, block: int) -> int:
        """The number of the cluster's first block."""
        x, y, z = self._within_cluster(block)
        return block - x - self.grid[0] * (y + self.grid[1] * z)

    def cluster_blocks(self, block: int) -> list[int]:
        (width, height, _), (xs, ys, zs) = self.grid, map(range, self.cluster)
        return [self.cluster_of(block) + x + width * (y + height * z) for z in zs for y in ys for x in xs]

    def rank_of(self, block: int) -> int:
        x, y, z = self._within_cluster(block)
        return x + self.cluster[0] * (y + self.cluster[1] * z)

    def _within_cluster(self, block: int) -> Dim3:
        x, y, z = _coordinates(block, self.grid)
        return x % self.cluster[0], y % self.cluster[1], z % self.cluster[2]

    @property
    def threads(self) -> int:
        return math.prod(self.block)

    @property
    def family(self) -> str:
        """The kernel's name without template arguments: its instances share their bugs."""
        return self.kernel.partition("<")[0]


@dataclass(frozen=True)
class Event:
    """One thread's part in one row of the trace."""

    site: int
    launch: int
    block: int
    warp: int
    lane: int
    seq: int

    @property
    def thread(self) -> int:
        return self.warp * WARP_SIZE + self.lane


def _coordinates(linear: int, shape: Dim3) -> Dim3:
    return linear % shape[0], linear // shape[0] % shape[1], linear // (shape[0] * shape[1])


class Catalog:
    def __init__(self, db: Database) -> None:
        self.db = db
        self.sites = {row["site"]: site_of(row) for row in db.sql("FROM stored.sites").to_arrow_table().to_pylist()}
        self.launches = {
            row[0]: Launch(row[0], row[1], row[2:5], row[5:8], row[8:11], tuple(row[11] or ()), bool(row[12]), row[13])
            for row in db.sql(
                "SELECT launch, kernel, grid_x, grid_y, grid_z, block_x, block_y, block_z, "
                "cluster_x, cluster_y, cluster_z, arguments, filtered, domain FROM stored.launches"
            ).fetchall()
        }
        self.has_engines = any(launch.cluster != (1, 1, 1) for launch in self.launches.values()) or any(
            site.engine != Engine.THREAD or site.proxy != Proxy.GENERIC or (site.op == Op.BARRIER and site.scope)
            for site in self.sites.values()
        )
        """Whether any launch uses clusters, mbarriers or engines."""
        self._sources: dict[str, list[str]] = {}
        self._code: dict[str, list[str]] = {}

    def source(self, file: str) -> list[str]:
        """The file's lines, or none if the trace does not carry it."""
        if file not in self._sources:
            rows = self.db.execute("SELECT text FROM stored.sources WHERE file = ?", [file]).fetchall()
            self._sources[file] = rows[0][0].split("\n") if rows else []
        return self._sources[file]

    def quote(self, file: str, line: int) -> str | None:
        lines = self.source(file)
        return lines[line - 1].strip() if 0 < line <= len(lines) else None

    def side(self, event: Event) -> Side:
        site, launch = self.sites[event.site], self.launches[event.launch]
        block, thread = _coordinates(event.block, launch.grid), _coordinates(event.thread, launch.block)
        source = self.quote(*site.place)
        return Side(
            site.file, site.line, site.op, block, thread, site.stack, source, site.opcode, launch.id, site.id, event.seq
        )

    def line_mark(self, file: str, line: int) -> str:
        """Made from the line's text where there is some, so that comments and edits elsewhere keep it."""
        if file not in self._code:
            comment = _PYTHON_COMMENT if file.endswith(".py") else _COMMENT
            self._code[file] = [
                (comment.sub(r"\1", text) if "/" in text or "#" in text else text).strip() for text in self.source(file)
            ]
        lines = self._code[file]
        text = lines[line - 1] if 0 < line <= len(lines) else None
        repeat = lines[:line].count(text) if text else line
        return f"{PurePath(file).name}:{text}:{repeat}"

    def finding_id(self, kind: Kind, detail: str, events: list[Event]) -> str:
        marks = {self.line_mark(*self.sites[event.site].place) for event in events}
        return digest(kind, detail, self.launches[events[0].launch].family, *sorted(marks))[:12]
