"""Where single engine instructions put their data. Each kernel traps on a wrong value."""

import pytest

from engine_kernels import ARRIVE, CLUSTER_SYNC, check, wait
from engine_steps import ALLOCATE, COMMIT, FREE, holds, passes


@pytest.mark.parametrize(
    "shape, cell",
    [
        ("16x64b.x4", lambda t, r: (t // 4 + t % 2 * 8, t // 2 % 2 + 2 * r)),
        ("16x128b.x2", lambda t, r: (t // 4 + r % 2 * 8, t % 4 + r // 2 * 4)),
        ("16x256b.x1", lambda t, r: (t // 4 + r // 2 * 8, t % 4 * 2 + r % 2)),
        ("16x32bx2.x4", lambda t, r: (t % 16, t // 16 * 4 + r)),
    ],
)
def test_tensor_memory_shapes_agree_with_one_lane_per_thread(shop, shape, cell):
    """The cells are those of CuTe's copy traits."""
    split, registers = ", 4" * ("bx2" in shape), "{%r10, %r11, %r12, %r13}"
    fill = " ".join(f"mad.lo.u32 %r{10 + r}, %t, 4, {r};" for r in range(4))
    columns = " ".join(
        f"tcgen05.ld.sync.aligned.32x32b.x1.b32 {{%r2}}, [%r1+{column}]; tcgen05.wait::ld.sync.aligned;"
        + " ".join(
            f"setp.eq.u32 %p2, %t, {cell(t, r)[0]}; setp.ne.and.u32 %p3, %r2, {4 * t + r}, %p2; @%p3 trap;"
            for t in range(32)
            for r in range(4)
            if cell(t, r)[1] == column
        )
        for column in range(8)
    )
    body = f"""tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [s], 32; ld.shared.u32 %r1, [s]; {fill}
tcgen05.st.sync.aligned.{shape}.b32 [%r1]{split}, {registers}; tcgen05.wait::st.sync.aligned; {columns}
tcgen05.ld.sync.aligned.{shape}.b32 {{%r2, %r3, %r4, %r5}}, [%r1]{split}; tcgen05.wait::ld.sync.aligned;
{" ".join(holds(f"%r{2 + r}", f"%r{10 + r}") for r in range(4))}
tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r1, 32;"""
    assert passes(check(shop, body, 32))


def test_movmatrix_transposes(shop):
    """Element (row, column) holds 8 * row + column."""
    body = f"""mad.lo.u32 %r1, %t, 0x20002, 0x10000; movmatrix.sync.aligned.m8n8.trans.b16 %r2, %r1;
and.b32 %r3, %t, 3; shr.u32 %r4, %t, 2; mad.lo.u32 %r3, %r3, 16, %r4; mad.lo.u32 %r3, %r3, 0x10001, 0x80000;
{holds("%r2", "%r3")}"""
    assert passes(check(shop, body, 32))


@pytest.mark.parametrize("size, second", [(24, 0), (0, 9)])
def test_st_bulk_zeroes_only_its_bytes(shop, size, second):
    body = f"""st.shared.v4.u32 [tile+16], {{9, 9, 9, 9}}; st.bulk.weak.shared::cta [tile], {size}, 0;
ld.shared.v4.u32 {{%r1, %r2, %r3, %r4}}, [tile+16]; {holds("%r2", second)} {holds("%r3", 9)}"""
    assert passes(check(shop, body))


def test_red_async_adds_to_the_peer(shop):
    body = f"""st.shared.u32 [tile], 40; mbarrier.arrive.expect_tx.shared.b64 _, [bar], 4; {CLUSTER_SYNC}
xor.b32 %r1, %b, 1; mapa.shared::cluster.u32 %r2, bar, %r1; mapa.shared::cluster.u32 %r3, tile, %r1;
red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u32 [%r3], %r1, [%r2];
{wait(0, ".acquire.cluster")} ld.shared.u32 %r4, [tile]; sub.u32 %r4, %r4, %b; {holds("%r4", 40)} {CLUSTER_SYNC}"""
    assert passes(check(shop, body, cluster=2))


@pytest.mark.parametrize("leave, kinds", [("arrive", ["deadlock"]), ("arrive_drop", [])])
def test_a_dropped_arrival_is_not_expected_again(shop, leave, kinds):
    ready = "@%p0 mbarrier.inval.shared.b64 [bar]; @%p0 mbarrier.init.shared.b64 [bar], 2; bar.sync 0;"
    body = f"@%p1 mbarrier.{leave}.shared.b64 _, [bar]; @!%p0 exit; {ARRIVE} {wait(0)} {ARRIVE} {wait(1)}"
    assert [finding.kind for finding in check(shop, body, 64, ready=ready).report.findings] == kinds


@pytest.mark.parametrize("bit, kinds", [(29, ["invalid-access"]), (30, []), (31, [])])
def test_the_top_two_bits_of_a_tensor_memory_address_select_no_lane(shop, bit, kinds):
    body = f"""tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [s], 32; ld.shared.u32 %r1, [s];
or.b32 %r2, %r1, {1 << bit}; or.b64 %d1, %d1, {1 << 46}; @%p0 tcgen05.cp.cta_group::1.128x128b [%r2], %d1;
@%p0 {COMMIT} {wait(0)} {FREE}"""
    assert [finding.kind for finding in check(shop, body, 32).report.findings] == kinds


@pytest.mark.parametrize("bit, kinds", [(29, ["invalid-access"]), (30, []), (31, [])])
@pytest.mark.parametrize("verb, operands", [("ld", "{%r3}, [%r2]"), ("st", "[%r2], {%r3}")])
def test_loads_and_stores_ignore_the_top_two_bits_too(shop, verb, operands, bit, kinds):
    body = f"""tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [s], 32; ld.shared.u32 %r1, [s];
or.b32 %r2, %r1, {1 << bit}; tcgen05.{verb}.sync.aligned.32x32b.x1.b32 {operands};
tcgen05.wait::{verb}.sync.aligned; {FREE}"""
    assert [finding.kind for finding in check(shop, body, 32).report.findings] == kinds


@pytest.mark.parametrize("shape, lane", [("32x32b", 0), ("16x64b", 0), ("16x64b", 16)])
def test_a_lane_of_tensor_memory_may_be_relative_to_the_warp(shop, shape, lane):
    """Each warp stores through lane 0 or 16, and finds its own values under its own lanes' numbers."""
    body = f"""{ALLOCATE} add.u32 %r5, %r1, {lane << 16}; and.b32 %r2, %t, 96; mad.lo.u32 %r2, %r2, 0x10000, %r5;
tcgen05.st.sync.aligned.{shape}.x1.b32 [%r5], {{%t}}; tcgen05.wait::st.sync.aligned; bar.sync 0;
tcgen05.ld.sync.aligned.{shape}.x1.b32 {{%r3}}, [%r2]; tcgen05.ld.sync.aligned.{shape}.x1.b32 {{%r4}}, [%r5];
tcgen05.wait::ld.sync.aligned; {holds("%r3", "%t")} {holds("%r4", "%t")} {FREE}"""
    assert check(shop, body, 128).verdicts() == []


@pytest.mark.parametrize(
    "block, lane, verdicts", [(160, 0, ["error data-race store"]), (32, 16, ["error invalid-access store"])]
)
def test_a_relative_lane_stays_within_the_warps_quarter(shop, block, lane, verdicts):
    """Warps 0 and 4 share their lanes."""
    body = f"{ALLOCATE}\ntcgen05.st.sync.aligned.32x32b.x1.b32 [%r1+{lane << 16}], {{%t}}; // [store]"
    body += f"\ntcgen05.wait::st.sync.aligned; {FREE}"
    assert check(shop, body, block).verdicts() == verdicts


@pytest.mark.parametrize(
    "arrival", ["tcgen05.commit.cta_group::1.mbarrier::arrive::one.b64 [%d2];", "mbarrier.arrive.b64 _, [%d2];"]
)
def test_an_mbarrier_may_be_named_by_a_bare_offset(shop, arrival):
    body = f"mov.u32 %r1, bar; cvt.u64.u32 %d2, %r1; {arrival} {wait(0)}"
    assert passes(check(shop, body, cluster=2))
