"""The pieces of advice that depend on the language of the kernel."""

from enum import Enum

from racetrace_trace.vocabulary import Language


class Advice(Enum):
    """Each in CUDA's words. A text names one in braces, as in "Put {BARRIER} here"."""

    BARRIER = "__syncthreads()"
    BARRIER_IN_WARP = "__syncthreads() (or __syncwarp(), if it stays within a warp)"
    ACROSS_BLOCKS = (
        "Use atomics on both sides, split the kernel in two, or hand the data over with a flag and a "
        "__threadfence() on each side"
    )
    ACQUIRE = "Add __threadfence() after the atomic or flag read, or make that read an acquire"
    DEVICE_SCOPE = "__threadfence() and atomics without the _block suffix"
    PROXY_FENCE = "fence.proxy.async"
    BULK_WAIT = "its thread's cp.async.bulk.commit_group and wait_group (.read frees only the source)"
    WAIT_FOR_STORES = "cp.async.bulk.commit_group and wait_group 0"
    WGMMA_WAIT = "wgmma.commit_group and a wgmma.wait_group whose count covers that group"
    TENSOR_COMMIT = "tcgen05.commit"
    TENSOR_LOAD_WAIT = "tcgen05.wait::ld in its warp"
    TENSOR_STORE_WAIT = "tcgen05.wait::st in its warp"


_TRITON = {
    Advice.BARRIER: "tl.debug_barrier()",
    Advice.BARRIER_IN_WARP: "tl.debug_barrier()",
    Advice.ACROSS_BLOCKS: "Use atomics on both sides, split the kernel in two, or hand the data over with a flag that "
    "tl.atomic_xchg sets after a tl.debug_barrier(), and tl.atomic_cas reads",
    Advice.ACQUIRE: 'Read the flag with an atomic whose `sem` is "acquire" or "acq_rel"',
    Advice.DEVICE_SCOPE: 'atomics with scope="gpu"',
}
_GLUON = _TRITON | {
    Advice.BARRIER: "gl.barrier()",
    Advice.BARRIER_IN_WARP: "gl.barrier()",
    Advice.PROXY_FENCE: "fence_async_shared()",
    Advice.BULK_WAIT: "a tma.store_wait whose count covers it",
    Advice.WAIT_FOR_STORES: "a tma.store_wait that covers the writes too",
    Advice.WGMMA_WAIT: "a warpgroup_mma_wait whose count covers it",
    Advice.TENSOR_COMMIT: "tcgen05_commit",
}
_PALLAS = {
    Advice.BARRIER: "a barrier_arrive and a barrier_wait",
    Advice.BARRIER_IN_WARP: "a barrier_arrive and a barrier_wait",
    Advice.ACROSS_BLOCKS: "Give each block its own elements, split the kernel in two, or use a ClusterBarrier within "
    "a cluster",
    Advice.PROXY_FENCE: "commit_smem()",
    Advice.BULK_WAIT: "its thread's commit group and wait_smem_to_gmem (wait_read_only frees only the source)",
    Advice.WAIT_FOR_STORES: "wait_smem_to_gmem(0)",
    Advice.WGMMA_WAIT: "a wgmma_wait whose count covers it",
    Advice.TENSOR_COMMIT: "tcgen05_commit_arrive",
    Advice.TENSOR_LOAD_WAIT: "wait_load_tmem() in its thread",
    Advice.TENSOR_STORE_WAIT: "commit_tmem() in its thread",
}
_OWN_WORDS = {Language.CUDA: {}, Language.TRITON: _TRITON, Language.GLUON: _GLUON, Language.PALLAS: _PALLAS}


def worded(text: str, language: Language) -> str:
    """`text` is racetrace's own, with nothing from a trace in it."""
    return text.format_map({advice.name: _OWN_WORDS[language].get(advice, advice.value) for advice in Advice})
