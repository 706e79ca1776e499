"""Pieces of PTX for kernels that check an engine's results. They trap on a wrong value."""

ALLOCATE = """setp.lt.u32 %p4, %t, 32; @%p4 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [s], 32;
bar.sync 0; ld.shared.u32 %r1, [s];"""
FREE = "bar.sync 0; setp.lt.u32 %p4, %t, 32; @%p4 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r1, 32;"
COMMIT = "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [bar];"


def holds(register, expected, kind="u32"):
    return f"setp.ne.{kind} %p3, {register}, {expected}; @%p3 trap;"


def passes(run):
    return (run.report.findings, run.report.exit_code) == ((), 0)
