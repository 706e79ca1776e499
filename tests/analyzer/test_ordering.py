"""One racy program and its clean twin for each rule, with the lines that must be named."""

import pytest

pytestmark = pytest.mark.quick

FIRST, SECOND = "setp.eq.u32 %p1, %t, 0;", "setp.eq.u32 %p2, %t, 32;"
USE = "st.global.u32 [%g+1024], %r1;"


def message_passing(send, receive, grid):
    """Two threads, in different blocks if `grid` is 2. The receiver comes first, so it has to spin."""
    who = "%b" if grid == 2 else "%t"
    return f"""
setp.ne.u32 %p1, {who}, 0; @%p1 bra sender;
spin: {receive[0]} %r0, [%g+64]{", 0" if "atom" in receive[0] else ""};
setp.eq.u32 %p2, %r0, 0; @%p2 bra spin;
{receive[1]}
ld.global.u32 %r1, [%g];  // [read]
{USE} exit;
sender: st.global.u32 [%g], 5;  // [write]
{send[0]}
{send[1]} [%g+64], 1;
"""


RACE, NO_ACQUIRE = ["error data-race read write"], ["warning data-race read write"]
RELAXED_STORE, RELAXED_LOAD = "st.relaxed.gpu.u32", "ld.relaxed.gpu.u32"


@pytest.mark.parametrize(
    "send, receive, grid, expected",
    [
        (("", "st.release.gpu.u32"), ("ld.acquire.gpu.u32", ""), 2, []),
        (("membar.gl;", "red.add.u32"), ("atom.add.u32", "fence.acq_rel.gpu;"), 2, []),
        (("fence.release.sys;", "st.volatile.u32"), ("ld.volatile.u32", "fence.acquire.gpu;"), 2, []),
        (("st.release.gpu.u32 [%g+64], 0;", RELAXED_STORE), (RELAXED_LOAD, "ld.acquire.gpu.u32 %r0, [%g+64];"), 2, []),
        (("", "st.release.cta.u32"), ("ld.acquire.cta.u32", ""), 1, []),
        (("", RELAXED_STORE), ("ld.acquire.gpu.u32", ""), 2, RACE),
        (("", "st.volatile.u32"), ("ld.volatile.u32", ""), 2, RACE),
        (("membar.cta;", RELAXED_STORE), ("ld.acquire.gpu.u32", ""), 2, RACE),
        (("fence.acquire.gpu;", RELAXED_STORE), ("ld.acquire.gpu.u32", ""), 2, RACE),
        (("st.release.gpu.u32 [%g+128], 0;", RELAXED_STORE), ("ld.acquire.gpu.u32", ""), 2, RACE),
        (("", "st.release.gpu.u32"), (RELAXED_LOAD, ""), 2, NO_ACQUIRE),
        (("", "st.release.gpu.u32"), (RELAXED_LOAD, "fence.release.gpu;"), 2, NO_ACQUIRE),
        (("", "st.release.gpu.u32"), (RELAXED_LOAD, "membar.cta;"), 2, NO_ACQUIRE),
    ],
)
def test_release_and_acquire(shop, send, receive, grid, expected):
    assert shop.ptx(message_passing(send, receive, grid), grid, 3 - grid).verdicts() == expected


def between(middle, reader=32):
    return f"""
{FIRST} setp.eq.u32 %p2, %t, {reader};
@%p1 st.shared.u32 [s], 5;  // [write]
{middle}
@%p2 ld.shared.u32 %r1, [s];  // [read]
@%p2 {USE}
"""


WARP = "shr.u32 %r2, %t, 5; setp.eq.u32 %p3, %r2, 0; setp.eq.u32 %p4, %r2, 1; setp.eq.u32 %p5, %r2, 2;"


