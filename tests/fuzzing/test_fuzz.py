"""The first few mutants. `make fuzz` runs many more."""

import pytest

from fuzzing.runner import FAILED, fuzz


@pytest.mark.parametrize("target, count, expected", [("ptx", 100, {"ran", "refused"}), ("traces", 7, {"refused"})])
def test_mutants_run_or_get_a_clear_message(target, count, expected):
    outcomes = fuzz(target, 1, count)
    assert FAILED not in outcomes
    assert set(outcomes) >= expected | {"analyzed"}


@pytest.mark.parametrize(
    "declarations, body, code",
    [
        (".global .b8 a = 0f7FC00000;", "", 0),
        ("", "fma.rn.b32.f32 %r1, %t, %t, %t;", 3),
        ("", "cp.async.cg.shared.global [s], [%g], 16, -16;", 1),
        ("", f"wmma.load.c.sync.aligned.row.m16n16k16.shared.f16 {{%r1, %r2, %r3, %r4}}, [s], {2**63 + 16};", 0),
    ],
)
def test_what_longer_runs_have_found(shop, declarations, body, code):
    assert shop.ptx(body, block=32, declarations=declarations).report.exit_code == code
