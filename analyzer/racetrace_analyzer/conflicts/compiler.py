"""Compiles the sweep with numba, to object code that needs neither numba nor Python."""

import inspect
from typing import Any

import llvmlite.binding as llvm
import numba
from numba import carray, types
from numba.extending import register_jitable

from racetrace_analyzer.conflicts import histories, precedence, sweep, tables
from racetrace_analyzer.conflicts.sweep import advance
from racetrace_analyzer.conflicts.tables import Given, Order, Work, layout

_ROW, _PIECE, _SITE = map(layout, (tables.Row, tables.Piece, tables.SiteFacts))
_STATE, _CLOCK, _NODE, _LEAF = map(layout, (tables.State, tables.Clock, tables.Node, tables.Leaf))
_SPAN, _CELL, _HISTORY, _ENTRY = map(layout, (tables.Span, tables.Cell, tables.History, tables.Entry))
_RESULT, _REFERENCE, _PROGRESS = map(layout, (tables.Result, tables.Reference, tables.Progress))


def _entry(addresses: Any, sizes: Any, depth: int) -> None:
    order = Order(
        states=carray(addresses[3], sizes[3], _STATE),
        clocks=carray(addresses[4], sizes[4], _CLOCK),
        nodes=carray(addresses[5], sizes[5], _NODE),
        leaf_places=carray(addresses[6], sizes[6], _REFERENCE),
        leaves=carray(addresses[7], sizes[7], _LEAF),
        depth=depth,
    )
    given = Given(
        rows=carray(addresses[0], sizes[0], _ROW),
        pieces=carray(addresses[1], sizes[1], _PIECE),
        sites=carray(addresses[2], sizes[2], _SITE),
        order=order,
    )
    work = Work(
        spans=carray(addresses[8], sizes[8], _SPAN),
        cells=carray(addresses[9], sizes[9], _CELL),
        histories=carray(addresses[10], sizes[10], _HISTORY),
        entries=carray(addresses[11], sizes[11], _ENTRY),
        results=carray(addresses[12], sizes[12], _RESULT),
        rivals=carray(addresses[13], sizes[13], _REFERENCE),
        partners=carray(addresses[14], sizes[14], _REFERENCE),
        progress=carray(addresses[15], 1, _PROGRESS)[0],
    )
    advance(given, work)


def object_code(machine: llvm.TargetMachine, symbol: str) -> bytes:
    for function in filter(inspect.isfunction, {**vars(precedence), **vars(histories), **vars(sweep)}.values()):
        # Counting references to the arrays would take most of the time.
        register_jitable(_nrt=False, forceinline=True)(function)
    signature = types.void(types.CPointer(types.voidptr), types.CPointer(types.int64), types.int64)
    compiled = numba.cfunc(signature)(_entry)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.get_function(compiled.native_name).name = symbol
    # numba's own helpers free memory and raise errors. The sweep does neither, but the loader wants every name defined.
    helpers = [f.name for f in module.functions if f.is_declaration and f.name.startswith(("NRT_", "numba_"))]
    stubs = "".join(f"define void @{name}() {{ call void @llvm.trap()\n unreachable }}\n" for name in helpers)
    module.link_in(llvm.parse_assembly(f"{stubs}declare void @llvm.trap()"))
    return bytes(machine.emit_object(module))