@pytest.mark.parametrize(
    "middle, reader, expected",
    [
        ("", 32, RACE),
        ("", 1, RACE),
        ("", 0, []),
        ("bar.sync 0;", 32, []),
        ("bar.red.popc.u32 %r3, 3, %p1;", 32, []),
        ("membar.gl; membar.gl;", 32, RACE),
        ("bar.warp.sync -1;", 1, []),
        ("bar.warp.sync -1;", 32, RACE),
        ("setp.lt.u32 %p3, %t, 2; @%p3 bar.warp.sync 3;", 1, []),
        ("setp.lt.u32 %p3, %t, 2; @%p3 bar.warp.sync 3;", 2, RACE),
        ("shfl.sync.idx.b32 %r3, %t, 0, 31, -1;", 1, RACE),
        ("vote.sync.any.pred %p3, %p1, -1;", 1, RACE),
        (f"{WARP} @%p3 bar.arrive 1, 64; @%p4 bar.sync 1, 64;", 32, []),
        (f"{WARP} @%p3 bar.sync 1, 64; @%p4 bar.arrive 1, 64;", 32, RACE),
        (f"{WARP} @%p3 bar.sync 1, 64; @%p5 bar.sync 1, 64;", 32, RACE),
        (f"{WARP} @%p3 bar.arrive 1, 64; @%p5 bar.sync 1, 64; @%p5 bar.arrive 2, 64; @%p4 bar.sync 2, 64;", 32, []),
        ("@%p1 bra other; barrier.sync 0; bra done; other: barrier.sync 0; done:", 32, []),
        ("@%p1 exit; bar.sync 0;", 32, RACE),
    ],
)
def test_barriers(shop, middle, reader, expected):
    assert shop.ptx(between(middle, reader), block=96).verdicts() == expected


CONFLICT = ["error data-race a b"]


@pytest.mark.parametrize(
    "first, second, expected",
    [
        ("st.u8 [%g+1], 1", "st.u8 [%g+2], 2", []),
        ("st.u16 [%g+2], 1", "st.u8 [%g+3], 2", CONFLICT),
        ("st.v4.u32 [%g], {1, 2, 3, 4}", "st.u8 [%g+15], 9", CONFLICT),
        ("st.v4.u32 [%g], {1, 2, 3, 4}", "st.u8 [%g+16], 9", []),
        ("ld.u32 %r1, [%g]", "ld.u32 %r1, [%g]", []),
        ("ld.global.nc.u32 %r1, [%g]", "st.u32 [%g], 1", CONFLICT),
        ("red.add.u32 [%g], 1", "atom.sys.exch.b32 %r1, [%g], 7", []),
        ("red.add.u32 [%g], 1", "atom.cta.exch.b32 %r1, [%g], 7", CONFLICT),
        ("red.add.u32 [%g], 1", "st.u32 [%g], 7", CONFLICT),
        ("red.add.u64 [%g], 1", "red.add.u32 [%g], 1", []),
        ("st.relaxed.gpu.u64 [%g], 1", "ld.relaxed.gpu.u32 %r1, [%g]", CONFLICT),
        ("st.relaxed.gpu.v2.u32 [%g], {1, 2}", "ld.relaxed.gpu.u32 %r1, [%g+4]", []),
        ("st.volatile.u32 [%g], 1", "ld.volatile.u32 %r1, [%g]", ["warning data-race a b"]),
        ("st.shared.u32 [s], 1", "st.shared.u32 [s], 2", []),
    ],
)
def test_what_conflicts_between_blocks(shop, first, second, expected):
    body = f"""
setp.eq.u32 %p1, %b, 0; mad.wide.u32 %d1, %b, 4, %g;
@%p1 {first};  // [a]
@!%p1 {second};  // [b]
st.global.u32 [%d1+1024], %r1;
"""
    assert shop.ptx(body, grid=2, block=1).verdicts() == expected


@pytest.mark.parametrize(
    "middle, expected", [("atom.add.u32 %r2, [%g+64], 0", []), ("st.relaxed.gpu.u32 [%g+64], 2", RACE)]
)
def test_a_release_passes_through_updates_but_not_through_stores(shop, middle, expected):
    body = f"""
setp.eq.u32 %p0, %b, 0; setp.eq.u32 %p1, %b, 1; setp.eq.u32 %p2, %b, 2;
@%p0 st.u32 [%g], 5;  // [write]
@%p0 st.release.gpu.u32 [%g+64], 1;
@%p1 {middle};
@%p2 ld.acquire.gpu.u32 %r2, [%g+64];
@%p2 ld.u32 %r1, [%g];  // [read]
@%p2 {USE}
"""
    assert shop.ptx(body, grid=3, block=1).verdicts() == expected


@pytest.mark.parametrize(
    "update, ticket, expected",
    [
        ("atom.add.u32 %r1,", "%r1", []),
        ("atom.add.u32 %r1,", "%b", ["error data-race count reset"]),
        ("red.add.u32", "%b", ["error data-race count reset"]),
    ],
)
def test_the_last_thread_may_reset_a_counter_that_it_read(shop, update, ticket, expected):
    body = f"""
{update} [%g], 1;  // [count]
setp.eq.u32 %p1, {ticket}, 3;
@%p1 st.u32 [%g], 0;  // [reset]
"""
    assert shop.ptx(body, grid=4, block=1).verdicts() == expected


