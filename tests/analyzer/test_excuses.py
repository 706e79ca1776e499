"""What earns a race a milder grade, and what only seems to."""

from collections import defaultdict
from dataclasses import replace

import pytest

from engine_kernels import check, wait
from engine_steps import ALLOCATE, COMMIT, FREE
from harness import PROGRAMS
from python_programs import PYTHON_PROGRAMS, run_script
from racetrace_trace.writer import TraceWriter

SEED, LOAD, STORE = "data-race seed swap", "data-race load", "data-race store"
VERDICTS = {
    "error data-race over": "unread_add unread_exchange unread_after_a_call unread_beside_a_read_one",
    "warning data-race read write": "peek_beside_a_poll work_queue work_queue_until_equal first_to_claim",
    "warning data-race clear read": "test_then_set",
    "warning data-race read set": "test_then_set",
    f"pedantic {SEED}": "seed_of_a_double seed_read_each_turn volatile_seed",
    f"error {SEED}": "seed_kept seed_decides seed_of_another_word",
    "error data-race swap": "seed_of_one_attempt",
    f"pedantic {LOAD}": "unused_after_a_shuffle unused_after_a_call",
    f"error {LOAD}": """used_by_shuffle used_by_vote used_by_match used_by_redux used_by_mma used_by_call
        used_by_pointer used_by_local used_by_carry""",
    f"pedantic {STORE}": """constant_under_a_branch constant_at_a_loaded_address common_sum common_sum_under_a_branch
        common_lookup reduced_in_a_loop reduced_down_and_broadcast reduced_at_a_barrier replicated_product""",
    f"warning {STORE}": """chosen_by_a_branch counted looked_up from_constant_memory from_an_earlier_turn
        through_a_pointer through_an_array beside_a_reduction from_a_neighbour parts_of_a_product
        products_of_other_inputs tiles_of_other_inputs""",
}
"""The kernels that draw each verdict. All others draw none."""


def assert_verdicts(run, expected):
    found = defaultdict(set)
    for finding in run.report.findings:
        (verdict,) = replace(run, report=replace(run.report, findings=(finding,))).verdicts(pedantic=True)
        found[verdict].add(finding.kernel)
    assert run.report.gaps == ()
    assert found == {verdict: set(kernels.split()) for verdict, kernels in expected.items()}


@pytest.mark.parametrize("flags", [(), pytest.param(("-G",), marks=pytest.mark.slow)], ids=["optimised", "debug"])
def test_each_kernel_gets_its_grade(shop, flags):
    assert_verdicts(shop.run(PROGRAMS / "excuses.cu", flags=flags), VERDICTS)


TRITON_VERDICTS = {
    "pedantic data-race load store": """replica_in_other_warps replica_in_other_lanes replica_in_a_scan
        replica_under_a_logarithm seed""",
    "error data-race load store": "replica_that_is_used unread_add",
    f"pedantic {STORE}": "same_in_each_program",
    f"warning {STORE}": "from_an_earlier_turn looked_up products_of_other_inputs",
}


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_each_triton_kernel_gets_its_grade(shop, arch):
    assert_verdicts(run_script(shop, PYTHON_PROGRAMS / "triton_excuses.py", arch=arch), TRITON_VERDICTS)


def spin(load="ld.volatile.global.u32 %r1, [%g];", test="setp.eq.u32 %p1, %r1, 0;"):
    return f"again: {load} {test} @%p1 bra again;"


@pytest.mark.parametrize(
    "loop, polls",
    [
        (spin("atom.global.cas.b32 %r1, [%g], 0, 1;", "setp.gt.u32 %p1, %r1, 1;"), True),
        (spin("atom.global.exch.b32 %r1, [%g], 1;", "setp.gt.u32 %p1, %r1, 1;"), True),
        (spin("atom.global.add.u32 %r1, [%g], 0;", "setp.gt.u32 %p1, %r1, 1;"), True),
        (spin("atom.global.add.u32 %r1, [%g], 1;", "setp.lt.u32 %p1, %r1, 9;"), False),
        (spin("atom.global.add.u32 %r1, [%g], 1;", "setp.gt.u32 %p1, %r1, 0; @%p1 red.global.add.u32 [%g], -1;"), True),
        (spin("mov.u32 %r2, %r1; atom.global.cas.b32 %r1, [%g], %r2, 7;", "setp.ne.u32 %p1, %r1, %r2;"), False),
        (spin("and.b32 %r2, %r1, 1; atom.global.cas.b32 %r1, [%g], %r2, 7;", "setp.ne.u32 %p1, %r1, %r2;"), True),
    ],
    ids=["swap lock", "exchange lock", "look", "work queue", "semaphore", "retry", "wait for a clear bit"],
)
def test_an_atomic_polls_only_if_it_waits_for_another_thread(shop, loop, polls):
    run = shop.ptx(f"mov.u32 %r1, 0; {loop}", block=1)
    assert run.query("SELECT polls FROM sites WHERE op = 'atomic'") == [(polls,)]


