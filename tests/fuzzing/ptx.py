"""Mutants of PTX, which are parsed, linked and run for a few steps. Some of their traces are analyzed too."""

import random
import re
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path

from engine_kernels import DECLARATIONS, SETUP
from harness import SAMPLES, ptx_kernel
from racetrace_analyzer.checks.analysis import analyze
from racetrace_analyzer.explain import explain
from racetrace_analyzer.findings import SEARCH_FAILED
from racetrace_collector.collect import collect
from racetrace_collector.executor.lowering.table import LOWERINGS
from racetrace_collector.executor.opcodes.registry import DESCRIPTIONS
from racetrace_collector.frontends.nvcc import build
from racetrace_collector.options import Build, Options, SingleLaunch
from racetrace_collector.ptx.parser import parse_module
from racetrace_trace.consistency import check_consistency
from racetrace_trace.errors import RacetraceError
from racetrace_trace.reader import open_trace

STATEMENTS = Path(__file__).with_name("statements.txt").read_text().splitlines()
_MODULE = f"""{DECLARATIONS} .extern .shared .align 16 .b8 dynamic[];
.file 1 "a\\303\\251.cu"
.section .debug_str {{ $L__name: .b8 95, 102, 0 }}
.const .u32 table[2][2] = {{{{1}}, {{2, 3}}}}; .global .b8 format[8] = {{37, 100, 37, 115}};
.global .u64 pointer = generic(format) + 4; .global .attribute(.managed) .f32 scale = 1.5;
.extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);
.extern .func (.param .b64 r) malloc(.param .b64 n); .extern .func free(.param .b64 p);
.func (.reg .b32 y) twice(.reg .b32 x) {{ shl.b32 y, x, 1; ret; }}"""
_COMPILED = {
    "assert_race": "sm_80",
    "last_block_sum": "sm_80",
    "softmax_backward": "sm_80",
    "cp_async_gemm": "sm_80",
    "wgmma_gemm": "sm_90a",
    "tcgen05_gemm": "sm_100a",
}
_TOKEN = re.compile(r'\s+|//.*|"[^"\n]*"|[%$.]?\w+(?:::\w+)*|.')
_EDGES = [str(2**bits + step) for bits in (0, 4, 5, 7, 8, 10, 16, 20, 24, 31, 32, 35, 63, 64) for step in (-1, 0)]
_NUMBERS = [*_EDGES, "-1", "-16", "-2147483648", "1e999", "0.5", "0f7FC00000", "0d7FF0000000000000", "0x", "09"]
_OPERANDS = ["_", "{}", "{%t, %t}", "[%g]", "[0]", "!%p0", "%p0", "%h1", "%tid.x", "s", "s+4", "k", "g", "twice"]
_NOISE = ["\0", "é", '"', "/*", "//", "\\", "\r", "{", "}", "(", "[", "@", "|", "<", "\ufeff"]


def _kind(token):
    return "0" if token[0].isdigit() else "a" if token[0].isalpha() else token[0] if len(token) > 1 else ";"


def _by_kind(tokens):
    kinds = defaultdict(list)
    for token in filter(str.strip, tokens):
        kinds[_kind(token)].append(token)
    return kinds


_WORDS = _by_kind(
    _TOKEN.findall(" ".join([_MODULE, *STATEMENTS, *re.findall(r"\w+", str([*LOWERINGS, *DESCRIPTIONS]))]))
)


def mutate(text, rng):
    """Most changes keep a token's kind, so that the mutant gets past the parser."""
    tokens = _TOKEN.findall(text)
    own = _by_kind(tokens)
    places = [index for index, token in enumerate(tokens) if token.strip() and not token.startswith("//")]
    words = [index for index in places if _kind(tokens[index]) != ";"]
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        if rng.random() < 0.1:
            index = rng.choice(places)
            tokens[index] = rng.choice(["", tokens[index] * 2, rng.choice(_NOISE), tokens[rng.choice(places)]])
        elif token := tokens[index := rng.choice(words)]:
            kind = _kind(token)
            alike = [rng.choice(own[kind] or [""]), rng.choice(_WORDS[kind] or [""])]
            others = {
                "0": [*rng.choices(_NUMBERS, k=5), rng.choice(_OPERANDS)],
                ".": ["", token + alike[1]],
                "%": [rng.choice(_NUMBERS), rng.choice(_OPERANDS)],
            }
            tokens[index] = rng.choice(alike + others.get(kind, []))
    return "".join(tokens)


def written_case(seed, folder):
    rng = random.Random(seed)
    lines, module, whole = rng.sample(STATEMENTS, rng.choice([1, 1, 2])), _MODULE, False
    match rng.randrange(10):
        case 0:
            whole = True
        case 1:
            module = mutate(module, rng)
        case _:
            lines[0] = mutate(lines[0], rng)
    text = ptx_kernel("\n".join([f".local .align 8 .b8 stack[16]; {SETUP}bar.sync 0;", *lines]), "sm_100a", module)
    blocks, threads = rng.choice("112"), "128" if "wgmma" in text else rng.choice(["32", "32", "40", "64"])
    launch = SingleLaunch(None, blocks, threads, 64, blocks)
    return _run(mutate(text, rng) if whole else text, ["zeros:4096"], launch, seed, folder)


@cache
def _compiled(name):
    text = build(SAMPLES / f"{name}.cu", _COMPILED[name], Build(), ptx_only=True).read_text()
    entry = next(iter(parse_module(name, text).entries.values()))
    sizes = [parameter.bytes for parameter in entry.parameters]
    arguments = ["zeros:1048576" if size == 8 else "bytes:" + (64).to_bytes(size, "little").hex() for size in sizes]
    return text, entry.name, arguments


def compiled_case(seed, folder):
    rng = random.Random(seed)
    text, entry, arguments = _compiled(rng.choice(list(_COMPILED)))
    return _run(mutate(text, rng), arguments, SingleLaunch(entry, "2", "128", 32768), seed, folder)


def _run(text, arguments, launch, seed, folder):
    (folder / "mutant.ptx").write_bytes(text.encode())
    options = Options(launch=launch, max_steps=5000, quiet=True)
    try:
        collect(str(folder / "mutant.ptx"), arguments, folder / "trace", options)
    except RacetraceError:
        return "refused"
    if seed % 16:
        return "ran"
    check_consistency(trace := open_trace(folder / "trace"))
    report = analyze(trace)
    for finding in explain(trace, replace(report, findings=report.findings[:1])).findings if seed % 64 == 0 else ():
        assert not (finding.no_fix or "").startswith(SEARCH_FAILED), finding.no_fix
    return "analyzed"
