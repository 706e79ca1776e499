"""Has cuda-python compile with line information, and take PTX where it asks for a cubin. The driver does the rest."""

import dataclasses
import sys
from typing import Any

from ..embedded_source import located


def _hook_bindings(nvrtc: Any) -> None:
    create, build = nvrtc.nvrtcCreateProgram, nvrtc.nvrtcCompileProgram

    def create_located(src: bytes, name: bytes, *headers: Any, **keywords: Any) -> Any:
        source = located(bytes(src).decode(errors="replace"), (name or b"").decode(errors="replace"))
        return create(source.encode(), name, *headers, **keywords)

    def build_with_lines(prog: Any, numOptions: int, options: Any) -> Any:
        given = list(options or ())[:numOptions]
        if not {b"-lineinfo", b"--generate-line-info", b"-G", b"--device-debug"} & set(given):
            given.append(b"-lineinfo")
        return build(prog, len(given), given)

    nvrtc.nvrtcCreateProgram, nvrtc.nvrtcCompileProgram = create_located, build_with_lines
    nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN = nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX


def _hook_core(core: Any) -> None:
    """It calls NVRTC from compiled code."""

    class Program(core.Program):
        def __init__(self, code: Any, code_type: str, options: Any = None) -> None:
            if isinstance(code, str) and code_type.lower() == "c++":
                options = core.ProgramOptions(**options) if isinstance(options, dict) else options
                options = options or core.ProgramOptions()
                code, options = located(code, options.name or ""), dataclasses.replace(options, lineinfo=True)
            super().__init__(code, code_type, options)
            self._from_source = code_type.lower() == "c++"

        def compile(self, target_type: str, *arguments: Any, **keywords: Any) -> Any:
            wanted = "ptx" if self._from_source and target_type == "cubin" else target_type
            return super().compile(wanted, *arguments, **keywords)

    core.Program = Program


_pending = {"cuda.bindings.nvrtc": _hook_bindings, "cuda.core": _hook_core}


def install() -> None:
    for name, marker in (("cuda.bindings.nvrtc", "nvrtcCompileProgram"), ("cuda.core", "Program")):
        if name in _pending and hasattr(sys.modules.get(name), marker):
            _pending.pop(name)(sys.modules[name])
