"""Moves the core's rows into the trace, and describes the sites that they name."""

import time
from bisect import bisect_right
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from racetrace_collector.executor.abi import Table
from racetrace_collector.executor.core import Core
from racetrace_collector.executor.program import Program, Step
from racetrace_collector.ptx.dataflow.facts import Lineage
from racetrace_collector.ptx.effects import effect_of
from racetrace_collector.ptx.pointers import Pointers
from racetrace_collector.ptx.syntax import Function, Module
from racetrace_collector.recording.filters import RowFilter, apply_filters
from racetrace_collector.recording.locations import Frame, frames_of, read_source, user_frame
from racetrace_trace.schema import TABLES
from racetrace_trace.system.interrupts import interrupts_held
from racetrace_trace.vocabulary import Engine
from racetrace_trace.writer import TraceWriter

PART_ROWS = 1 << 19
_PART_SECONDS = 2.0
_REMEMBERED_OFFSETS = 1 << 16
_ROW_TABLES = {
    "accesses": (Table.GLOBAL_ACCESSES, Table.SHARED_ACCESSES, Table.TENSOR_ACCESSES),
    "constant_reads": (Table.CONSTANT_READS,),
    "syncs": (Table.SYNCS,),
    "unused_loads": (Table.UNUSED_LOADS,),
}


@dataclass(frozen=True)
class _Loaded:
    first_instruction: int
    program: Program

    def columns_of(self, lineage: Lineage) -> dict[str, object]:
        lists = {name: getattr(lineage, name) for name in ("inputs", "own_inputs", "carried_inputs")}
        first, pcs = self.first_instruction, self.program.pcs
        return vars(lineage) | {name: [first + pcs[load] for load in loads] for name, loads in lists.items()}


