import random
import re

import pytest

from harness import ptx_kernel
from racetrace_collector.options import SingleLaunch
from racetrace_collector.ptx.parser import parse_module
from racetrace_collector.ptx.syntax import Immediate, Initializer, PtxError
from racetrace_trace.errors import RacetraceError


def instructions(text):
    return parse_module("m.ptx", text).functions["k"].body.instructions


def test_inner_scopes_reuse_names_and_labels():
    *_, first, _, second, _ = instructions(ptx_kernel("{ .reg .pred p; L: @p bra L; ret; }\n" * 2))
    assert first.guard is not second.guard
    assert second.operands[0].index == first.operands[0].index + 2


def test_initial_values():
    declarations = """
.global .u32 grid[2][3] = {{1}, {010, 0x10, -(2 << 3)}};
.global .u64 pointer = generic(grid) + 4;
.global .u8 packed[] = {0xFF00(grid), 7};
"""
    variables = parse_module("m.ptx", ptx_kernel("", declarations=declarations)).variables
    assert [element.value for element in variables["grid"].initial] == [1, 0, 0, 8, 16, -16]
    assert variables["pointer"].initial == (Initializer("grid", 4),)
    assert (variables["packed"].bytes, variables["packed"].initial) == (2, (Initializer("grid", 0, 1), Immediate(7)))


def test_line_ends_byte_order_mark_and_comments_change_nothing():
    clean = ptx_kernel("add.u32 %r1, %t, 1;\nret;")
    dressed = "\ufeff" + clean.replace("add.u32", '/* é { " */ add.u32').replace("\n", " // 注釈 }\r\n")
    assert [(i.opcode, i.line) for i in instructions(dressed)] == [(i.opcode, i.line) for i in instructions(clean)]


@pytest.mark.parametrize(
    "line, problem",
    [
        ("add.u32 %r1, %t, 1\nret;", "expected `;`"),
        ("add.u32 %r1, %r99, 1;", "`%r99` is not declared"),
        ("bra nowhere;", "`nowhere` is not declared"),
        ("add.u32 %r1, %t;", "takes 3 operands, not 2"),
        ("add.u32 7, %t, 1;", "cannot write"),
        ("@%r1 ret;", "not a predicate"),
        ("ld.u32 %r1, %g;", "address in brackets"),
        ("ld.v2.u32 {%r1}, [%g];", "needs 2 values"),
        (".reg .b33 x;", "unknown type"),
        ("mov.u32 %r1, 1 / 0;", "division by zero"),
        ("mov.u32 %r1, " + "(" * 500 + "1" + ")" * 500 + ";", "nests deeper"),
    ],
)
def test_malformed_ptx_names_its_line(shop, line, problem):
    number = ptx_kernel("HERE").split("\n").index("HERE") + 1
    with pytest.raises(PtxError, match=rf"\.ptx:{number}: malformed PTX: .*{re.escape(problem)}"):
        shop.ptx(line)
    assert not list(shop.folder.glob("*.trace"))


SEED_PROGRAM = ptx_kernel(
    """.local .align 8 .b8 stack[16]; .param .b32 a; .param .b32 r;
.loc 1 5 3
mad.wide.u32 %d1, %t, 16, %g; setp.lt.u32 %p1, %t, 20;
again: @%p1 ld.global.v2.u32 {%r1, %r2}, [%d1+8]; st.local.u32 [stack+4], %r1;
shfl.sync.down.b32 %r3|%p2, %r1, 1, 31, -1; st.param.b32 [a], %r3; call (r), twice, (a); ld.param.b32 %r4, [r];
atom.shared.add.u32 %r5, [s+4], %r4; cvt.rn.f32.u32 %r6, %r5; bar.sync 0; mov.b64 %d2, {%r5, %r6};
add.u32 %r7, %r7, 1; setp.lt.u32 %p3, %r7, 2; @%p3 bra again;""",
    declarations='.file 1 "a.cu"\n.global .u32 table[2] = {1, 2};\n'
    ".func (.reg .b32 y) twice(.reg .b32 x) { shl.b32 y, x, 1; ret; }",
)


def test_mutated_ptx_runs_or_gets_a_clear_message(shop):
    tokens, outcomes = re.findall(r"\s+|[%$]?\w+|.", SEED_PROGRAM), set()
    words = [token for token in tokens if token.strip()]
    for seed in range(400):
        rng, mutant = random.Random(seed), list(tokens)
        index = rng.choice([i for i, token in enumerate(tokens) if token.strip()])
        alike = [
            word
            for word in words
            if (word[0].isdigit(), word[0].isalpha(), word[0] == "%")
            == (tokens[index][0].isdigit(), tokens[index][0].isalpha(), tokens[index][0] == "%")
        ]
        mutant[index] = rng.choice(["", rng.choice(words), "99999999999", *rng.choices(alike, k=3)])
        path = shop.folder / "mutant.ptx"
        path.write_text("".join(mutant))
        try:
            shop.collect(path, "zeros:1024", launch=SingleLaunch(None, "1", "40"), max_steps=5000)
            outcomes.add("ran")
        except RacetraceError:
            outcomes.add("refused")
    assert outcomes == {"ran", "refused"}
