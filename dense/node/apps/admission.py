"""Refusing an application whose minimum the nodes cannot meet."""

from contextlib import suppress

from dense.core.errors import DenseError
from dense.graph.draft import Draft
from dense.graph.graph import ComponentSpec, Graph
from dense.node import roster
from dense.node.apps.leader_loop import LeaderLoop
from dense.node.hosting.directory import ComponentFinder
from dense.node.readings.bidder import ASKING_SHARE
from dense.node.readings.pipeline import deadline_s, is_isolated, transforms
from dense.node.readings.pricing import HANDLING_S
from dense.node.readings.worker import PROFILE, allowance, spare_cores
from dense.rates.admission import Need, shortage
from dense.rates.prices import MOST_BUSY
from dense_overlay.errors import OverlayError
from dense_overlay.peer import Peer


async def admit(
    peer: Peer, directory: ComponentFinder, leader_loop: LeaderLoop, draft: Draft, graph: Graph
) -> tuple[list[str], dict[str, float]]:
    """Check that the nodes can meet a graph's minimum rates, or raise an `InputError` that names the bottleneck.

    Returns notes on what could not be checked, and the measured CPU seconds of one reading, by sampler.
    """
    unknown, profiles = [], []
    for sampler in graph.samplers:
        nodes = await directory.holders_of_all(transforms(graph, sampler))
        if not nodes:
            uses = " and ".join(sorted({part.use for part in transforms(graph, sampler)}))
            message = f"Its readings pass through {uses}, and no node has them all. Install them on one node."
            raise draft.document.refuse([(["components", sampler.name], message)])
        if (budget := graph.budget_of(sampler)) and sampler.settings["sensor"]:
            cost_s = None
            with suppress(OverlayError, DenseError):
                cost_s = await PROFILE.ask(peer, nodes[0], graph, sampler) if is_isolated(graph, sampler) else 0.0
            if cost_s is None:
                unknown.append(sampler.name)
            else:
                profiles.append((sampler, budget, nodes, cost_s))
    running = [
        _need(scheduler.app.graph, scheduler.bidder.budget, scheduler.bidder.cost_s, nodes)
        for scheduler in leader_loop.schedulers
        if scheduler.app.name != graph.name and scheduler.bidder.budget and scheduler.bidder.cost_s is not None
        for nodes in [await directory.holders_of_all(transforms(scheduler.app.graph, scheduler.sampler))]
    ]
    cores = {node: _cores(peer, node) for node in {*roster.working(peer), *peer.members}}
    for sampler, budget, nodes, cost_s in profiles:
        need, place = _need(graph, budget, cost_s, nodes), ["components", budget.name, "min"]
        if cost_s > deadline_s(graph, sampler):
            message = f"One reading takes {cost_s:.3g} s of CPU, which is longer than the deadline. Lengthen it."
            raise draft.document.refuse([(place, message)])
        if short := shortage(need, running, cores):
            least, where = budget.settings["min"], f"node{'s' * (len(short.nodes) > 1)} {', '.join(short.nodes)}"
            message = (
                f"The bottleneck is the CPU of {where}. {least:,} readings a period at {cost_s * 1000:.3g} ms each "
                f"need {need.cores:.3g} cores, and {short.free_cores:.3g} are not promised to other applications. "
                f"Lower min to {int(least * short.free_cores / need.cores):,}, lengthen the period, or add a node."
            )
            raise draft.document.refuse([(place, message)])
        running.append(need)
    notes = [f"The cost of {name}'s readings is unknown until one arrives, so min is unchecked." for name in unknown]
    return notes, {sampler.name: cost_s for sampler, _, _, cost_s in profiles}


def _need(graph: Graph, budget: ComponentSpec, cost_s: float, nodes: list[str]) -> Need:
    rate = budget.settings["min"] / (graph.period_us / 1e6 * ASKING_SHARE)
    return Need(rate * (cost_s + HANDLING_S), frozenset(nodes))


def _cores(peer: Peer, node: str) -> float:
    """Return a node's cores for readings. Its own use is smoothed, so that a moment's spike refuses nobody."""
    load = peer.loads.get(node)
    return MOST_BUSY * spare_cores(allowance(peer, node), load.gauges.get("steady_cpu", 0.0) if load else 0.0)
