"""What the leader does for each application."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from dense.core import codec
from dense.core.errors import DenseError
from dense.core.times import iso_time
from dense.graph.graph import ComponentSpec, Role
from dense.node import records
from dense.node.apps.counters import LEADER, Counters
from dense.node.apps.retention import Retention
from dense.node.calls import clock
from dense.node.delivery.courier import Courier
from dense.node.delivery.messenger import Messenger
from dense.node.delivery.outbox import Outbox
from dense.node.flow import results_prefix
from dense.node.hosting.directory import ComponentFinder
from dense.node.hosting.jobs import LEASE
from dense.node.readings.estimator import RoundEstimator
from dense.node.readings.request_scheduler import RequestScheduler, SamplerTotals
from dense.node.records import App
from dense.node.retrying import keep_trying
from dense.node.shared_results import unpack_only, with_outputs
from dense.node.status import AppStatus, ComponentStatus, Health, SamplerStatus
from dense_overlay.machine import Signal
from dense_overlay.peer import Peer

_LONGEST_CLOSE_S = 600


class AppTasks:
    """Runs one version of one application, and reports its status. The next leader starts it all afresh."""

    def __init__(self, peer: Peer, directory: ComponentFinder, app: App) -> None:
        self._peer, self._directory, self.app = peer, directory, app
        graph = app.graph
        self.updated = Signal()  # fires when a result or an estimate of it is stored
        self.health = {part.name: Health() for part in graph.parts}
        self.last_result = records.last_key(peer.table, results_prefix(app.name))
        self.closing_s = 0.0  # how long a period takes from its seal to being published
        self._counted: dict[str, tuple[float, int, float]] = {}  # by part: when, the count then, and the rate before
        self.counters = Counters.read(peer.table, app.name)
        asking = [part for part in graph.samplers if app.running and part.settings["sensor"]]
        self.schedulers = [self._start_scheduler(part) for part in asking]
        self.estimators = [RoundEstimator(peer, directory, scheduler, self.health) for scheduler in self.schedulers]
        self.outboxes: dict[str, Outbox] = {}
        jobs: list[Callable[[], Awaitable[None]]] = [lambda: Retention(peer, app, list(self.outboxes.values())).run()]
        jobs += [estimator.run for estimator in self.estimators]
        for sink in graph.having(Role.SINK):
            courier = (Messenger if sink.is_for_people else Courier)(peer, directory, app, sink, self.health[sink.name])
            self.outboxes[sink.name] = Outbox(peer, self.updated, app, sink, courier)
            jobs += [courier.run, self.outboxes[sink.name].run]
        jobs += [partial(self._keep_source, source) for source in graph.having(Role.SOURCE) if app.running]
        self._tasks = [peer.spawn(keep_trying(app.name, job)) for job in jobs]

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    def publish(self, packed: bytes) -> None:
        result = unpack_only(packed, [scheduler.sampler.name for scheduler in self.schedulers])
        if 0 <= (took_s := self._peer.now() - result.sealed_at) < _LONGEST_CLOSE_S:  # or the clock has jumped
            self.closing_s += (took_s - self.closing_s) * 0.2
        for name in self.app.steps:
            self.health[name].handled += 1
        for ingest in self.app.graph.ingests:
            self.health[ingest.name].handled = result.tally.accepted
        for scheduler in self.schedulers:
            scheduler.open(with_outputs(self._peer.table, result, [scheduler.sampler.name]), clock())

    async def status(self, running: list["AppTasks"]) -> AppStatus:
        """Describe the application. Counts are summed over its samplers, and latencies are the worst."""
        app, samplers = self.app, {each.sampler.name: _sampler_status(each, self.counters) for each in self.schedulers}
        last, parts = records.last_key(self._peer.table, results_prefix(app.name)), samplers.values()
        return {
            "name": app.name,
            "k": sum(each["k"] for each in parts),
            "requested": sum(each["requested"] for each in parts),
            "readings": sum(each["readings"] for each in parts),
            "missed": sum(each["missed"] for each in parts),
            "withdrawn": sum(each["withdrawn"] for each in parts),
            "readings_saved": sum(each["readings_saved"] for each in parts),
            "bytes_saved": sum(each["bytes_saved"] for each in parts),
            "latency_p50_s": max(filter(None, (each["latency_p50_s"] for each in parts)), default=None),
            "latency_p99_s": max(filter(None, (each["latency_p99_s"] for each in parts)), default=None),
            "limited_by": "; ".join(dict.fromkeys(each["limited_by"] or "" for each in parts)) or None,
            "deadline_s": min((each["deadline_s"] for each in parts), default=app.graph.deadline_us / 1e6),
            "samplers": samplers,
            "last_period_end": iso_time(records.end_of(last)) if last else None,
            "shares_with": [other.app.name for other in running if other is not self and other.app.flow == app.flow],
            "estimates": [row for estimator in self.estimators for row in await estimator.running()],
            "components": {part.name: self._component_status(part) for part in app.graph.parts},
        }

    def _component_status(self, part: ComponentSpec) -> ComponentStatus:
        name, counters, own = part.name, self.counters, self.health[part.name]
        quotes = [(node, quote) for scheduler in self.schedulers for node, quote in scheduler.quotes.items()]
        reports = {LEADER: own} | {node: quote.health[name] for node, quote in quotes if name in quote.health}
        readings = [scheduler.counts.readings for scheduler in self.schedulers if scheduler.sampler.name == name]
        if readings or part in self.app.graph.ingests:
            handled = counters.highest(f"{name}/handled", sum(readings or [own.handled]))
        else:
            handled = counters.add_up(f"{name}/handled", {node: each.handled for node, each in reports.items()})
        restarts = {node: each.restarts for node, each in reports.items() if node != LEADER}
        restarts |= dict.fromkeys(own.nodes if part.role == Role.SOURCE else [], own.restarts)
        outbox = self.outboxes.get(name)
        refused, last = outbox.courier.spool.last_refusal() if outbox else (0, None)
        error = next((report.error for report in reports.values() if report.error), None)
        return {
            "use": part.use,
            "inputs": part.inputs,
            "handled": handled,
            "per_second": self._rate(name, handled),
            "nodes": sorted({node for report in reports.values() for node in report.nodes}),
            "failures": counters.add_up(f"{name}/failures", {node: each.failures for node, each in reports.items()}),
            "restarts": counters.add_up(f"{name}/restarts", restarts),
            "backlog": outbox.backlog if outbox else sum(report.backlog for report in reports.values()),
            "refused": refused,
            "last_refusal": "{notice[type]} of {notice[time]}: {reason}".format_map(last) if last else None,
            "failing": error is not None,
            "error": error,
        }

    def _rate(self, name: str, count: int) -> float:
        """Return a count's rise per second over about the last period, since most counts rise once a period."""
        now = clock()
        since, before, rate = self._counted.setdefault(name, (now, count, 0.0))
        if now - since >= self.app.graph.period_us / 1e6:
            rate = max(0, count - before) / (now - since)
            self._counted[name] = now, count, rate
        return round(rate, 3)

    def _start_scheduler(self, sampler: ComponentSpec) -> RequestScheduler:
        """Make a sampler's scheduler, carrying on from what the table holds."""
        peer, stored = self._peer, self._peer.table.get(records.cursor_key(self.app.name, sampler.name))
        totals = codec.unpack(stored) if stored else SamplerTotals()
        if (shown := self.counters.samplers.get(sampler.name)) and shown.counts.readings > totals.counts.readings:
            totals = replace(totals, earlier=shown.earlier, by_node=shown.by_node)
        scheduler = RequestScheduler(self.app, sampler, totals, f"{peer.random.getrandbits(64):x}", clock())
        for _, packed in peer.table.scan(results_prefix(self.app.name), limit=2, reverse=True)[::-1]:
            result = with_outputs(peer.table, codec.unpack(packed), [sampler.name])
            scheduler.resume(result, clock(), age_s=max(0.0, peer.now() - result.sealed_at))
        return scheduler

    async def _keep_source(self, source: ComponentSpec) -> None:
        graph, health = self.app.graph, self.health[source.name]
        while True:
            try:
                node, state = await self._directory.delegate(LEASE, graph.name, graph.stream, source)
                health.nodes, (health.restarts, health.error) = [node], state
            except DenseError as error:
                health.error, health.nodes = str(error), []
            await asyncio.sleep(1)


