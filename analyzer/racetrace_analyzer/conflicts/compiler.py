"""Compiles the sweep with numba, to object code that needs neither numba nor Python."""

import inspect
from typing import Any

import llvmlite.binding as llvm
import numba
from numba import carray, types
from numba.extending import register_jitable

from racetrace_analyzer.conflicts import precedence, sweep
from racetrace_analyzer.conflicts.precedence import Order
from racetrace_analyzer.conflicts.sweep import advance


def _table(data: Any, sizes: Any, index: int) -> Any:
    return carray(data[index], (sizes[2 * index], sizes[2 * index + 1]))


def _list(data: Any, sizes: Any, index: int) -> Any:
    return carray(data[index], sizes[2 * index])


def _entry(data: Any, sizes: Any, depth: int) -> None:
    """The arrays are the arguments of `advance`, with those of the Order last."""
    advance(
        _table(data, sizes, 0),
        _table(data, sizes, 1),
        _table(data, sizes, 2),
        _table(data, sizes, 3),
        Order(
            _table(data, sizes, 10),
            _table(data, sizes, 11),
            _table(data, sizes, 12),
            _list(data, sizes, 13),
            _table(data, sizes, 14),
            depth,
        ),
        _table(data, sizes, 4),
        _table(data, sizes, 5),
        _table(data, sizes, 6),
        _table(data, sizes, 7),
        _list(data, sizes, 8),
        _list(data, sizes, 9),
    )


def object_code(machine: llvm.TargetMachine, symbol: str) -> bytes:
    for function in filter(inspect.isfunction, {**vars(precedence), **vars(sweep)}.values()):
        # Counting references to the arrays would take most of the time.
        register_jitable(_nrt=False, forceinline=True)(function)
    for helper in (_table, _list):
        register_jitable(forceinline=True)(helper)
    words = types.CPointer(types.int64)
    compiled = numba.cfunc(types.void(types.CPointer(words), words, types.int64))(_entry)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.get_function(compiled.native_name).name = symbol
    # numba's own helpers free memory and raise errors. The sweep does neither, but the loader wants every name defined.
    helpers = [f.name for f in module.functions if f.is_declaration and f.name.startswith(("NRT_", "numba_"))]
    stubs = "".join(f"define void @{name}() {{ call void @llvm.trap()\n unreachable }}\n" for name in helpers)
    module.link_in(llvm.parse_assembly(f"{stubs}declare void @llvm.trap()"))
    return bytes(machine.emit_object(module))
