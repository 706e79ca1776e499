import re

import pytest

from harness import ptx_kernel
from racetrace_collector.ptx.parser import parse_module
from racetrace_collector.ptx.syntax import Immediate, Initializer, PtxError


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
