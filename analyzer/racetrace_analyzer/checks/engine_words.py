"""How to explain a race that an asynchronous operation takes part in."""

from racetrace_analyzer.checks.grading import Grade
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import Engine, Proxy

_COMMIT = "tcgen05.commit by the thread that issued it, and then a wait on that mbarrier"
_ENGINES = {
    Engine.COPY: (
        "cp.async",
        "its thread's cp.async.commit_group and wait_group, or cp.async.mbarrier.arrive and a wait",
    ),
    Engine.BULK: ("asynchronous copy", "a wait on the phase of its mbarrier"),
    Engine.BULK_GROUP: (
        "bulk store",
        "its thread's cp.async.bulk.commit_group and wait_group (.read frees only the source)",
    ),
    Engine.WGMMA: ("wgmma", "wgmma.commit_group and a wgmma.wait_group whose count covers that group"),
    Engine.TENSOR_LOAD: ("tcgen05.ld", "tcgen05.wait::ld in its warp"),
    Engine.TENSOR_STORE: ("tcgen05.st", "tcgen05.wait::st in its warp"),
    Engine.TENSOR_MMA: ("tcgen05.mma", _COMMIT),
    Engine.TENSOR_COPY: ("tcgen05.cp", _COMMIT),
    Engine.TENSOR_SHIFT: ("tcgen05.shift", _COMMIT),
}


def explain_engines(grade: Grade, first: Site, second: Site) -> tuple[str, str, str] | None:
    """Who races, why, and what would mend it. None if only threads are involved."""
    if not (first.engine.asynchronous or second.engine.asynchronous):
        return None
    one, other = (
        f"the {_ENGINES[s.engine][0]}" if s.engine.asynchronous else f"a thread's {s.op}" for s in (first, second)
    )
    between = f"{one} and {other}" if one != other else f"{one} and another"
    if grade in (Grade.NO_PROXY_FENCE, Grade.UNFENCED_READ):
        fence = "fence.proxy.async"
        if second.proxy == Proxy.TENSORMAP:
            fence = (
                "a releasing and then an acquiring fence.proxy.tensormap::generic (the second on this map's address, "
                "and both with a scope that holds the other's thread)"
            )
        why = f"The accesses are ordered, but {other} goes through another proxy, "
        why += "and no proxy fence that covers this memory lies between them."
        return between, why, f"Put {fence} after the first access, before {other} is issued."
    if first.engine.asynchronous:
        why = f"{one.capitalize()} may still be in flight: nothing before the second access waits for it."
        return (
            between,
            why,
            f"It completes through {_ENGINES[first.engine][1]}. The second access must come after that.",
        )
    why = f"Nothing makes {other} wait for this {first.op}."
    return (
        between,
        why,
        f"Before {other} is issued, wait on a barrier that the other thread reaches after its {first.op}.",
    )