def test_polling_excuses_and_orders_launches_as_it_does_blocks(shop):
    run = shop.run(PROGRAMS / "polling_streams.cu")
    warnings = {finding.kernel for finding in run.report.findings if finding.severity == "warning"}
    assert warnings == {"peek", "test_then_set"}
    assert [verdict for verdict in run.verdicts() if "error" in verdict] == ["error data-race fill use"]


PEEK_BESIDE_A_POLL = f"""
setp.eq.u32 %p0, %b, 0; @%p0 st.volatile.global.u32 [%g], 1;  // [write]
setp.eq.u32 %p0, %b, 1; @%p0 ld.volatile.global.u32 %r2, [%g];  // [read]
@%p0 st.global.u32 [%g+64], %r2;
setp.ne.u32 %p0, %b, 2; @%p0 ret;
{spin()}
"""


def test_a_trace_without_the_later_facts_is_graded_as_the_first_format_was(shop, monkeypatch):
    assert shop.ptx(PEEK_BESIDE_A_POLL, grid=3, block=1).verdicts() == ["warning data-race read write"]
    add = TraceWriter.add
    monkeypatch.setattr(TraceWriter, "add", lambda self, table, **row: add(self, table, **row | {"seeds": None}))
    assert shop.ptx(PEEK_BESIDE_A_POLL, grid=3, block=1).verdicts() == []


@pytest.mark.parametrize("user, severity", [(0, "pedantic"), (32, "error")])
def test_a_matrix_operand_is_unused_in_a_warp_that_drops_its_product(shop, user, severity):
    body = f"""
setp.eq.u32 %p0, %t, 0;
@%p0 st.shared.u32 [%s], 1;  // [write]
bar.warp.sync -1;
and.b32 %r0, %t, 7; mad.lo.u32 %r0, %r0, 16, %s;
ldmatrix.sync.aligned.m8n8.x1.shared.b16 {{%r1}}, [%r0];  // [read]
setp.eq.u32 %p1, %t, {user + 20};
@%p1 st.global.u32 [%g], %r1;
"""
    assert shop.ptx(body).verdicts(pedantic=True) == [f"{severity} data-race read write"]


@pytest.mark.parametrize(
    "arm, user, severity",
    [
        ("mov.u32 %r2, 7;", 0, "pedantic"),
        ("mov.u32 %r2, 7;", 32, "error"),
        ("@%p0 bra done; mov.u32 %r2, 7;", 0, "pedantic"),
        ("@%p0 bra done; mov.u32 %r2, 7;", 32, "error"),
        ("mov.u32 %r2, 7; setp.eq.u32 %p3, %r2, 7; @%p3 bra done; mov.u32 %r2, 8;", 32, "error"),
        ("st.global.u32 [%g+128], 1;", 0, "error"),
        ("activemask.b32 %r2;", 0, "error"),
        ("ret;", 0, "error"),
        ("again: bra again;", 0, "error"),
    ],
)
def test_a_branch_that_only_chooses_a_value_is_no_use_of_its_condition(shop, arm, user, severity):
    """No thread takes the arm."""
    body = f"""
mov.u32 %r1, 0; mov.u32 %r2, 0; setp.eq.u32 %p0, %t, 0; setp.eq.u32 %p1, %t, 32; setp.eq.u32 %p2, %t, {user};
@%p0 st.global.u32 [%g], 1;  // [write]
@%p1 ld.global.u32 %r1, [%g];  // [read]
setp.ne.u32 %p4, %r1, 5; @%p4 bra done;
{arm}
done: @%p2 st.global.u32 [%g+64], %r2;
"""
    assert shop.ptx(body).verdicts(pedantic=True) == [f"{severity} data-race read write"]