def _sampler_status(scheduler: RequestScheduler, counters: Counters) -> SamplerStatus:
    counts, totals, bidder = scheduler.counts, scheduler.totals, scheduler.bidder
    open_requests = sum(each.requested for each in scheduler.rounds.values())
    name, size = scheduler.sampler.name, counts.bytes / max(counts.readings, 1)
    counters.samplers[name] = totals
    saved = counters.highest(f"{name}/saved", totals.saved)
    return {
        "k": scheduler.k,
        "next_k": bidder.next_k,
        "limited_by": bidder.limit,
        "deadline_s": bidder.deadline_s,
        "latency_p50_s": scheduler.latencies.quantile(0.5),
        "latency_p99_s": scheduler.latencies.quantile(0.99),
        "requested": counters.highest(f"{name}/requested", totals.requested + open_requests),
        "readings": counters.highest(f"{name}/readings", counts.readings),
        "missed": counters.highest(f"{name}/missed", counts.missed),
        "withdrawn": counters.highest(f"{name}/withdrawn", totals.withdrawn),
        "readings_saved": saved,
        "bytes_saved": counters.add_up(f"{name}/bytes", {"saved": saved} if size else {}, size),
        "cost_s": bidder.cost_s,
        "arrivals": {node: vars(counts) for node, (_, counts) in totals.by_node.items()},
        "workers": {node: round(share, 3) for node, share in bidder.working.items()},
    }
