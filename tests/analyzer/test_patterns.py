"""Each pedantic pattern is reported by name, and its twin by the letter of the ISA draws nothing."""

import pytest

from engine_kernels import (
    ALLOCATE,
    ARRIVE,
    CLUSTER_SYNC,
    DEALLOCATE,
    DECLARATIONS,
    EXPECT,
    LOAD,
    PRODUCT,
    STORE,
    WGMMA,
    WGMMA_WAIT,
    check,
    wait,
)
from racetrace_analyzer.explain import explain
from racetrace_analyzer.findings import SEARCH_FAILED

BEFORE, AFTER = "tcgen05.fence::before_thread_sync;", "tcgen05.fence::after_thread_sync;"
COMMIT, AWAIT_STORE = "cp.async.bulk.commit_group;", "cp.async.bulk.wait_group 0;"
INIT, INVAL = "mbarrier.init.shared.b64 [bar], 1;", "mbarrier.inval.shared.b64 [bar];"


def assert_named(run, words, severity="pedantic"):
    """With no `words`, there must be no finding at all."""
    findings = run.report.findings
    assert [(f.severity, words in f"{f.message} {f.why}") for f in findings] == [(severity, True)] * bool(words)
    assert run.report.complete


@pytest.mark.parametrize(
    "before, after, words", [("", AFTER, "thread-sync fence"), (BEFORE, "", "thread-sync fence"), (BEFORE, AFTER, "")]
)
def test_tensor_memory_changes_hands_between_thread_sync_fences(shop, before, after, words):
    body = f"""setp.lt.u32 %p3, %t, 32; @%p3 {ALLOCATE} bar.sync 0;
@%p3 tcgen05.st.sync.aligned.32x32b.x1.b32 [0], {{%t}}; tcgen05.wait::st.sync.aligned; {before} bar.sync 0; {after}
@%p1 tcgen05.mma.cta_group::1.kind::f16 [0], %d1, %d1, {PRODUCT}, 1;
@%p1 tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [bar]; {wait(0)} @%p3 {DEALLOCATE}"""
    assert_named(check(shop, body, 64), words)


@pytest.mark.parametrize(
    "awaited, before, words", [(False, BEFORE, "not awaited"), (True, "", "thread-sync fence"), (True, BEFORE, "")]
)
def test_tensor_memory_is_loaded_and_then_deallocated(shop, awaited, before, words):
    body = f"""setp.lt.u32 %p3, %t, 32; @%p3 {ALLOCATE} bar.sync 0;
@!%p3 tcgen05.ld.sync.aligned.32x32b.x1.b32 {{%r1}}, [0]; {"tcgen05.wait::ld.sync.aligned;" * awaited}
@%p1 st.global.u32 [%g], %r1; {before} bar.sync 0; @%p3 {DEALLOCATE}"""
    assert_named(check(shop, body, 64), words)


@pytest.mark.parametrize("fence, words", [("", "peer's multicast"), ("fence.proxy.async.shared::cta;", "")])
def test_a_peers_multicast_refills_a_stage(shop, fence, words):
    refill = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
    body = f"""setp.eq.u32 %p3, %b, 0; @%p3 {STORE} {COMMIT} {AWAIT_STORE} {fence} @%p3 {EXPECT} {CLUSTER_SYNC}
@!%p3 {refill} [tile], [%g+64], 16, [bar], 1; @!%p3 bra end; {wait(0, ".acquire.cluster")} end: {CLUSTER_SYNC}"""
    assert_named(check(shop, body, cluster=2, ready=CLUSTER_SYNC), words)


@pytest.mark.parametrize("fence, words", [("", "cp.async feeds a tensor core"), ("fence.proxy.async;", "")])
def test_cp_async_feeds_a_product(shop, fence, words):
    body = f"@%p0 cp.async.ca.shared.global [tile], [%g], 16; cp.async.wait_all; {fence} bar.sync 0;"
    assert_named(check(shop, f"{body} wgmma.fence.sync.aligned; {WGMMA} {WGMMA_WAIT}", 128), words)


