"""Numbers the probes, and describes in the trace those that a log names."""

from dataclasses import asdict, dataclass
from itertools import count

from racetrace_collector.executor.abi import Window
from racetrace_collector.nvbit.classify import plan, uncertainty
from racetrace_collector.nvbit.code import Code
from racetrace_collector.nvbit.probes import Action, Probe
from racetrace_collector.ptx.demangle import function_name
from racetrace_collector.ptx.effects import effect_of
from racetrace_collector.ptx.syntax import Instruction
from racetrace_collector.recording.locations import Frame, read_source, source_frame, user_frame
from racetrace_trace.vocabulary import Uncertain
from racetrace_trace.writer import TraceWriter

_NO_LINES = (
    "__syncwarp, volatile shared memory and cache operators in kernel {}, which its SASS does not show. "
    "Races that they could explain are listed as uncertain by --pedantic. Build it with -lineinfo"
)


@dataclass(frozen=True)
class _Function:
    code: Code
    uncertain: Uncertain | None
    instructions: dict[Instruction, int]
    """The copies that ptxas made of a PTX instruction share its number."""


class Sites:
    def __init__(self, writer: TraceWriter) -> None:
        self._writer = writer
        self.probes: dict[int, Probe] = {}
        self._functions: dict[int, _Function] = {}
        self._described: set[int] = set()
        self._files: set[str] = set()
        self._modules: dict[str, int] = {}
        self._next_module, self._next_site = count(), 0

    def add(self, code: Code) -> dict[int, Probe]:
        """Plans a function's probes, and returns them by their first site."""
        function, planned = _Function(code, uncertainty(code), {}), {}
        for probe in plan(code):
            planned[site := self._next_site] = probe
            self._functions[site] = function
            self._next_site += len(probe.effects)
            if probe.origin:
                function.instructions.setdefault(probe.origin, site)
        self.probes |= planned
        return planned

    def place(self, site: int) -> str:
        frame = self._frames(site)[0]
        return f"{frame.file}:{frame.line}"

    def describe(self, site: int) -> None:
        probe, function = self.probes[site], self._functions[site]
        if site in self._described or probe.action == Action.TARGET:
            return
        self._described.add(site)
        (frame, stack), code, origin = self._frames(site), function.code, probe.origin
        for file in {frame.file, *(other.file for other in stack if not other.toolkit)} - self._files:
            self._files.add(file)
            if (text := read_source(file) if probe.sass.source else _listing(code)) is not None:
                self._writer.add("sources", file=file, text=text)
        if function.uncertain:
            self._writer.add_unchecked(_NO_LINES.format(function_name(code.name)))
        for part, effect in enumerate(probe.effects):
            facts = asdict(effect)
            del facts["window"]
            self._writer.add(
                "sites",
                **facts,
                site=site + part,
                instruction=function.instructions[origin] if origin else site,
                opcode=origin.opcode if origin else probe.sass.opcode.lower(),
                file=frame.file,
                line=frame.line,
                stack=[asdict(other) for other in stack],
                module=self._module(code),
                ptx_line=origin and origin.line,
                **(vars(code.facts.reading_anywhere(origin)) if origin else {}),
                inputs=origin and _inputs(function, origin),
                pooled=origin and origin in code.facts.pooled,
                uncertain=function.uncertain,
            )

    def _frames(self, site: int) -> tuple[Frame, list[Frame]]:
        """Without line information, the SASS is the source."""
        sass, code = self.probes[site].sass, self._functions[site].code
        name = function_name(code.name)
        stack = [source_frame(file, line, 0, name) for file, line in sass.source]
        stack = stack or [Frame(f"{code.name}.sass", code.index(sass) + 1, 0, name, False)]
        return user_frame(stack, ()), stack

    def _module(self, code: Code) -> int | None:
        if (module := code.module) and module.text not in self._modules:
            number = self._modules[module.text] = next(self._next_module)
            self._writer.add("modules", module=number, name=module.name, target=module.target, ptx=module.text)
        return self._modules[module.text] if module else None


def _inputs(function: _Function, store: Instruction) -> list[int] | None:
    """Unknown if ptxas merged one of the loads into another."""
    if (loads := function.code.facts.inputs.get(store)) is None:
        return None
    loads = [load for load in loads if "const" not in load.modifiers and effect_of(load).window != Window.PARAM]
    numbers = [function.instructions[load] for load in loads if load in function.instructions]
    return numbers if len(numbers) == len(loads) else None


def _listing(code: Code) -> str:
    return "\n".join(
        f"/*{sass.offset:04x}*/ {f'@{sass.guard} ' * bool(sass.guard)}{sass.opcode} {', '.join(sass.operands)}"
        for sass in code.instructions
    )
