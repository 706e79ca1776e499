"""Where single engine instructions put their data. Each kernel traps on a wrong value."""

import struct

import pytest

from engine_kernels import ARRIVE, CLUSTER_SYNC, EXPECT, check, wait
from engine_steps import ALLOCATE, COMMIT, FREE, holds, passes, tensor_map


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


def double(number):
    return f"0d{struct.pack('>d', number).hex()}"


@pytest.mark.parametrize("opcode", ["mma.sync.aligned.m8n8k4.row.col", "wmma.mma.sync.aligned.row.col.m8n8k4"])
def test_a_product_of_doubles_rounds_each_step_as_it_says(shop, opcode):
    """Each of the four products is far below the last bit of the sum, which starts at 1."""
    cases = [("rn", 1, 1), ("rp", 1, 1 + 4 * 2**-52), ("rm", 1, 1), ("rm", -1, 1 - 4 * 2**-53), ("rz", -1, 1 - 2**-51)]
    body = "".join(
        f"""mov.f64 %d2, {double(sign * 2**-70)}; mov.f64 %d3, {double(1)};
{opcode}.{mode}.f64.f64.f64.f64 {{%d4, %d5}}, {{%d2}}, {{%d3}}, {{%d3, %d3}}; {holds("%d5", double(total), "f64")}"""
        for mode, sign, total in cases
    )
    assert passes(check(shop, body, 32))


def test_a_wide_product_of_doubles_puts_each_sum_in_its_lane(shop):
    """A holds its row number in its first column only, and B's first row holds the column number plus one."""
    body = f""".reg .f64 %a<4>, %c<4>, %z, %f; mov.f64 %z, {double(0)}; shr.u32 %r1, %t, 2; and.b32 %r2, %t, 3;
setp.eq.u32 %p2, %r2, 0; cvt.rn.f64.u32 %f, %r1; selp.f64 %a0, %f, %z, %p2; add.f64 %a1, %f, 8.0;
selp.f64 %a1, %a1, %z, %p2; add.f64 %a2, %f, 1.0;
mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {{%c0, %c1, %c2, %c3}},
    {{%a0, %a1, %z, %z}}, {{%a2, %f}}, {{%z, %z, %z, %z}};"""
    for index in range(4):
        body += f"""add.u32 %r3, %r1, {index // 2 * 8}; mad.lo.u32 %r4, %r2, 2, {index % 2 + 1};
mul.lo.u32 %r3, %r3, %r4; cvt.rzi.u32.f64 %r4, %c{index}; {holds("%r4", "%r3")}"""
    assert passes(check(shop, body, 32))


def test_matrices_of_bytes_are_transposed_both_ways(shop):
    """The byte in row r and column c is 16 * r + c. The layouts are those of CuTe's copy traits."""
    body = f"""mad.lo.u32 %r1, %t, 0x08080808, 0x03020100; add.u32 %r2, %r1, 0x04040404; mov.u32 %r3, tile;
mad.lo.u32 %r4, %t, 8, %r3; st.shared.v2.u32 [%r4], {{%r1, %r2}}; bar.sync 0; mad.lo.u32 %r4, %t, 16, %r3;
ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {{%r5, %r6}}, [%r4]; shr.u32 %r7, %t, 2; and.b32 %r8, %t, 3;
mad.lo.u32 %r9, %r8, 64, %r7; mad.lo.u32 %r9, %r9, 0x01010101, 0x30201000; {holds("%r5", "%r9")}
add.u32 %r9, %r9, 0x08080808; {holds("%r6", "%r9")}
mad.lo.u32 %r9, %r8, 32, %r7; mad.lo.u32 %r9, %r9, 0x01010101, 0x18081000;
stmatrix.sync.aligned.m16n8.x1.trans.shared.b8 [%r4+512], {{%r9}}; bar.sync 0; mad.lo.u32 %r4, %t, 4, %r3;
ld.shared.u32 %r5, [%r4+512]; mad.lo.u32 %r9, %t, 0x04040404, 0x03020100; {holds("%r5", "%r9")}"""
    assert passes(check(shop, body, 32))


def test_a_masked_bulk_copy_writes_only_the_chosen_bytes(shop):
    body = f"""st.shared.u32 [tile+16], 0x04030201; fence.proxy.async; mov.u16 %h1, 5;
cp.async.bulk.global.shared::cta.bulk_group.cp_mask [%g], [tile], 32, %h1; cp.async.bulk.commit_group;
st.global.u8 [%g+17], 9; cp.async.bulk.wait_group 0; ld.global.u32 %r1, [%g+16]; {holds("%r1", 0x030901)}"""
    assert passes(check(shop, body))


@pytest.mark.parametrize("kind, loaded", [("f32", 0x3F803000), ("tf32", 0x3F804000)])
def test_a_tensor_copy_rounds_to_tf32(shop, kind, loaded):
    body = f"""st.global.u32 [%g], 0x3F803000; fence.proxy.async; {tensor_map(kind)} {EXPECT}
cp.async.bulk.tensor.1d.shared::cta.global.mbarrier::complete_tx::bytes [tile], [%d7, {{0}}], [bar];
{wait(0)} ld.shared.u32 %r1, [tile]; {holds("%r1", loaded)}"""
    assert passes(check(shop, body))
