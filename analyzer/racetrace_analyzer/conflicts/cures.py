"""Tells what each race is missing, by sweeping again under ever weaker assumptions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import NamedTuple

from racetrace_analyzer.conflicts.races import Nature, Race
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import Engine, Proxy


class Key(NamedTuple):
    first: int
    second: int
    nature: Nature


Races = Mapping[Key, Race]
_ORDERED = (Nature.IN_FLIGHT, Nature.NO_PROXY_FENCE)


class Diagnosis(NamedTuple):
    race: Race
    seen_under: Assume


def cure_by_sites(first: Site, second: Site, nature: Nature) -> Assume:
    """The habits of production code that need no replay to be recognised."""
    if nature == Nature.IN_FLIGHT and first.engine == Engine.TENSOR_LOAD and ".dealloc" in second.opcode:
        return Assume.DEALLOC_WAITS
    if nature != Nature.NO_PROXY_FENCE:
        return Assume.NOTHING
    if first.proxy == second.proxy == Proxy.ASYNC:
        return Assume.MULTICAST_FENCES
    if first.engine == Engine.COPY and second.engine in (Engine.WGMMA, Engine.TENSOR_MMA):
        return Assume.COPY_FENCES
    # cuda::memcpy_async becomes a bulk copy on its own, and its documented use has no fence before a refill.
    if not first.writes and any("/__memcpy_async/" in frame.file for frame in second.stack):
        return Assume.MEMCPY_FENCES
    return Assume.NOTHING


def diagnose(
    sweep: Callable[[Assume], Races], rules: Assume, cures: Sequence[Assume], rarely_cured: bool
) -> dict[Key, Diagnosis]:
    """Each of `cures` is tried on top of those before it. With `rarely_cured`, all are first tried together.

    Pairs that become ordered may turn out to be in flight or to lack a proxy fence, so a sweep can also add races.
    """
    left, assume = sweep(rules), rules
    found = {key: Diagnosis(race, rules) for key, race in left.items()}

    def remaining(assume: Assume) -> Races:
        return {key: race for key, race in sweep(assume).items() if key in found or key.nature in _ORDERED}

    everything = reduce(or_, cures, rules)
    incurable = remaining(everything) if left and rarely_cured else {}
    for cure in cures:
        if all(race.cure or key in incurable for key, race in left.items()):
            break
        assume |= cure
        before, left = left, remaining(assume)
        for key in before.keys() - left.keys():
            race, seen_under = found[key]
            found[key] = Diagnosis(replace(race, cure=race.cure or cure), seen_under)
        # A race is shown by the pairs that production code's habits do not excuse.
        fresh = left.keys() if cure.tolerated else left.keys() - before.keys()
        found |= {key: Diagnosis(left[key], assume) for key in fresh}
    return {key: Diagnosis(race, everything) for key, race in incurable.items()} | found
