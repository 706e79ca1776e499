"""Compiles each form of each opcode once, into machine code that is kept in the cache."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from racetrace_collector.executor.op import Form
from racetrace_collector.executor.opcodes import describe
from racetrace_collector.ptx import modifiers
from racetrace_trace.system.cache import cache_entry, digest, digest_files, write_atomically
from racetrace_trace.system.log import log
from racetrace_trace.system.native import host_cpu

_CHECKSUM = len(digest())


class _Compiler:
    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        llvm.load_library_permanently("libm.so.6")
        self._machine = _target_machine()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
        here = Path(__file__).parent
        sources = [
            *(here / f"{name}.py" for name in ("abi", "handlers", "lanes", "op")),
            Path(modifiers.__file__),
            *here.glob("opcodes/*.py"),
        ]
        self._folder = cache_entry("handlers", digest(digest_files(sources), llvmlite.__version__, host_cpu()))

    def address(self, form: Form) -> int:
        symbol = f"op_{digest(repr(form))}"
        path = self._folder / symbol
        stored = path.read_bytes() if path.exists() else b""
        checksum, code = stored[:_CHECKSUM], stored[_CHECKSUM:]
        if checksum != digest(code).encode():
            log.debug("miss %s: compiling %s", path, form)
            code = self._compile(form, symbol)
            with suppress(OSError):  # A full or read-only cache only costs time.
                write_atomically(path, digest(code).encode() + code)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        return int(self._engine.get_function_address(symbol))

    def _compile(self, form: Form, symbol: str) -> bytes:
        module = llvm.parse_assembly(describe(form).finish(symbol))
        module.triple = self._machine.triple
        module.verify()  # Code generation aborts the process on invalid IR.
        return bytes(self._machine.emit_object(module))


def _target_machine() -> llvm.TargetMachine:
    return llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), opt=2, jit=True
    )


_compiler = cache(_Compiler)


@cache
def handler_address(form: Form) -> int:
    """Raises UnsupportedError or OperandError if the form has no meaning."""
    return _compiler().address(form)
