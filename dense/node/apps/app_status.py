"""Each application's figures, gathered on the leader for the command, the dashboard and the metrics."""

from dense.core.times import iso_time
from dense.graph.graph import ComponentSpec
from dense.node import records
from dense.node.apps.app_tasks import AppTasks
from dense.node.apps.leader_loop import LeaderLoop
from dense.node.calls import Call, clock, require_leading
from dense.node.flow import results_prefix
from dense.node.readings.request_scheduler import RequestScheduler
from dense.node.status import AppStatus, ComponentStatus, SamplerStatus
from dense_overlay.peer import Peer

APP_STATUS = Call[[], dict[str, AppStatus]]("status", 3, patience_s=0)


class StatusReporter:
    def __init__(self, peer: Peer, leader_loop: LeaderLoop) -> None:
        self._peer, self._leader_loop = peer, leader_loop
        self._counted: dict[tuple[str, str], tuple[float, int, float]] = {}  # when, the count then, and the rate before

    async def report(self) -> dict[str, AppStatus]:
        require_leading(self._peer)
        self._leader_loop.sync()
        apps = [tasks for tasks in self._leader_loop.apps.values() if tasks.app.running]
        self._counted = {key: last for key, last in self._counted.items() if key[0] in self._leader_loop.apps}
        return {tasks.app.name: await self._describe(tasks, apps) for tasks in apps}

    async def _describe(self, tasks: AppTasks, apps: list[AppTasks]) -> AppStatus:
        """Describe one application. Counts are summed over its samplers, and latencies are the worst."""
        app, samplers = tasks.app, {each.sampler.name: _sampler_status(each) for each in tasks.schedulers}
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
            "shares_with": [other.app.name for other in apps if other is not tasks and other.app.flow == app.flow],
            "estimates": [row for estimator in tasks.estimators for row in await estimator.running()],
            "components": {part.name: self._component(tasks, part) for part in app.graph.parts},
        }

    def _component(self, tasks: AppTasks, part: ComponentSpec) -> ComponentStatus:
        quotes = [quote for scheduler in tasks.schedulers for quote in scheduler.quotes.values()]
        reports = [tasks.health[part.name], *(q.health[part.name] for q in quotes if part.name in q.health)]
        readings = [scheduler.counts.readings for scheduler in tasks.schedulers if scheduler.sampler.name == part.name]
        handled = sum(readings or [report.handled for report in reports])
        return {
            "use": part.use,
            "inputs": part.inputs,
            "handled": handled,
            "per_second": self._rate((tasks.app.name, part.name), handled, tasks.app.graph.period_us / 1e6),
            "nodes": sorted({node for report in reports for node in report.nodes}),
            "failures": sum(report.failures for report in reports),
            "restarts": sum(report.restarts for report in reports),
            "backlog": sum(report.backlog for report in reports),
            "error": next((report.error for report in reports if report.error), None),
        }

    def _rate(self, key: tuple[str, str], count: int, period_s: float) -> float:
        """Over the last whole period or so, since most counts rise once a period."""
        now = clock()
        since, before, rate = self._counted.setdefault(key, (now, count, 0.0))
        if now - since >= period_s:
            rate = max(0, count - before) / (now - since)
            self._counted[key] = now, count, rate
        return round(rate, 3)


def _sampler_status(scheduler: RequestScheduler) -> SamplerStatus:
    counts, totals, bidder = scheduler.counts, scheduler.totals, scheduler.bidder
    open_requests = sum(each.requested for each in scheduler.rounds.values())
    return {
        "k": scheduler.k,
        "next_k": bidder.next_k,
        "limited_by": bidder.limit,
        "deadline_s": bidder.deadline_s,
        "latency_p50_s": scheduler.latencies.quantile(0.5),
        "latency_p99_s": scheduler.latencies.quantile(0.99),
        "requested": totals.requested + open_requests,
        "readings": counts.readings,
        "missed": counts.missed,
        "withdrawn": totals.withdrawn,
        "readings_saved": totals.saved,
        "bytes_saved": round(totals.saved * counts.bytes / max(counts.readings, 1)),
        "cost_s": bidder.cost_s,
        "arrivals": {node: vars(counts) for node, (_, counts) in totals.by_node.items()},
        "workers": {node: round(share, 3) for node, share in bidder.working.items()},
    }
