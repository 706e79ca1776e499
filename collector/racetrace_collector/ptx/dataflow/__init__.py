"""Where loaded values go. These facts let the analyzer grade a race without parsing PTX."""

from racetrace_collector.ptx.callgraph import CallGraph
from racetrace_collector.ptx.dataflow.control import Control
from racetrace_collector.ptx.dataflow.facts import Facts
from racetrace_collector.ptx.dataflow.graph import Graph
from racetrace_collector.ptx.dataflow.inputs import find_inputs
from racetrace_collector.ptx.dataflow.polling import find_polling
from racetrace_collector.ptx.dataflow.signals import Signals
from racetrace_collector.ptx.dataflow.stack import link_stack
from racetrace_collector.ptx.dataflow.swaps import Swaps
from racetrace_collector.ptx.dataflow.terms import Terms
from racetrace_collector.ptx.dataflow.uses import find_uses

__all__ = ["Facts", "find_facts"]


def find_facts(calls: CallGraph) -> Facts:
    graph, terms, control = Graph(calls), Terms(), Control()
    link_stack(graph, terms, control)
    control.steer_merges(graph)
    facts, carried = Facts(graph.entered), control.carried(graph)
    find_uses(graph, terms, control.selections(graph), facts)
    find_inputs(graph, terms, carried, facts)
    if any(load.strong for load in graph.loads):
        signals = Signals(graph, terms, control, carried)
        swaps = Swaps(graph, signals, control)
        for seed in swaps.seeds():
            facts.reading_at(seed).seeds = True
        find_polling(signals, control, swaps, facts)
    return facts
