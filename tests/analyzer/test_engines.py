"""A racy program and its clean twin for the rules of mbarriers, engines and clusters."""

import pytest

from engine_kernels import (
    ALLOCATE,
    ARRIVE,
    CLUSTER_SYNC,
    DEALLOCATE,
    EXPECT,
    LOAD,
    PRODUCT,
    STORE,
    WGMMA,
    WGMMA_WAIT,
    check,
    wait,
)

RACE = ["error data-race a b"]


@pytest.mark.parametrize(
    "first, fence, expected",
    [
        ("st.shared.u32 [tile], 1;", "", RACE),
        ("st.shared.u32 [tile], 1;", "membar.gl;", RACE),
        ("st.shared.u32 [tile], 1;", "fence.proxy.async.global;", RACE),
        ("st.shared.u32 [tile], 1;", "fence.proxy.async.shared::cta;", []),
        ("ld.global.u32 %r1, [%g]; st.shared.u32 [s], %r1;", "", ["warning data-race a b"]),
        ("ld.global.u32 %r1, [%g]; st.shared.u32 [s], %r1;", "fence.proxy.async;", []),
    ],
)
@pytest.mark.parametrize("fencer", ["writer", "issuer"])
def test_a_proxy_fence_counts_anywhere_on_the_path(shop, first, fence, fencer, expected):
    before, after = (fence, "") if fencer == "writer" else ("", fence)
    body = f"@!%p1 bra join;\n{first} // [a]\n{before} join: bar.sync 0; @!%p0 exit; {after}\n{STORE} // [b]"
    assert check(shop, body, 64).verdicts() == expected


@pytest.mark.parametrize(
    "awaited, later, expected",
    [
        ("", "st.shared.u32 [tile], 1;", RACE),
        (".read", "st.shared.u32 [tile], 1;", []),
        (".read", "st.global.u32 [%g], 1;", RACE),
        (" ", "st.global.u32 [%g], 1;", []),
    ],
)
def test_wait_group_read_frees_only_the_source(shop, awaited, later, expected):
    waiting = f"cp.async.bulk.wait_group{awaited} 0;" if awaited else "cp.async.wait_all;"
    run = check(shop, f"{STORE} // [a]\ncp.async.bulk.commit_group; {waiting}\n{later} // [b]")
    assert run.verdicts() == expected
    races = run.report.listed(pedantic=False)
    assert all("bulk store may still be in flight" in f.why and "wait_group" in f.help for f in races)


@pytest.mark.parametrize("edit, expected", [("", RACE), ("release", RACE), ("release acquire", [])])
def test_an_edited_tensor_map_needs_a_release_and_an_acquire(shop, edit, expected):
    fields = {"global_address": "%d2", "box_dim": "0, 16", "global_dim": "0, 64", "element_stride": "0, 1"}
    edits = "".join(
        f"tensormap.replace.tile.{f}.global.b1024.b{64 if '%' in v else 32} [%g], {v};" for f, v in fields.items()
    )
    fences = "fence.proxy.tensormap::generic.release.gpu;" * ("release" in edit)
    fences += "fence.proxy.tensormap::generic.acquire.gpu [%g], 128;" * ("acquire" in edit)
    copy = "cp.async.bulk.tensor.1d.shared::cta.global.mbarrier::complete_tx::bytes [tile], [%g, {16}], [bar];"
    run = check(shop, f"add.u64 %d2, %g, 1024; {edits} // [a]\n{fences} {EXPECT}\n{copy} // [b]\n{wait(0)}")
    assert (run.verdicts(), run.report.complete) == (expected, True)


@pytest.mark.parametrize(
    "between, use, expected",
    [
        ("", "st.shared.u32 [%r1], %r10;", RACE),
        ("mov.b32 %r12, %r10;", "st.shared.u32 [%r1], %r12;", RACE),
        ("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;", "add.u32 %r10, %t, 1;", RACE),
        (f"mov.b32 %r12, %r10; {WGMMA_WAIT}", "st.shared.u32 [%r1], %r12;", []),
        (f"{WGMMA_WAIT} mov.b32 %r12, %r10; {WGMMA}", "st.shared.u32 [%r1], %r12;", []),
    ],
)
def test_accumulators_belong_to_the_wgmma_until_its_wait(shop, between, use, expected):
    body = f"mad.lo.u32 %r1, %t, 4, %s; wgmma.fence.sync.aligned;\n{WGMMA} // [a]\n{between}\n{use} // [b]"
    assert check(shop, body, 128).verdicts() == expected


@pytest.mark.parametrize("release, expected", [("", ["pedantic data-race a b"]), ("bar.sync 0;", [])])
def test_one_thread_may_free_a_stage_for_its_warpgroup(shop, release, expected):
    body = f"wgmma.fence.sync.aligned;\n{WGMMA} // [a]\n{WGMMA_WAIT} {release}"
    body += f" @!%p0 exit; {EXPECT}\n{LOAD} // [b]\n{wait(0)}"
    assert check(shop, body, 128).verdicts(pedantic=True) == expected


@pytest.mark.parametrize(
    "overwrite, expected",
    [("cp.cta_group::1.128x256b [8], %d1", "pedantic"), ("cp.cta_group::1.128x256b [0], %d1", "error")],
)
def test_a_copy_may_overwrite_only_what_its_own_product_merely_reads(shop, overwrite, expected):
    body = f"""{ALLOCATE}
tcgen05.mma.cta_group::1.kind::f16 [0], [8], %d1, {PRODUCT}, 1; // [a]
tcgen05.{overwrite}; // [b]
tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [bar]; {wait(0)} {DEALLOCATE}"""
    assert check(shop, body).verdicts(pedantic=True) == [f"{expected} data-race a b"]


