"""Pieces of PTX for kernels that use mbarriers, engines and clusters."""

DECLARATIONS = ".shared .align 128 .b8 tile[8192]; .shared .align 8 .b64 bar;"
SETUP = """setp.eq.u32 %p0, %t, 0; setp.eq.u32 %p1, %t, 32; @%p0 mbarrier.init.shared.b64 [bar], 1;
mov.u64 %d1, tile; shr.u64 %d1, %d1, 4; and.b64 %d1, %d1, 0x3fff; or.b64 %d1, %d1, 0x1000080000;
"""
ARRIVE = "mbarrier.arrive.shared.b64 _, [bar];"
EXPECT = "mbarrier.arrive.expect_tx.shared.b64 _, [bar], 16;"
LOAD = "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [tile], [%g], 16, [bar];"
STORE = "cp.async.bulk.global.shared::cta.bulk_group [%g], [tile], 16;"
WGMMA = "wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {%r10, %r11}, %d1, %d1, 1, 1, 1, 0, 0;"
WGMMA_WAIT = "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
PRODUCT = 1 << 4 | 1 << 17 | 8 << 24
ALLOCATE = "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [s], 32;"
DEALLOCATE = "tcgen05.dealloc.cta_group::1.sync.aligned.b32 0, 32;"
CLUSTER_SYNC = "barrier.cluster.arrive; barrier.cluster.wait;"


def wait(parity, order=""):
    return f"{{ again: mbarrier.try_wait.parity{order}.shared.b64 %p2, [bar], {parity}; @!%p2 bra again; }}"


def check(shop, body, block=1, cluster=1, ready="bar.sync 0;", **options):
    return shop.ptx(
        f"{SETUP}{ready}\n{body}",
        cluster,
        block,
        cluster=cluster,
        target="sm_100a",
        declarations=DECLARATIONS,
        **options,
    )
