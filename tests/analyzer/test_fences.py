"""What each kind of fence orders, and what it leaves unordered."""

import pytest

from engine_kernels import ARRIVE, CLUSTER_SYNC, EXPECT, LOAD, STORE, WGMMA, WGMMA_WAIT, check, wait

RACE, WARNING = ["error data-race a b"], ["warning data-race a b"]
SC, SYNC = "fence.sc.gpu;", "bar.sync 0;"


def last_block(before, after):
    """Thread 32 of each block writes, thread 0 takes a ticket, and thread 32 of the last block reads."""
    return f"""setp.eq.u32 %p0, %t, 0; setp.eq.u32 %p1, %t, 32; mad.wide.u32 %d1, %b, 4, %g;
@%p1 st.global.u32 [%d1], 7; // [a]
{before}
@%p0 atom.global.add.u32 %r1, [%g+64], 1; @%p0 st.shared.u32 [s], %r1;
{after}
ld.shared.u32 %r1, [s]; setp.eq.and.u32 %p1, %r1, 1, %p1;
@%p1 ld.global.v2.u32 {{%r2, %r3}}, [%g]; // [b]
@%p1 st.global.v2.u32 [%g+128], {{%r2, %r3}};"""


@pytest.mark.parametrize(
    "before, after, expected",
    [
        (f"@%p1 {SC} {SYNC}", f"@%p0 {SC} {SYNC}", []),
        (f"{SYNC} @%p0 {SC}", f"{SYNC} @%p1 {SC}", []),
        (f"@%p1 {SC} {SYNC}", f"{SYNC} @%p1 {SC}", []),
        (f"@%p1 {SC} {SYNC}", SYNC, WARNING),
        (f"@%p1 {SC} {SYNC}", f"{SYNC} @%p1 fence.acq_rel.gpu;", WARNING),
        (f"@%p1 fence.acq_rel.gpu; {SYNC}", f"@%p0 {SC} {SYNC}", RACE),
        (f"@%p1 fence.sc.cta; {SYNC}", f"@%p0 {SC} {SYNC}", RACE),
        (f"{SYNC} @%p1 {SC}", f"@%p0 {SC} {SYNC}", RACE),
    ],
)
def test_two_sc_fences_synchronize_where_only_one_order_is_possible(shop, before, after, expected):
    assert shop.ptx(last_block(before, after), grid=2).verdicts() == expected


def test_the_order_of_sc_fences_passes_through_one_observation_only(shop):
    body = f"""setp.eq.u32 %p0, %b, 0; setp.eq.u32 %p1, %b, 1; setp.eq.u32 %p2, %b, 2;
@%p0 st.global.u32 [%g], 7; // [a]
@%p0 {SC} @%p0 st.relaxed.gpu.u32 [%g+64], 1;
@%p1 ld.relaxed.gpu.u32 %r1, [%g+64]; @%p1 st.relaxed.gpu.u32 [%g+128], %r1;
@%p2 ld.relaxed.gpu.u32 %r1, [%g+128]; @%p2 {SC}
@%p2 ld.global.u32 %r2, [%g]; @%p2 st.global.v2.u32 [%g+256], {{%r1, %r2}}; // [b]"""
    assert shop.ptx(body, grid=3, block=1).verdicts() == RACE


NONCOHERENT = "ld.global.nc.u32 %r1, [%d1]; st.global.u32 [%d1+1024], %r1; // [b]"
WRITE = "st.global.u32 [%d1], %t; // [a]"


@pytest.mark.parametrize(
    "first, second, expected",
    [
        (WRITE, NONCOHERENT, WARNING),
        (NONCOHERENT, WRITE, []),
        (WRITE.replace("%d1", "%d1+4"), NONCOHERENT, []),
        (WRITE, "ld.global.nc.u32 %r1, [%d1];", []),
    ],
)
def test_a_noncoherent_load_must_not_follow_its_launchs_write(shop, first, second, expected):
    assert shop.ptx(f"mad.wide.u32 %d1, %t, 8, %g;\n{first}\n{SYNC}\n{second}").verdicts() == expected


def hand_over(first, between, second):
    """Block 0 acts first, and block 1 second."""
    body = f"setp.eq.u32 %p3, %b, 0; mapa.shared::cluster.u32 %r1, tile, 1;\n{first} // [a]\n{between}\n"
    return f"{body}@%p3 bra end;\n{second} // [b]\nend: {CLUSTER_SYNC}"


RELAXED_SYNC = "barrier.cluster.arrive.relaxed; barrier.cluster.wait;"
OWN_RELEASE = "release.sync_restrict::shared::cta.cluster;"
ONE_WAY_RELEASE = f"fence.proxy.async::generic.{OWN_RELEASE}"
ONE_WAY_ACQUIRE = "fence.proxy.async::generic.acquire.sync_restrict::shared::cluster.cluster;"
WRITE_PEER, WRITE_OWN = "@%p3 st.shared::cluster.u32 [%r1], 7;", "@%p3 st.shared.u32 [tile], 7;"
READ = "ld.shared::cluster.u32 %r2, [%r1]; st.global.u32 [%g+64], %r2;"
READ_PEER = f"mapa.shared::cluster.u32 %r1, tile, 0; {READ}"
REFILL_PEER = (
    "mapa.shared::cluster.u32 %r1, tile, 0; mapa.shared::cluster.u32 %r2, bar, 0; "
    "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%r1], [%g], 16, [%r2];"
)


