"""Turns the table in tcgen05_cases.txt into one CUDA program, with a kernel for each case.

Capitals are tensor memory tiles, `a b c s` shared tiles, `g` global memory, and `m n t` mbarriers.
`<-` overwrites, `+=` accumulates, and `//` separates roles. `wait*` has no fence after it.
"""

import re
from dataclasses import dataclass
from pathlib import Path

STEPS = {
    r"st (\w)": r"st(\1, VALUE)",
    r"ld (\w)": r"ld(\1)",
    r"ld (\w) into s": r"ld(\1, true)",
    r"wait::(ld|st)": r"wait_\1()",
    r"mma (\w)<-(\w),(\w)": r"mma(\1, \2, \3, false)",
    r"mma (\w)\+=(\w),(\w)": r"mma(\1, \2, \3, true)",
    r"cp (\w)<-(\w)": r"cp(\1, \2)",
    r"(commit|arrive|wait) (\w+)( \(count 2\))?": r"\1(\2)",
    r"wait\* (\w)": r"wait_unfenced(\1)",
    r"proxy": r"proxy()",
    r"st\.shared (\w)": r"fill(\1)",
    r"st\.shared (\w),(\w)": r"fill(\1); r.fill(\2)",
    r"st\.shared (\w),(\w),(\w)": r"fill(\1); r.fill(\2); r.fill(\3)",
    r"st\.global \(a's input\)": r"overwrite_input()",
    r"tma (\w)<-g on (\w)": r"tma_load(\1, \2)",
    r"tma g<-s, awaited": r"tma_store()",
    r"(alloc|dealloc) X": r"\1()",
}
NUMBERS = {"": "UNCHECKED", "42": "FORTY_TWO", "2": "TWO", "a.b": "AB", "1+a.b": "ONE_PLUS_AB", "a.b+a.c": "AB_AND_AC"}


@dataclass(frozen=True)
class Case:
    name: str
    operations: str
    verdict: str
    numbers: str = ""


LINES = Path(__file__).with_suffix(".txt").read_text().splitlines()
CASES = [Case(*line.split(" | ")) for line in LINES if not line.startswith("#")]


def role(case, operations):
    calls = []
    for step in operations.split("; "):
        (call,) = [match.expand(call) for pattern, call in STEPS.items() if (match := re.fullmatch(pattern, step))]
        stores = sum("st(" in earlier and "wait" not in earlier for earlier in calls)
        calls.append(f"r.{call.replace('VALUE', '42' if case.numbers == '42' else str(stores + 1))};")
    return " ".join(calls)


def program():
    kernels, launches = [], []
    for number, case in enumerate(CASES):
        roles, one_warp = case.operations.split(" // "), int(case.name.endswith("-warp"))
        body = "\n".join(f"    if (r.index == {index}) {{ {role(case, text)} }}" for index, text in enumerate(roles))
        settings = f"{one_warp}, {1 + ('count 2' in case.operations)}, {4 - ('alloc X' in case.operations)}"
        kernels.append(
            f"__global__ void case{number}(Data* data, const __grid_constant__ CUtensorMap map) {{\n"
            f"  play(data, &map, {settings}, [](Role& r) {{\n{body}\n  }});\n}}"
        )
        arguments = f"case{number}, {len(roles)}, {one_warp}, {NUMBERS[case.numbers]}"
        launches.append(f'  if (!strcmp(argv[1], "{case.name}")) return run_case({arguments});')
    return "\n".join(['#include "tcgen05.h"', *kernels, "int main(int, char** argv) {", *launches, "  return 2;\n}\n"])