@pytest.mark.parametrize(
    "step, expected",
    [
        ("bar.warp.sync -1", []),
        ("shfl.sync.idx.b32 %r2, %r2, 0, 31, -1", ["pedantic data-race read write"]),
        ("", RACE),
    ],
)
def test_a_shuffle_passes_on_what_its_source_lane_acquired(shop, step, expected):
    body = f"""
{FIRST} {SECOND} setp.eq.u32 %p3, %t, 33;
@%p1 st.shared.u32 [s], 5;  // [write]
@%p1 st.release.cta.shared.u32 [s+64], 1;
@%p2 ld.acquire.cta.shared.u32 %r2, [s+64];
{step};
@%p3 ld.shared.u32 %r1, [s];  // [read]
@%p3 {USE}
"""
    assert shop.ptx(body).verdicts(pedantic=True) == expected


def test_pairs_are_counted_and_a_crowd_is_a_lower_bound(shop):
    (few,) = shop.ptx("st.shared.u32 [s], %t;", block=32).report.findings
    (many,) = shop.ptx("st.global.u32 [%g], %t;", grid=200, block=256).report.findings
    assert (few.count, few.count_exact) == (32 * 31 // 2, True)
    assert many.count >= 200 * 256
    assert not many.count_exact


@pytest.mark.parametrize("writer, expected", [(32, ["pedantic data-race read write"]), (0, RACE)])
def test_a_shuffle_does_not_pass_on_its_own_warps_work_that_came_back(shop, writer, expected):
    """Threads 0 and 32 meet at a flag each, and thread 0 then meets thread 1 at a shuffle."""
    body = f"""
{FIRST} {SECOND} setp.eq.u32 %p3, %t, {writer}; setp.eq.u32 %p4, %t, 1;
@%p3 st.shared.u32 [s], 5;  // [write]
@%p1 st.release.cta.shared.u32 [s+64], 1;
there: @%p2 ld.acquire.cta.shared.u32 %r2, [s+64]; setp.eq.and.u32 %p5, %r2, 0, %p2; @%p5 bra there;
@%p2 st.release.cta.shared.u32 [s+128], 1;
back: @%p1 ld.acquire.cta.shared.u32 %r2, [s+128]; setp.eq.and.u32 %p5, %r2, 0, %p1; @%p5 bra back;
shfl.sync.idx.b32 %r2, %r2, 0, 31, -1;
@%p4 ld.shared.u32 %r1, [s];  // [read]
@%p4 {USE}
"""
    assert shop.ptx(body).verdicts(pedantic=True) == expected


@pytest.mark.parametrize(
    "step, expected",
    [
        ("bar.warp.sync -1", []),
        ("shfl.sync.idx.b32 %r2, %t, 0, 31, -1", RACE),
        ("setp.eq.or.u32 %p3, %t, 2, %p1; @%p3 bar.warp.sync 5; shfl.sync.idx.b32 %r2, %t, 2, 31, -1", RACE),
    ],
)
def test_a_shuffle_does_not_pass_on_its_own_warps_copies(shop, step, expected):
    body = f"""
{FIRST} setp.eq.u32 %p2, %t, 1;
@%p1 cp.async.ca.shared.global [s], [%g], 4;  // [write]
cp.async.wait_all; {step};
@%p2 ld.shared.u32 %r1, [s];  // [read]
@%p2 {USE}
"""
    assert shop.ptx(body, block=32).verdicts(pedantic=True) == expected


@pytest.mark.parametrize("reader, expected", [(0, []), (1, RACE)])
def test_each_lane_counts_its_own_groups(shop, reader, expected):
    """Lane 0 alone commits two empty groups, which are then the two that its wait leaves in flight."""
    body = f"""
{FIRST} setp.eq.u32 %p2, %t, {reader}; mad.lo.u32 %r2, %t, 4, %s;
cp.async.ca.shared.global [%r2], [%g], 4;  // [write]
cp.async.commit_group; @%p1 cp.async.commit_group; @%p1 cp.async.commit_group; cp.async.wait_group 2;
@%p2 ld.shared.u32 %r1, [%r2];  // [read]
@%p2 {USE}
"""
    assert shop.ptx(body, block=32).verdicts() == expected