@pytest.mark.parametrize("scope, expected", [("cta", ["pedantic data-race a b"]), ("cluster", [])])
def test_a_remote_arrival_at_block_scope_is_pedantic(shop, scope, expected):
    body = f"""setp.eq.u32 %p3, %b, 0; @%p3 bra receiver;
mapa.shared::cluster.u32 %r1, tile, 0; mapa.shared::cluster.u32 %r2, bar, 0;
st.shared::cluster.u32 [%r1], 7; // [a]
mbarrier.arrive.release.{scope}.shared::cluster.b64 _, [%r2]; exit;
receiver: {wait(0, f".acquire.{scope}")}
ld.shared.u32 %r3, [tile]; st.global.u32 [%g], %r3; // [b]"""
    assert check(shop, body, cluster=2, ready=CLUSTER_SYNC).verdicts(pedantic=True) == expected


@pytest.mark.parametrize(
    "before, after, problem",
    [
        ("", CLUSTER_SYNC, "may not have started"),
        (CLUSTER_SYNC, "", "may have exited"),
        (CLUSTER_SYNC, CLUSTER_SYNC, None),
    ],
)
def test_a_peer_must_be_running(shop, before, after, problem):
    body = f"xor.b32 %r1, %b, 1; mapa.shared::cluster.u32 %r1, tile, %r1; st.shared::cluster.u32 [%r1], 7; {after}"
    findings = check(shop, body, cluster=2, ready=before).report.findings
    assert [(f.kind, problem in f.message) for f in findings] == [("invalid-access", True)] * bool(problem)


@pytest.mark.parametrize("waited, expected", [("", RACE), (wait(0, ".acquire.cluster"), [])])
def test_st_async_completes_on_the_peers_barrier(shop, waited, expected):
    body = f"""xor.b32 %r1, %b, 1; mapa.shared::cluster.u32 %r2, bar, %r1; mapa.shared::cluster.u32 %r1, tile, %r1;
{EXPECT}
st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%r1], {{1, 2, 3, 4}}, [%r2]; // [a]
{waited} {CLUSTER_SYNC}
ld.shared.u32 %r3, [tile+12]; setp.ne.u32 %p3, %r3, 4; @%p3 trap; // [b]
{wait(0)}"""
    assert check(shop, body, cluster=2, ready=CLUSTER_SYNC).verdicts() == expected


@pytest.mark.parametrize("ready, expected", [("", ["barrier-phase"]), ("bar.sync 0;", [])])
def test_a_use_must_follow_the_init_even_if_this_run_was_lucky(shop, ready, expected):
    assert [f.kind for f in check(shop, f"@%p1 {ARRIVE}", 64, ready=ready).report.findings] == expected


@pytest.mark.parametrize("between, expected", [("", ["error barrier-phase a b"]), ("bar.sync 0;", [])])
def test_an_inval_must_follow_every_use(shop, between, expected):
    body = f"@%p1 {ARRIVE} // [a]\n{between}\n@%p0 mbarrier.inval.shared.b64 [bar]; // [b]"
    assert check(shop, body, 64).verdicts() == expected


@pytest.mark.parametrize(
    "before, lacks",
    [
        ("", "lacks 1 of 1 arrivals"),
        (EXPECT, "lacks 16 bytes"),
        (f"{LOAD} {ARRIVE}", "lacks an expect_tx for 16 bytes"),
    ],
)
def test_a_deadlock_names_the_barrier_the_phase_and_what_is_missing(shop, before, lacks):
    (finding,) = check(shop, f"{before} {wait(0)}").report.findings
    assert finding.kind == "deadlock"
    assert f"phase 0 of the mbarrier at byte 0 of `bar`, which {lacks}" in finding.why
    assert check(shop, f"{EXPECT} {LOAD} {wait(0)}").report.exit_code == 0


@pytest.mark.parametrize(
    "line, kind",
    [
        (LOAD.replace("[tile]", "[tile+65536]"), "invalid-access"),
        (LOAD.replace("[%g]", "[%g+8]"), "invalid-access"),
        ("tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r1}, [0];", "invalid-access"),
        ("mbarrier.arrive.shared.b64 _, [tile];", "barrier-phase"),
        ("mbarrier.arrive.shared.b64 _, [bar], 2;", "barrier-phase"),
    ],
)
def test_a_misused_engine_is_a_finding(shop, line, kind):
    assert check(shop, f"{line} // [a]").verdicts() == [f"error {kind} a"]


def test_a_partial_cp_async_reads_only_its_bytes_and_fills_the_rest_with_zeros(shop):
    body = """st.global.u32 [%g+65520], 0x04030201; st.shared.v4.u32 [tile], {9, 9, 9, 9}; add.u32 %r1, %t, 3;
cp.async.cg.shared.global [tile], [%g+65520], 16, %r1; cp.async.wait_all;
ld.shared.v2.u32 {%r2, %r3}, [tile]; add.u32 %r2, %r2, %r3; setp.ne.u32 %p3, %r2, 0x030201; @%p3 trap;"""
    run = check(shop, body)
    assert run.report.exit_code == 0
    assert run.query("SELECT bytes FROM lane_accesses WHERE space = 'global' AND op = 'read'") == [(3,)]