@pytest.mark.parametrize(
    "between, severity",
    [("", "pedantic"), ("mov.u32 %r2, %r1;", "error"), ("add.u32 %r2, %r1, 0; @%p0 mov.u32 %r2, 0;", "error")],
)
def test_a_counter_that_starts_as_a_copy_of_a_constant_does_not_depend_on_its_register(shop, between, severity):
    body = f"""
mov.u32 %r1, 0; setp.eq.u32 %p0, %t, 0; setp.eq.u32 %p1, %t, 32;
@%p0 st.global.u32 [%g], 1;  // [write]
@%p1 ld.global.u32 %r1, [%g];  // [read]
mov.u32 %r2, 0; {between} mov.u32 %r3, %r2;
again: add.u32 %r2, %r2, %r1; add.u32 %r3, %r3, 1; setp.lt.u32 %p2, %r3, 3; @%p2 bra again;
@%p0 st.global.u32 [%g+64], %r2;
"""
    assert shop.ptx(body).verdicts(pedantic=True) == [f"{severity} data-race read write"]


WGMMA = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r4, %r5, %r6, %r7}, {%r1, %r1, %r1, %r1}, %d1, 0, 1, 1, 0;"
MATRIX_OPERATIONS = {
    "movmatrix": "movmatrix.sync.aligned.m8n8.trans.b16 %r4, %r1;",
    "wmma": "wmma.mma.sync.aligned.row.col.m8n32k16.s32.s8.s8.s32 {%r4, %r5, %r6, %r7, %r8, %r9, %r10, %r11}, {%r1}, "
    "{%r0, %r0, %r0, %r0}, {%r0, %r0, %r0, %r0, %r0, %r0, %r0, %r0};",
    "wgmma": f"shr.u32 %r2, %s, 4; cvt.u64.u32 %d1, %r2; wgmma.fence.sync.aligned; {WGMMA} "
    "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
}


@pytest.mark.parametrize("operation", MATRIX_OPERATIONS)
@pytest.mark.parametrize("user, severity", [(0, "pedantic"), (32, "error")])
def test_a_load_is_used_if_any_lane_of_its_warp_uses_the_matrix_that_it_went_into(shop, operation, user, severity):
    body = f"""
mov.u32 %r0, 0; mov.u32 %r1, 0; setp.eq.u32 %p0, %t, 0; setp.eq.u32 %p1, %t, 49; setp.eq.u32 %p2, %t, {user};
@%p0 st.global.u32 [%g], 1;  // [write]
@%p1 ld.global.u32 %r1, [%g];  // [read]
{MATRIX_OPERATIONS[operation]}
@%p2 st.global.u32 [%g+64], %r4;
"""
    assert shop.ptx(body, block=128, target="sm_90a").verdicts(pedantic=True) == [f"{severity} data-race read write"]


@pytest.mark.parametrize(
    "m, written, loaders, b_row, severity",
    [
        (128, [64], 64, 128, "pedantic"),
        (128, [64], 96, 128, "error"),
        (128, [63], 64, 128, "error"),
        (128, [64, 63, 65], 64, 128, "error"),
        (128, [64], 64, 64, "error"),
        (128, [64], 0, 128, "error"),
        (64, [32], 64, 128, "pedantic"),
        (64, [31], 64, 128, "error"),
    ],
)
def test_a_row_of_a_product_is_unused_if_no_warp_loads_its_results(shop, m, written, loaders, b_row, severity):
    """B lies where row `b_row` of A does or would."""
    stores = " ".join(f"@%p1 st.shared.u32 [tile+{row // 8 * 256 + row % 8 * 16}], 1;" for row in written)
    body = f"""{ALLOCATE} or.b64 %d1, %d1, {1 << 46}; add.u64 %d3, %d1, {2 * b_row}; setp.lt.u32 %p5, %t, {loaders};
{stores}  // [write]
@%p0 tcgen05.mma.cta_group::1.kind::f16 [%r1], %d1, %d3, {1 << 4 | 1 << 17 | m >> 4 << 24}, 0;  // [product]
@%p0 {COMMIT} {wait(0)} tcgen05.fence::after_thread_sync;
@%p5 tcgen05.ld.sync.aligned.32x32b.x1.b32 {{%r2}}, [%r1];
tcgen05.wait::ld.sync.aligned; mad.wide.u32 %d2, %t, 4, %g; st.global.u32 [%d2], %r2;
tcgen05.fence::before_thread_sync; {FREE}"""
    assert check(shop, body, 128).verdicts(pedantic=True) == [f"{severity} data-race product write"]
