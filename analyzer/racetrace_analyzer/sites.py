"""A row of the `sites` table: one instruction, and what its collector knew about it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from racetrace_analyzer.findings import Frame
from racetrace_trace.vocabulary import Engine, Op, Proxy, Scope, Semantics, Uncertain


@dataclass(frozen=True)
class Site:
    id: int
    instruction: int
    opcode: str
    op: Op
    semantics: Semantics
    scope: Scope
    bytes: int
    element_bytes: int
    file: str
    line: int
    stack: tuple[Frame, ...]
    polls: bool | None
    inputs: tuple[int, ...] | None
    pooled: bool | None
    engine: Engine
    proxy: Proxy
    uncertain: Uncertain | None = None
    noncoherent: bool | None = None
    unread: bool | None = None
    literal: str | None = None
    seeds: bool | None = None
    own_inputs: tuple[int, ...] | None = None
    carried_inputs: tuple[int, ...] | None = None
    spread: int | None = None
    dealt: bool | None = None

    @cached_property
    def writes(self) -> bool:
        return self.op in (Op.WRITE, Op.ATOMIC, Op.REDUCTION)

    @cached_property
    def updates(self) -> bool:
        return self.op in (Op.ATOMIC, Op.REDUCTION)

    @cached_property
    def observes(self) -> bool:
        """A strong read whose value the thread gets. A reduction has none (ISA 8.8), and an unread atomic is one."""
        return self.scope != Scope.NONE and self.op in (Op.READ, Op.ATOMIC) and not self.unread

    @property
    def place(self) -> tuple[str, int]:
        return self.file, self.line


def _instructions(numbers: list[int] | None) -> tuple[int, ...] | None:
    return None if numbers is None else tuple(numbers)


def site_of(row: dict[str, Any]) -> Site:
    return Site(
        row["site"],
        row["instruction"],
        row["opcode"],
        Op(row["op"]),
        Semantics(row["semantics"]),
        Scope(row["scope"]),
        row["bytes"],
        row["element_bytes"],
        row["file"],
        row["line"],
        tuple(Frame(frame["file"], frame["line"], frame["function"]) for frame in row["stack"]),
        row["polls"],
        _instructions(row["inputs"]),
        row["pooled"],
        Engine(row["engine"]),
        Proxy(row["proxy"]),
        Uncertain(row["uncertain"]) if row.get("uncertain") else None,
        row["noncoherent"],
        row["unread"],
        row["literal"],
        row["seeds"],
        _instructions(row["own_inputs"]),
        _instructions(row["carried_inputs"]),
        row["spread"],
        row["dealt"],
    )