class Recorder:
    def __init__(self, core: Core, writer: TraceWriter) -> None:
        self._core, self._writer = core, writer
        self._programs: list[_Loaded] = []
        self._modules: dict[Module, int] = {}
        self._files: set[str] = set()
        self._pointers: dict[Function, Pointers] = {}
        self._sites = self._patterns = self._remembered = 0
        self._filters: list[RowFilter] = []
        self._written_at = time.monotonic()

    def add_program(self, program: Program) -> int:
        """Returns the trace's number for the program's first instruction."""
        first = self._programs[-1].first_instruction + len(self._programs[-1].program.steps) if self._programs else 0
        self._programs.append(_Loaded(first, program))
        return first

    def add_filter(self, row_filter: RowFilter) -> None:
        self._filters.append(row_filter)

    def module_id(self, module: Module) -> int:
        if module not in self._modules:
            self._modules[module] = len(self._modules)
            self._writer.add(
                "modules", module=self._modules[module], name=module.name, target=module.target, ptx=module.text
            )
        return self._modules[module]

    def frame_at(self, site: int) -> Frame:
        return self._describe(site)[0]

    def add_faults(self, messages: dict[tuple[int, int], str]) -> NDArray[np.void]:
        """`messages` is keyed by site and kind."""
        faults = self._core.rows(Table.FAULTS)
        for fault in faults:
            row = dict(zip(fault.dtype.names, fault.tolist(), strict=True))
            self._writer.add("faults", **row, message=messages.get((row["site"], row["kind"])))
        return faults

    def write_if_due(self) -> None:
        if self._core.buffered_rows() >= PART_ROWS or time.monotonic() - self._written_at > _PART_SECONDS:
            self.write(wait=False)

    @interrupts_held()
    def write(self, wait: bool = True) -> None:
        for site in range(self._sites, count := len(self._core.rows(Table.SITES))):
            self._add_site(site)
        self._sites = count
        instructions, patterns = self._core.rows(Table.SITES)["instruction"], self._pattern_table()
        tables = {
            name: [
                pa.table(apply_filters(self._core.columns(buffer), self._filters, instructions), schema=TABLES[name])
                for buffer in buffers
            ]
            for name, buffers in _ROW_TABLES.items()
        }
        # A few patterns are remembered, so that alike rows stay alike from part to part. A filter may drop some.
        forget = bool(self._filters) or len(self._core.rows(Table.OFFSETS)) > _REMEMBERED_OFFSETS
        self._remembered = 0 if forget else len(self._core.rows(Table.PATTERN_ENDS))
        if self._filters:
            used = [piece["pattern"] for piece in tables["accesses"] + tables["constant_reads"]]
            used += [piece["operand"] for piece in tables["syncs"]]
            patterns = patterns.filter(np.isin(patterns["pattern"], np.concatenate(used)))
            del self._filters[:-1]
        self._writer.write_part({**tables, "patterns": [patterns]}, wait)
        self._core.clear_rows(forget)
        self._written_at = time.monotonic()

    def _pattern_table(self) -> pa.Table:
        ends = self._core.rows(Table.PATTERN_ENDS)
        offsets = pa.ListArray.from_arrays(np.insert(ends, 0, 0), self._core.rows(Table.OFFSETS).copy())
        offsets = offsets[self._remembered :]
        ids = np.arange(self._patterns, self._patterns + len(offsets))
        self._patterns += len(offsets)
        schema = TABLES["patterns"]
        return pa.table([ids, offsets, pa.nulls(len(ids), schema.field("lengths").type)], schema=schema)

    def _step(self, instruction: int) -> tuple[_Loaded, Step]:
        loaded = self._programs[bisect_right(self._programs, instruction, key=lambda p: p.first_instruction) - 1]
        return loaded, loaded.program.steps[instruction - loaded.first_instruction]

    def _path(self, site: int) -> list[Step]:
        """The site's own step, and then each call that led to it."""
        instruction, context = self._core.rows(Table.SITES)[site].tolist()
        contexts, steps = self._core.rows(Table.CONTEXTS), [self._step(instruction)[1]]
        while context:
            context, call, _ = contexts[context].tolist()
            steps.append(self._step(call)[1])
        return steps

    def _describe(self, site: int) -> tuple[Frame, list[Frame]]:
        steps = self._path(site)
        stack = [f for step in steps for f in frames_of(step.routine.module, step.routine.function, step.origin)]
        frame = user_frame(stack, tuple(step.routine.module.name for step in steps))
        for step in steps:
            if step.routine.module.name == frame.file:
                self.add_source(frame.file, step.routine.module.text)
        return frame, stack

    def _add_site(self, site: int) -> None:
        instruction = int(self._core.rows(Table.SITES)[site]["instruction"])
        (loaded, step), (frame, stack) = self._step(instruction), self._describe(site)
        for file in {frame.file, *(other.file for other in stack if not other.toolkit)} - self._files:
            self.add_source(file, read_source(file))
        origin, facts, effect = step.origin, loaded.program.facts, step.effect or effect_of(step.origin)
        lineage = facts.lineages.get(origin) if step.effect is None or effect.engine == Engine.WARP else None
        calls = [(call.origin, inner.routine) for inner, call in pairwise(self._path(site))]
        self._writer.add(
            "sites",
            site=site,
            instruction=instruction,
            opcode=origin.opcode,
            op=effect.op,
            semantics=effect.semantics,
            scope=effect.scope,
            bytes=effect.bytes,
            element_bytes=effect.element_bytes,
            engine=effect.engine,
            proxy=effect.proxy,
            file=frame.file,
            line=frame.line,
            stack=[vars(other) for other in stack],
            module=self.module_id(step.routine.module),
            ptx_line=origin.line,
            aligned=effect.aligned,
            parameters=self._parameters(step),
            noncoherent=effect.noncoherent,
            pooled=origin in facts.pooled,
            **vars(facts.reading(origin, calls[::-1])),
            **(loaded.columns_of(lineage) if lineage else {}),
        )

    def _parameters(self, step: Step) -> list[int] | None:
        function = step.routine.function
        if not function.is_entry:
            return None
        if function not in self._pointers:
            self._pointers[function] = Pointers(function.body.instructions)
        return self._pointers[function].parameters(step.origin, function.parameters)

    def add_source(self, file: str, text: str | None) -> None:
        if file not in self._files and text is not None:
            self._writer.add("sources", file=file, text=text)
        self._files.add(file)
