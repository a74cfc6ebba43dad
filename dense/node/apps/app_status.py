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


class Status:
    def __init__(self, peer: Peer, control: LeaderLoop) -> None:
        self._peer, self._control = peer, control
        self._marks: dict[tuple[str, str], tuple[float, int, float]] = {}  # when, the count then, and the rate before
        APP_STATUS.serve(peer, self._status)

    async def _status(self) -> dict[str, dict[str, Any]]:
        require_leading(self._peer)
        self._control.sync()
        leads = [lead for lead in self._control.leads.values() if lead.app.running]
        self._marks = {key: mark for key, mark in self._marks.items() if key[0] in self._control.leads}
        return {lead.app.name: await self._describe(lead, leads) for lead in leads}

    async def _describe(self, lead: AppTasks, leads: list[AppTasks]) -> dict[str, Any]:
        app = lead.app
        samplers = {desk.sampler.name: _figures(desk) for desk in lead.desks}
        last = self._peer.table.scan(results_prefix(app.name), limit=1, reverse=True)
        return {
            **_together(list(samplers.values()), app.graph.deadline_us / 1e6),
            "samplers": samplers,
            "last_period_end": iso_time(records.end_of(last[0][0])) if last else None,
            "shares_with": [other.app.name for other in leads if other is not lead and other.app.flow == app.flow],
            "estimates": [row for estimator in lead.estimators for row in await estimator.running()],
            "components": {part.name: self._component(lead, part) for part in app.graph.parts},
        }

    def _component(self, lead: AppTasks, part: ComponentSpec) -> dict[str, Any]:
        quotes = [quote for desk in lead.desks for quote in desk.quotes.values()]
        reports: list[Health] = [
            lead.health[part.name],
            *(q.health[part.name] for q in quotes if part.name in q.health),
        ]
        readings = [desk.counts.readings for desk in lead.desks if desk.sampler.name == part.name]
        handled = sum(readings or [report.handled for report in reports])
        return {
            "use": part.use,
            "inputs": part.inputs,
            "handled": handled,
            "per_second": self._rate((lead.app.name, part.name), handled, lead.app.graph.period_us / 1e6),
            "nodes": sorted({node for report in reports for node in report.nodes}),
            "failures": sum(report.failures for report in reports),
            "restarts": sum(report.restarts for report in reports),
            "backlog": sum(report.backlog for report in reports),
            "error": next((report.error for report in reports if report.error), None),
        }

    def _rate(self, key: tuple[str, str], count: int, period_s: float) -> float:
        """Over the last whole period or so, since most counts rise once a period."""
        now = clock()
        since, before, rate = self._marks.setdefault(key, (now, count, 0.0))
        if now - since >= period_s:
            rate = max(0, count - before) / (now - since)
            self._marks[key] = now, count, rate
        return round(rate, 3)


def _figures(desk: RequestScheduler) -> dict[str, Any]:
    counts, ledger, bidder = desk.counts, desk.ledger, desk.bidder
    asking = sum(each.released + int(each.seconded.sum()) for each in desk.rounds.values())
    return {
        "k": desk.k,
        "next_k": bidder.next_k,
        "limited_by": bidder.limit,
        "deadline_s": bidder.deadline_s,
        "latency_p50_s": desk.latencies.quantile(0.5),
        "latency_p99_s": desk.latencies.quantile(0.99),
        "requested": ledger.requested + asking,
        "readings": counts.readings,
        "missed": counts.missed,
        "withdrawn": ledger.withdrawn,
        "readings_saved": ledger.saved,
        "bytes_saved": round(ledger.saved * counts.bytes / max(counts.readings, 1)),
        "cost_s": bidder.cost_s,
        "arrivals": {node: vars(counts) for node, (_, counts) in ledger.by_node.items()},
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
