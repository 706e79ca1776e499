"""Prints docs/supported.md from the tables that the executor and the stand-in libraries run on."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable

from racetrace_collector.cuda.names import base_name
from racetrace_collector.executor.linker import CONTROL_FLOW
from racetrace_collector.executor.lowering.table import LOWERINGS
from racetrace_collector.executor.opcodes.registry import DESCRIPTIONS
from racetrace_collector.executor.services import BUILT_INS
from racetrace_collector.standin.calls import ENTRIES
from racetrace_collector.standin.symbols import DRIVER, RUNTIME

_HEAD = """# Supported API and instructions

`make docs` generates this page from the code. Any other call returns `cudaErrorNotSupported`, and any other instruction
stops its launch if it is reached. Both make the run incomplete. `racetrace doctor PROGRAM` lists those in a program.
[Executor](executor.md) names the forms of these instructions that do not run.
"""
_FAMILIES = {
    **dict.fromkeys(("lowering", "warp"), "memory, barriers and warps"),
    **dict.fromkeys(("copies", "bulk"), "asynchronous copies"),
    **dict.fromkeys(("matrix", "wmma", "wgmma", "tensor_cores", "tensor_memory"), "tensor cores"),
    "floating": "floating point",
}


def _cell(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(set(names)))


def _api_rows() -> list[str]:
    """A call stands for its revisions and its per-thread forms."""
    chapters: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for column, symbols in enumerate((RUNTIME, DRIVER)):
        for name in map(base_name, symbols):
            if name in ENTRIES and not name.startswith("__") and "ExportTable" not in name:
                chapter = ENTRIES[name].function.__module__.rpartition(".")[2].replace("_", " ").capitalize()
                chapters[chapter][column].append(re.sub(r"_v\d$", "", name))
    return [
        f"| {chapter} | {_cell(runtime)} | {_cell(driver)} |" for chapter, (runtime, driver) in sorted(chapters.items())
    ]


def _instruction_rows() -> list[str]:
    families: dict[str, set[str]] = defaultdict(set, {"control flow": set(CONTROL_FLOW)})
    tables = [*((name, function) for (name, _), function in DESCRIPTIONS.items()), *LOWERINGS.items()]
    for name, function in tables:
        if not name.startswith("_") and (name not in LOWERINGS or LOWERINGS[name] is function):
            family = function.__module__.rpartition(".")[2]
            families[_FAMILIES.get(family, family.replace("_", " "))].add(name)
    return [f"| {family.capitalize()} | {_cell(names)} |" for family, names in sorted(families.items())]


def page() -> str:
    functions = textwrap.fill(f"Kernels may also call {_cell(BUILT_INS)}.", 120)
    lines = [_HEAD, "## API", "", "| Topic | Runtime | Driver |", "|-|-|-|", *_api_rows(), ""]
    lines += ["## PTX", "", "| Family | Instructions |", "|-|-|", *_instruction_rows(), "", functions]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
