"""The sweep as machine code. It is kept in the cache, because even importing numba takes a good part of a second."""

import ctypes
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from racetrace_analyzer.conflicts.precedence import Order, Table
from racetrace_trace import vocabulary
from racetrace_trace.errors import RacetraceError
from racetrace_trace.system.cache import cache_entry, digest, digest_files, holds_build, store_build

_SYMBOL = "racetrace_sweep"
_SOURCES = ("columns.py", "compiled.py", "compiler.py", "precedence.py", "sweep.py", "../ordering/clocks.py")
_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


def advance(rows: Table, spans: Table, offsets: Table, sites: Table, order: Order, *rest: Table) -> None:
    """As `sweep.advance`."""
    arrays = (rows, spans, offsets, sites, *rest, *order[:-1])
    assert all(array.dtype == np.int64 and array.flags.c_contiguous for array in arrays)
    data = np.array([array.ctypes.data for array in arrays], np.uintp)
    sizes = np.array([(array.shape[0], array.shape[-1]) for array in arrays], np.int64)
    _ENTRY(_engine().get_function_address(_SYMBOL))(data.ctypes.data, sizes.ctypes.data, order.depth)


def is_ready() -> bool:
    """Whether `advance` can start without compiling."""
    return _engine.cache_info().currsize > 0 or _cached_code() is not None


@cache
def _engine() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The code is for any processor of this kind, since a cache may be shared between machines.
    machine = llvm.Target.from_default_triple().create_target_machine(opt=3, jit=True)
    if (code := _cached_code()) is None:
        from racetrace_analyzer.conflicts.compiler import object_code

        code = object_code(machine, _SYMBOL)
        with suppress(RacetraceError):  # A cache that cannot be used only costs time.
            store_build(_path(), code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def _cached_code() -> bytes | None:
    with suppress(OSError, RacetraceError):
        return path.read_bytes() if holds_build(path := _path()) else None
    return None


def _path() -> Path:
    return cache_entry("sweep", _key()) / "sweep.o"


@cache
def _key() -> str:
    sources = digest_files([Path(vocabulary.__file__), *(Path(__file__).parent / name for name in _SOURCES)])
    return digest(sources, os.uname().machine)
