"""The independent pieces of an analysis, which can run in any order and on any machine."""

from collections.abc import Iterator, Sequence

from racetrace_analyzer.checks.barrier_phase import PhaseCheck
from racetrace_analyzer.checks.barrier_rounds import RoundCheck
from racetrace_analyzer.checks.block_lifetime import LifetimeCheck
from racetrace_analyzer.checks.cluster_rounds import ClusterRoundCheck
from racetrace_analyzer.checks.execution import check_execution
from racetrace_analyzer.checks.mbarrier_bytes import MbarrierBytesCheck
from racetrace_analyzer.checks.mbarrier_init import InitOrderCheck
from racetrace_analyzer.conflicts.search import Race, Search
from racetrace_analyzer.conflicts.units import Unit
from racetrace_analyzer.findings import Finding
from racetrace_analyzer.queries import Relation
from racetrace_trace.system.progress import Progress

Job = Unit | int
"""A unit to search for races, or a launch to check in execution order."""
Outcome = list[Race | Finding]


def run_job(search: Search, domains: Relation, job: Job) -> Outcome:
    if isinstance(job, Unit):
        return list(search.races(job, domains))
    listeners = (PhaseCheck, InitOrderCheck, MbarrierBytesCheck, RoundCheck, ClusterRoundCheck, LifetimeCheck)
    return list(check_execution(search, job, listeners))


def run_here(search: Search, domains: Relation, jobs: Sequence[Job], progress: Progress) -> Iterator[Race | Finding]:
    for done, job in enumerate(jobs):
        progress("analyzing", done, len(jobs))
        yield from run_job(search, domains, job)