@pytest.mark.parametrize(
    "fence, words", [("", "only by execution order"), ("fence.mbarrier_init.release.cluster;", "")]
)
def test_an_init_is_published_to_the_cluster(shop, fence, words):
    body = "xor.b32 %r1, %b, 1; mapa.shared::cluster.u32 %r1, bar, %r1; mbarrier.arrive.shared::cluster.b64 _, [%r1];"
    ready = f"{fence} barrier.cluster.arrive.relaxed; barrier.cluster.wait;"
    assert_named(check(shop, body + CLUSTER_SYNC, cluster=2, ready=ready), words)


@pytest.mark.parametrize(
    "ready, words", [("vote.sync.any.pred %p3, %p0, -1;", "only by execution order"), ("bar.warp.sync -1;", "")]
)
def test_an_init_is_published_to_the_warp(shop, ready, words):
    assert_named(check(shop, f"setp.eq.u32 %p3, %t, 1; @%p3 {ARRIVE}", 32, ready=ready), words)


@pytest.mark.parametrize(
    "ending, words",
    [
        (COMMIT, "still be reading"),
        (AWAIT_STORE, "still be reading"),
        (f"{COMMIT} cp.async.bulk.wait_group.read 0;", "still be writing"),
        (f"{COMMIT} {COMMIT} cp.async.bulk.wait_group 1;", ""),
    ],
)
def test_a_thread_exits_after_its_stores(shop, ending, words):
    assert_named(check(shop, STORE + ending), words)


def test_a_race_with_one_side_can_be_explained(shop):
    run = check(shop, STORE)
    (finding,) = explain(run.trace, run.report).findings
    assert not (finding.no_fix or "").startswith(SEARCH_FAILED)


@pytest.mark.parametrize("ending, words", [("", "32 columns"), (DEALLOCATE, "")])
def test_tensor_memory_is_freed_before_the_exit(shop, ending, words):
    assert_named(check(shop, ALLOCATE + ending, 32), words, "error")


@pytest.mark.parametrize(
    "body, severity, words",
    [
        (f"@%p0 st.shared.u32 [bar+4], 0; @%p0 {ARRIVE}", "error", "overwritten while it is in use"),
        (f"@%p0 {ARRIVE} @%p0 st.shared.u32 [bar], 0;", "warning", "reused with no inval"),
        (f"@%p0 {INVAL} @%p1 st.shared.u32 [bar], 0;", "error", "can land on"),
        (f"@%p0 {INVAL} bar.sync 0; @%p1 st.shared.u32 [bar], 0; bar.sync 0; @%p0 {INIT}", "", ""),
        (f"@%p0 {ARRIVE} @%p0 {INIT}", "pedantic", "initialized again"),
    ],
)
def test_an_mbarriers_bytes_are_its_own_until_the_inval(shop, body, severity, words):
    assert_named(check(shop, body, 64), words, severity)


@pytest.mark.parametrize("producer, consumer", [("%p0", "%p1"), ("%p1", "%p0")])
def test_an_overrun_names_the_arrival_and_the_wait(shop, producer, consumer):
    body = f"""setp.eq.u32 %p0, %t, 0; setp.eq.u32 %p1, %t, 32; @%p0 {INIT} bar.sync 0; @{producer} {ARRIVE}
@{producer} {ARRIVE} // [arrival]
@!{consumer} exit;
{wait(0)} // [wait]"""
    assert "error barrier-phase arrival wait" in shop.ptx(body, target="sm_90", declarations=DECLARATIONS).verdicts()


@pytest.mark.parametrize("between, words", [("", "only some lanes"), ("bar.warp.sync -1;", "")])
def test_one_lane_may_answer_for_a_warp_that_waited_together(shop, between, words):
    body = f"@%p0 {ARRIVE} bar.warp.sync -1; {wait(0)} {between} @%p0 {ARRIVE}"
    assert_named(check(shop, body, 32), words)


