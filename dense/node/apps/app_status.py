"""Each application's figures, gathered on the leader for the command, the dashboard and the metrics."""

from typing import Any

from dense.core.times import iso_time
from dense.graph.graph import ComponentSpec
from dense.node import records
from dense.node.apps.app_tasks import AppTasks
from dense.node.apps.leader_loop import LeaderLoop
from dense.node.calls import Call, clock, require_leading
from dense.node.flow import results_prefix
from dense.node.health import Health
from dense.node.readings.request_scheduler import RequestScheduler
from dense_overlay.peer import Peer

APP_STATUS = Call[[], dict[str, dict[str, Any]]]("status", 3, patience_s=0)


class StatusReporter:
    def __init__(self, peer: Peer, leader_loop: LeaderLoop) -> None:
        self._peer, self._leader_loop = peer, leader_loop
        self._counted: dict[tuple[str, str], tuple[float, int, float]] = {}  # when, the count then, and the rate before

    async def report(self) -> dict[str, dict[str, Any]]:
        require_leading(self._peer)
        self._leader_loop.sync()
        apps = [tasks for tasks in self._leader_loop.apps.values() if tasks.app.running]
        self._counted = {key: last for key, last in self._counted.items() if key[0] in self._leader_loop.apps}
        return {tasks.app.name: await self._describe(tasks, apps) for tasks in apps}

    async def _describe(self, tasks: AppTasks, apps: list[AppTasks]) -> dict[str, Any]:
        app = tasks.app
        samplers = {scheduler.sampler.name: _figures(scheduler) for scheduler in tasks.schedulers}
        last = self._peer.table.scan(results_prefix(app.name), limit=1, reverse=True)
        return {
            **_together(list(samplers.values()), app.graph.deadline_us / 1e6),
            "samplers": samplers,
            "last_period_end": iso_time(records.end_of(last[0][0])) if last else None,
            "shares_with": [other.app.name for other in apps if other is not tasks and other.app.flow == app.flow],
            "estimates": [row for estimator in tasks.estimators for row in await estimator.running()],
            "components": {part.name: self._component(tasks, part) for part in app.graph.parts},
        }

    def _component(self, tasks: AppTasks, part: ComponentSpec) -> dict[str, Any]:
        quotes = [quote for scheduler in tasks.schedulers for quote in scheduler.quotes.values()]
        reports: list[Health] = [
            tasks.health[part.name],
            *(q.health[part.name] for q in quotes if part.name in q.health),
        ]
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


def _figures(scheduler: RequestScheduler) -> dict[str, Any]:
    counts, totals, bidder = scheduler.counts, scheduler.totals, scheduler.bidder
    asking = sum(each.released + int(each.stand_in_asked.sum()) for each in scheduler.rounds.values())
    return {
        "k": scheduler.k,
        "next_k": bidder.next_k,
        "limited_by": bidder.limit,
        "deadline_s": bidder.deadline_s,
        "latency_p50_s": scheduler.latencies.quantile(0.5),
        "latency_p99_s": scheduler.latencies.quantile(0.99),
        "requested": totals.requested + asking,
        "readings": counts.readings,
        "missed": counts.missed,
        "withdrawn": totals.withdrawn,
        "readings_saved": totals.saved,
        "bytes_saved": round(totals.saved * counts.bytes / max(counts.readings, 1)),
        "cost_s": bidder.cost_s,
        "arrivals": {node: vars(counts) for node, (_, counts) in totals.by_node.items()},
        "workers": {node: round(share, 3) for node, share in bidder.working.items()},
    }


def _together(samplers: list[dict[str, Any]], deadline_s: float) -> dict[str, Any]:
    """Counts are summed over an application's samplers, and latencies are the worst."""
    counts = ("k", "requested", "readings", "missed", "withdrawn", "readings_saved", "bytes_saved")
    figures: dict[str, Any] = {name: sum(each[name] for each in samplers) for name in counts}
    for name in ("latency_p50_s", "latency_p99_s"):
        figures[name] = max((each[name] for each in samplers if each[name] is not None), default=None)
    figures["limited_by"] = "; ".join(dict.fromkeys(each["limited_by"] for each in samplers)) or None
    figures["deadline_s"] = min((each["deadline_s"] for each in samplers), default=deadline_s)
    return figures