@pytest.mark.parametrize(
    "first, between, second, expected",
    [
        (WRITE_OWN, f"fence.{OWN_RELEASE} {RELAXED_SYNC}", READ_PEER, []),
        (WRITE_PEER, f"fence.{OWN_RELEASE} {RELAXED_SYNC}", READ, RACE),
        (WRITE_PEER, f"fence.proxy.async.shared::cta; {CLUSTER_SYNC}", STORE, RACE),
        (WRITE_PEER, f"{CLUSTER_SYNC} fence.proxy.async.shared::cta;", STORE, []),
        (WRITE_OWN, f"{ONE_WAY_RELEASE} {RELAXED_SYNC} {ONE_WAY_ACQUIRE}", REFILL_PEER, []),
        (WRITE_OWN, f"{ONE_WAY_RELEASE} {RELAXED_SYNC}", REFILL_PEER, RACE),
        (WRITE_OWN, f"{ONE_WAY_RELEASE} {RELAXED_SYNC} {ONE_WAY_ACQUIRE}", READ_PEER, RACE),
    ],
)
def test_a_restricted_fence_covers_only_what_it_names(shop, first, between, second, expected):
    if second == REFILL_PEER:
        between += f" @!%p3 bra go; {EXPECT} {wait(0, '.acquire.cluster')} go:"
    assert check(shop, hand_over(first, between, second), cluster=2, ready=CLUSTER_SYNC).verdicts() == expected


@pytest.mark.parametrize(
    "release, acquire, address, expected",
    [("gpu", "cluster", 0, []), ("cta", "gpu", 0, RACE), ("gpu", "cta", 0, RACE), ("gpu", "gpu", 128, RACE)],
)
def test_tensor_map_fences_need_the_scope_and_the_address(shop, release, acquire, address, expected):
    fields = {"global_address": "%d2", "box_dim": "0, 16", "global_dim": "0, 64", "element_stride": "0, 1"}
    edits = "add.u64 %d2, %g, 1024;" + "".join(
        f"@%p3 tensormap.replace.tile.{f}.global.b1024.b{64 if '%' in v else 32} [%g], {v};" for f, v in fields.items()
    )
    fence = "fence.proxy.tensormap::generic"
    between = f"@%p3 {fence}.release.{release}; {RELAXED_SYNC} @!%p3 {fence}.acquire.{acquire} [%g+{address}], 128;"
    store = "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%g, {0}], [tile];"
    twice = f"{store} {store.replace('{0}', '{32}')}"
    assert check(shop, hand_over(edits, between, twice), cluster=2, ready="").verdicts() == expected


@pytest.mark.parametrize("copied, expected", [(16, []), (8, RACE)])
def test_bytes_that_a_copy_has_replaced_need_no_proxy_fence_of_their_own(shop, copied, expected):
    body = f"""@%p0 st.shared.v4.u32 [tile], {{1, 2, 3, 4}}; // [a]
@%p0 cp.async.ca.shared.global [tile], [%g], {copied}; cp.async.wait_all; {SYNC} wgmma.fence.sync.aligned;
{WGMMA} // [b]
{WGMMA_WAIT}"""
    assert check(shop, body, 128).verdicts() == expected


def test_a_narrow_scope_does_not_hide_a_copy_that_is_still_in_flight(shop):
    body = f"""setp.eq.u32 %p3, %b, 0; @%p3 bra receiver; mapa.shared::cluster.u32 %r2, bar, 0; {EXPECT}
{LOAD} // [a]
mbarrier.arrive.shared::cluster.b64 _, [%r2]; bra end;
receiver: {wait(0)} mapa.shared::cluster.u32 %r1, tile, 1;
{READ} // [b]
end: {CLUSTER_SYNC}"""
    assert check(shop, body, cluster=2, ready=CLUSTER_SYNC).verdicts() == RACE


@pytest.mark.parametrize(
    "first, scope, expected",
    [(SC, "cluster", []), ("fence.acq_rel.gpu;", "cluster", RACE), (SC, "cta", ["pedantic data-race a b"])],
)
def test_the_order_of_sc_fences_passes_through_an_mbarrier(shop, first, scope, expected):
    """Thread 32 of block 0 writes and fences, its thread 0 arrives, and block 1 waits, fences and reads."""
    body = f"""setp.eq.u32 %p3, %b, 1; @%p3 bra receiver; mapa.shared::cluster.u32 %r2, bar, 1;
@%p1 st.global.u32 [%g], 7; // [a]
@%p1 {first} {SYNC} @%p0 mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, [%r2]; bra end;
receiver: @!%p0 bra end; {wait(0, f".relaxed.{scope}")} {SC}
ld.global.u32 %r1, [%g]; st.global.u32 [%g+64], %r1; // [b]
end: {CLUSTER_SYNC}"""
    assert check(shop, body, 64, cluster=2, ready=CLUSTER_SYNC).verdicts(pedantic=True) == expected


@pytest.mark.parametrize("fenced, expected", [(32, []), (31, WARNING)])
def test_each_lane_of_a_relaxed_wait_needs_its_own_acquiring_fence(shop, fenced, expected):
    body = f"""setp.lt.u32 %p3, %t, 32; @%p3 bra receiver;
@%p1 st.shared.u32 [tile], 7; // [a]
@%p1 {ARRIVE} exit;
receiver: {wait(0, ".relaxed.cta")} setp.lt.u32 %p3, %t, {fenced}; @%p3 fence.acq_rel.cta;
ld.shared.u32 %r1, [tile]; // [b]
mad.wide.u32 %d2, %t, 4, %g; st.global.u32 [%d2], %r1;"""
    assert check(shop, body, 64).verdicts() == expected