@pytest.mark.parametrize("between, words", [("", "a peer can arrive"), (CLUSTER_SYNC, "")])
def test_a_warp_may_arrive_in_both_blocks_with_one_instruction(shop, between, words):
    both = f"@%p3 mbarrier.arrive.shared::cluster.b64 _, [%r1]; {wait('%r2')} bar.warp.sync -1;"
    body = f"""@%p0 mbarrier.init.shared.b64 [bar], 2; {CLUSTER_SYNC}
setp.lt.u32 %p3, %t, 2; and.b32 %r1, %t, 1; mapa.shared::cluster.u32 %r1, bar, %r1;
mov.u32 %r2, 0; {both} {between} mov.u32 %r2, 1; {both} {CLUSTER_SYNC}"""
    findings = check(shop, body, 32, cluster=2, ready="").report.findings
    assert {(f.severity, words in f.message) for f in findings} == ({("pedantic", True)} if words else set())


@pytest.mark.parametrize(
    "product, expected", [("", "error data-race a b"), (f"{WGMMA} {WGMMA_WAIT}", "warning data-race a b")]
)
def test_a_wgmma_stands_between_the_lanes_reads_and_a_refill(shop, product, expected):
    body = f"""setp.eq.u32 %p3, %t, 1; wgmma.fence.sync.aligned;
@%p3 ld.shared.u32 %r1, [tile+8000]; @%p3 st.global.u32 [%g+64], %r1; // [a]
{product} @!%p0 exit; {EXPECT}
{LOAD.replace("tile", "tile+8000")} // [b]
{wait(0)}"""
    assert check(shop, body, 128).verdicts() == [expected]


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("other", [1, 32])
@pytest.mark.parametrize(
    "steps, words, severity",
    [
        ("read product wait write", "only a wgmma in between", "pedantic"),
        ("read product wait barrier write", "", ""),
        ("product wait read write", "No barrier", "error"),
        ("write product wait read", "No barrier", "error"),
    ],
)
def test_a_wgmma_stands_between_a_warpgroups_reads_and_an_overwrite(shop, seed, other, steps, words, severity):
    assert_named(through_a_product(shop, steps, other, seed), words, severity)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    "steps, other",
    [("read product write wait", 32), ("product read wait write", 32), ("read product wait write", 128)],
    ids=["not awaited", "read too late", "another warpgroup"],
)
def test_a_wgmma_excuses_no_other_overwrite(shop, seed, steps, other):
    assert_named(through_a_product(shop, steps, other, seed), "No barrier", "error")


def through_a_product(shop, steps, other, seed):
    """Thread `other` reads, and thread 0 writes."""
    texts = {
        "read": "@%p3 ld.shared.u32 %r1, [tile+8000]; @%p3 st.global.u32 [%g+64], %r1;",
        "write": "@%p0 st.shared.u32 [tile+8000], 1;",
        "product": f"wgmma.fence.sync.aligned; {WGMMA}",
        "wait": WGMMA_WAIT,
        "barrier": "bar.sync 0;",
    }
    body = "\n".join([f"setp.eq.u32 %p3, %t, {other};", *map(texts.get, steps.split())])
    return check(shop, body, 128 if other < 128 else 256, seed=seed)


@pytest.mark.parametrize("order, words", [(".relaxed", "only a relaxed barrier"), ("", "")])
def test_the_allocated_address_is_published(shop, order, words):
    body = f"""setp.lt.u32 %p3, %t, 32; @%p3 {ALLOCATE} barrier.cluster.arrive{order}; barrier.cluster.wait;
ld.shared.u32 %r1, [s]; setp.ne.u32 %p4, %r1, 0; @%p4 trap; @%p3 {DEALLOCATE}"""
    assert_named(check(shop, body, 64, cluster=2), words)
