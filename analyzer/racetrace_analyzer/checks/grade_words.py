"""Why a race has its grade, and what to do about it."""

from collections.abc import Iterable

from racetrace_analyzer.checks.grading import Grade
from racetrace_analyzer.findings import Severity

_LETTER = "To meet the letter of the memory model,"

EXPLANATIONS = {
    Grade.NARROW_SCOPE: (
        "The threads are in different blocks, but a fence or atomic that links them covers only one block.",
        "Use device scope on both sides: __threadfence() and atomics without the _block suffix.",
    ),
    Grade.NO_ACQUIRE: (
        "The first side releases its work and the second sees the flag, but no acquiring fence follows that read.",
        "Add __threadfence() after the atomic or flag read, or make that read an acquire.",
    ),
    Grade.NO_SC_FENCE: (
        "The first side fences and another thread then sets the flag. That orders it only before a second fence.sc, "
        "and none follows the read of the flag.",
        "Add __threadfence() after the read of the flag. An acquire is enough only if the flag's own writer releases.",
    ),
    Grade.STALE_READ: (
        "The read is ld.global.nc, whose cache is not kept current: no barrier or fence shows it a write of its own "
        "launch.",
        "Read these bytes with an ordinary load: without __ldg, and not through a const __restrict__ pointer.",
    ),
    Grade.ONLY_VOLATILE: (
        "Nothing orders these accesses. volatile makes each one indivisible, but does not say which comes first.",
        "{barrier}",
    ),
    Grade.EQUAL_BY_ACCIDENT: (
        "Nothing orders these stores. Their values were equal in this run, but do not come from the same source.",
        "{barrier}",
    ),
    Grade.SAME_VALUE: (
        "Several threads store the same value from one line, so the order does not matter.",
        f"{_LETTER} let one thread store it.",
    ),
    Grade.UNUSED_LOAD: (
        "The racing load's value reaches no store, address or branch, in its own thread or in another lane.",
        f"{_LETTER} load only in the threads that need the value.",
    ),
    Grade.FEEDS_OVERWRITE: (
        "Another lane of the warp stores a value that is computed from this load, so the load cannot see that store. "
        "Triton relies on this when it reduces or scans a row that is shorter than a warp.",
        f"{_LETTER} put tl.debug_barrier() before the store.",
    ),
    Grade.SEEDS_CAS: (
        "A plain load only seeds a compare-and-swap loop on the same word, which corrects a stale value. "
        "The CUDA programming guide's atomicAdd for double relies on this.",
        f"{_LETTER} make the first load a relaxed atomic one.",
    ),
    Grade.UNFENCED_COPY: (
        "cp.async feeds a tensor core, which reads through the async proxy, with no proxy fence between them. "
        "CUTLASS's cp.async mainloops and Triton rely on this.",
        f"{_LETTER} put fence.proxy.async after the wait for the copies.",
    ),
    Grade.UNFENCED_MEMCPY: (
        "cuda::memcpy_async refills a buffer that was read, and becomes a bulk copy with no proxy fence before it. "
        "libcu++'s documented use of it relies on this.",
        f"{_LETTER} put fence.proxy.async between the reads and the refill.",
    ),
    Grade.TENSOR_SLOT: (
        "The word in which tcgen05.alloc left its address is reused by an engine, with no proxy fence between them. "
        "Triton's matrix products rely on this.",
        f"{_LETTER} put fence.proxy.async after the last read of that word.",
    ),
    Grade.UNAWAITED_LOAD: (
        "A tcgen05.ld is not awaited before its tensor memory is deallocated. JAX's Pallas tests rely on this.",
        f"{_LETTER} put tcgen05.wait::ld before the barrier that precedes the dealloc.",
    ),
    Grade.OWN_OPERAND: (
        "A thread's cp or mma overwrites tensor memory that its own unfinished mma only reads. "
        "CUTLASS's block-scaled and attention mainloops rely on this.",
        f"{_LETTER} commit the first product and wait for it before the overwrite.",
    ),
    Grade.FREED_FOR_WARPGROUP: (
        "One thread frees a stage for all four warps after wgmma.wait_group, which covers only its own warp's part. "
        "CUTLASS's sm90 pipeline relies on this.",
        f"{_LETTER} let every warp arrive, or put a warpgroup barrier after the wait.",
    ),
    Grade.BLOCK_SCOPE_BARRIER: (
        "An mbarrier links blocks of a cluster, but an arrival or a wait on it has the default scope of one block. "
        "CUTLASS, ThunderKittens and Triton rely on this.",
        f"{_LETTER} give the arrival .release.cluster and the wait .acquire.cluster.",
    ),
    Grade.UNFENCED_MULTICAST: (
        "A peer's multicast refills a stage with no proxy fence, and the async proxy is ordered only within a block. "
        "CUTLASS's pipelines rely on this in clusters.",
        f"{_LETTER} put fence.proxy.async before the arrival that frees the stage.",
    ),
    Grade.NO_THREAD_SYNC: (
        "A synchronisation orders these tcgen05 operations, but a thread-sync fence around it is missing. "
        "CUTLASS, ThunderKittens and Triton rely on this.",
        f"{_LETTER} put tcgen05.fence::before_thread_sync before the arrival or barrier, "
        "and tcgen05.fence::after_thread_sync after the wait.",
    ),
    Grade.TILE_SCRATCH: (
        "The lanes of a warp reuse their scratch word with at most a shuffle or vote in between, which orders no "
        "memory. Cooperative groups' collectives over several warps rely on this.",
        f"{_LETTER} put __syncwarp() between one collective and the next.",
    ),
    Grade.THROUGH_WGMMA: (
        "One thread frees or overwrites what others of its warpgroup read, with only a wgmma in between, which orders "
        "no thread's reads. CUTLASS's blockwise scaling and DeepGEMM rely on this.",
        f"{_LETTER} put __syncwarp(), or between warps a barrier, after the reads.",
    ),
    Grade.RELAXED_SLOT: (
        "The address that tcgen05.alloc wrote is read after only a relaxed barrier, which orders no memory. "
        "DeepGEMM's clusters rely on this.",
        f"{_LETTER} let the allocating warp's arrival release, or add __syncthreads().",
    ),
    Grade.UNCERTAIN: (
        "Nothing in the SASS orders these accesses, but it does not show every __syncwarp() or volatile access.",
        "Build the kernel with -lineinfo to settle it.",
    ),
    Grade.THROUGH_SHUFFLE: (
        "One lane acquired the other warp's work and passed a shuffle on. By the ISA, a shuffle orders no memory. "
        "Cooperative groups' reductions over several warps rely on this.",
        f"{_LETTER} add __syncwarp() after the acquiring lane's wait.",
    ),
}


def explain_grades(grades: Iterable[Grade]) -> tuple[str, str] | None:
    """The words of the worst. A pedantic finding may rest on several patterns, and names them all."""
    worst, *milder = sorted(set(grades), key=lambda grade: grade.rank)
    if worst.severity != Severity.PEDANTIC:
        return EXPLANATIONS.get(worst)
    reasons, advice = zip(*(EXPLANATIONS[grade] for grade in (worst, *milder)), strict=True)
    return " ".join(reasons), " ".join([advice[0], *(text.replace(_LETTER, "Also") for text in advice[1:])])
