"""The status document in Prometheus's format. No label names a device or an event."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

Row = tuple[dict[str, str], Mapping[str, Any]]  # labels, and the figures that they apply to

# Each metric's name, its figure in the status, and its help. A name that ends in _total is a counter.
_CLUSTER = [("has_leader", "has_leader", "Whether this node reaches a leader.")]
_NODES = [
    ("node_alive", "alive", "Whether the node is alive."),
    ("node_leader", "leader", "Whether the node leads."),
    ("node_regions", "regions", "Regions that the node owns."),
    ("node_devices", "devices", "Devices present in those regions."),
    ("node_cpu_cores", "used_cpu", "Cores in use."),
    ("node_memory_bytes", "memory_bytes", "Resident memory."),
    ("node_sent_bytes_total", "sent_bytes", "Bytes sent to other nodes."),
    ("node_received_bytes_total", "received_bytes", "Bytes received from other nodes."),
]
_STREAMS = [
    ("fixes_received_total", "received", "Fixes received: the accepted and the dropped."),
    ("fixes_accepted_total", "accepted", "Fixes stored."),
    ("fixes_late_total", "late", "Accepted fixes that came after their period was sealed."),
    ("devices_online", "online", "Devices present in the last period."),
    ("stream_silent_seconds", "silent_s", "Time since a fix was last accepted."),
    ("period_close_seconds", "close_s", "Time that the last period took to close."),
    ("period_end_timestamp_seconds", "end_s", "The end of the last published period."),
    ("period_partial", "partial", "Whether the last period lacked a region."),
]
_APPS = [
    ("app_k", "k", "Representatives allowed per period."),
    ("app_deadline_seconds", "deadline_s", "The deadline for a reading."),
    ("app_latency_median_seconds", "latency_p50_s", "The median time from a reading's arrival to its effect."),
    ("app_latency_p99_seconds", "latency_p99_s", "The 99th percentile of that time."),
    ("app_requests_total", "requested", "Requests for readings."),
    ("app_requests_withdrawn_total", "withdrawn", "Requests withdrawn to keep the deadline."),
    ("app_readings_total", "readings", "Readings processed."),
    ("app_readings_missed_total", "missed", "Readings that missed the deadline."),
    ("app_readings_saved_total", "readings_saved", "Readings that sampling made needless."),
    ("app_saved_bytes_total", "bytes_saved", "Their estimated size."),
]
_COMPONENTS = [
    ("component_handled_total", "handled", "Items that the component has handled."),
    ("component_restarts_total", "restarts", "Times that it was restarted."),
    ("component_backlog", "backlog", "Items that wait for it."),
]
_DROPS = [("fixes_dropped_total", "count", "Fixes dropped, by reason.")]
_LIMITS = [("app_limit_info", "count", "What limits k.")]
_REFUSALS = [("http_refusals_total", "count", "Requests that this node refused, by code.")]


@dataclass(frozen=True)
class _Figures(Collector):
    status: Mapping[str, Any]
    refusals: Mapping[str, int]

    def collect(self) -> Iterator[Metric]:
        status = self.status
        streams = [({"stream": one["stream"], "apps": ",".join(one["apps"])}, one) for one in status["streams"]]
        apps = [({"app": app["name"]}, app) for app in status["apps"]]
        yield from _families(_CLUSTER, [({}, {"has_leader": status["problem"] is None})])
        yield from _families(_NODES, [({"node": node["id"]}, _with_load(node)) for node in status["nodes"]])
        yield from _families(_STREAMS, [(labels, one | {"end_s": _end_s(one)}) for labels, one in streams])
        yield from _families(
            _DROPS, [row for labels, one in streams for row in _counts(labels, "reason", one["dropped"])]
        )
        yield from _families(_APPS, apps)
        limited = [(labels | {"limit": app["limited_by"]}, {"count": 1}) for labels, app in apps if app["limited_by"]]
        yield from _families(_LIMITS, limited)
        parts = [
            (labels | {"component": name}, part) for labels, app in apps for name, part in app["components"].items()
        ]
        yield from _families(_COMPONENTS, parts)
        yield from _families(_REFUSALS, _counts({}, "code", self.refusals))


def exposition(status: Mapping[str, Any], refusals: Mapping[str, int]) -> bytes:
    return generate_latest(_Figures(status, refusals))


def _families(metrics: list[tuple[str, str, str]], rows: Sequence[Row]) -> Iterator[Metric]:
    for name, figure, about in metrics:
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(f"dense_{name}", about)
        for labels, figures in rows:
            if figures.get(figure) is not None:
                family.add_sample(f"dense_{name}", labels, float(figures[figure]))
        yield family


def _counts(labels: dict[str, str], label: str, counts: Mapping[str, int]) -> list[Row]:
    return [(labels | {label: name}, {"count": count}) for name, count in counts.items()]


def _with_load(node: dict[str, Any]) -> dict[str, Any]:
    load: dict[str, Any] = node["load"] or {}
    return node | load | {"used_cpu": load.get("cpu")}


def _end_s(stream: Mapping[str, Any]) -> float | None:
    return datetime.fromisoformat(stream["last_period_end"]).timestamp() if stream["last_period_end"] else None
