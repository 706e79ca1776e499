"""Why a race has its grade, and what to do about it."""

from racetrace_analyzer.checks.grading import Grade

EXPLANATIONS = {
    Grade.NARROW_SCOPE: (
        "The threads are in different blocks, but a fence or atomic that links them covers only one block.",
        "Use device scope on both sides: __threadfence() and atomics without the _block suffix.",
    ),
    Grade.NO_ACQUIRE: (
        "The first side releases its work and the second sees the flag, but no acquiring fence follows that read.",
        "Add __threadfence() after the atomic or flag read, or make that read an acquire.",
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
        "To meet the letter of the memory model, let one thread store it.",
    ),
    Grade.UNUSED_LOAD: (
        "The racing load's value reaches no store, address or branch in its thread.",
        "To meet the letter of the memory model, load only in the threads that need the value.",
    ),
    Grade.PRODUCTION: (
        "The letter of the ISA does not order these accesses, but shipping libraries rely on the same pattern.",
        "No change is needed. The ordering page lists these patterns.",
    ),
    Grade.UNCERTAIN: (
        "Nothing in the SASS orders these accesses, but it does not show every __syncwarp() or volatile access.",
        "Build the kernel with -lineinfo to settle it.",
    ),
    Grade.THROUGH_SHUFFLE: (
        "One lane acquired the other warp's work and passed a shuffle on. By the ISA, a shuffle orders no memory.",
        "To meet the letter of the memory model, add __syncwarp() after the acquiring lane's wait.",
    ),
}
