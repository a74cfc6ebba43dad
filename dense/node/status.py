"""The cluster's status: one model for `/v1/status`, its OpenAPI description, `dense status` and the metrics.

The values are plain dictionaries, both as JSON and between nodes. A field marked with a `Metric` is exported as one.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any

from typing_extensions import TypedDict

from dense.core.codec import storable


@dataclass(frozen=True)
class Metric:
    """A field's name for Prometheus, after `dense_`, and its help. A name that ends in `_total` is a counter."""

    name: str
    help: str
    label: str = ""  # that carries the field's keys, or its text


@storable("runtime.Health")
@dataclass
class Health:
    """How one component of one application is doing on one node."""

    handled: int = 0  # readings, estimates or notices
    failures: int = 0
    streak: int = 0  # failures since the last success
    restarts: int = 0
    backlog: int = 0
    error: str | None = None  # cleared by the next success
    nodes: list[str] = field(default_factory=list)

    def fail(self, error: Exception | str) -> None:
        self.failures, self.streak, self.error = self.failures + 1, self.streak + 1, str(error)

    def succeed(self, count: int) -> None:
        self.handled, self.streak, self.error = self.handled + count, 0, None


class Load(TypedDict):
    """What a node's process uses."""

    cpu: Annotated[float, Metric("node_cpu_cores", "Cores in use.")]
    memory_bytes: Annotated[int, Metric("node_memory_bytes", "Resident memory.")]
    sent_bytes: Annotated[int, Metric("node_sent_bytes_total", "Bytes sent to other nodes.")]
    received_bytes: Annotated[int, Metric("node_received_bytes_total", "Bytes received from other nodes.")]
    gauges: dict[str, float]


class NodeStatus(TypedDict):
    """One member of the cluster."""

    id: str
    alive: Annotated[bool, Metric("node_alive", "Whether the node is alive.")]
    leaving: bool
    working: Annotated[bool, Metric("node_working", "Whether the node is alive and does its part.")]
    aside: str | None  # why it cannot do its part
    leader: Annotated[bool, Metric("node_leader", "Whether the node leads.")]
    voter: bool
    address: str
    url: str | None
    serves: list[float] | None
    cpu: float | None  # the cores that it may use
    version: str | None
    engine: int  # nodes close periods together only if this is equal
    load: Load | None
    link: dict[str, Any] | None  # the overlay's `LinkStats` to it
    regions: Annotated[int, Metric("node_regions", "Regions that the node owns.")]
    devices: Annotated[int, Metric("node_devices", "Devices present in those regions.")]


class Region(TypedDict):
    """A tile, and the nodes that keep it."""

    bounds: list[float]  # west, south, east, north
    owner: str
    standby: str | None


class StreamStatus(TypedDict):
    """One flow's fixes and periods."""

    stream: str
    apps: list[str]
    coordinator: str | None  # the node that closes its periods
    period: str
    last_period_end: Annotated[str | None, Metric("period_end_timestamp_seconds", "The last published period's end.")]
    close_s: Annotated[float, Metric("period_close_seconds", "Time that the last period took to close.")]
    partial: Annotated[bool, Metric("period_partial", "Whether the last period lacked a region.")]
    error: str | None  # why periods do not close
    stalled: Annotated[bool, Metric("stream_stalled", "Whether periods fail to close, or are far overdue.")]
    online: Annotated[int, Metric("devices_online", "Devices present in the last period.")]
    received: Annotated[int, Metric("fixes_received_total", "Fixes received: the accepted and the dropped.")]
    accepted: Annotated[int, Metric("fixes_accepted_total", "Fixes stored.")]
    late: Annotated[int, Metric("fixes_late_total", "Accepted fixes that came after their period was sealed.")]
    dropped: Annotated[dict[str, int], Metric("fixes_dropped_total", "Fixes dropped, by reason.", "reason")]
    inaccurate: Annotated[int, Metric("fixes_inaccurate_total", "Accepted fixes whose accuracy was too poor for eps.")]
    silent_s: Annotated[float | None, Metric("stream_silent_seconds", "Time since the last fix, or the submission.")]
    devices: dict[str, int]  # by node
    regions: list[Region]


class SamplingFigures(TypedDict):
    """The figures of one sampler, or of all of an application's."""

    k: Annotated[int, Metric("app_k", "Representatives allowed per period.")]
    limited_by: Annotated[str | None, Metric("app_limit_info", "What limits k.", "limit")]
    deadline_s: Annotated[float, Metric("app_deadline_seconds", "The deadline for a reading.")]
    latency_p50_s: Annotated[float | None, Metric("app_latency_median_seconds", "Median time from arrival to effect.")]
    latency_p99_s: Annotated[float | None, Metric("app_latency_p99_seconds", "The 99th percentile of that time.")]
    requested: Annotated[int, Metric("app_requests_total", "Requests for readings.")]
    readings: Annotated[int, Metric("app_readings_total", "Readings processed.")]
    missed: Annotated[int, Metric("app_readings_missed_total", "Readings that missed the deadline.")]
    withdrawn: Annotated[int, Metric("app_requests_withdrawn_total", "Requests withdrawn to keep the deadline.")]
    readings_saved: Annotated[int, Metric("app_readings_saved_total", "Readings that sampling made needless.")]
    bytes_saved: Annotated[int, Metric("app_saved_bytes_total", "Their estimated size.")]


class SamplerStatus(SamplingFigures):
    """One sampler's requests and rate allocation."""

    next_k: int | None
    cost_s: float | None  # the CPU that one reading takes
    arrivals: dict[str, dict[str, int]]  # `ReadingCounts`, by node
    workers: dict[str, float]  # each node's share of the readings


class ComponentStatus(TypedDict):
    """One component of an application, summed over the nodes that run it."""

    use: str
    inputs: list[str]
    handled: Annotated[int, Metric("component_handled_total", "Items that the component has handled.")]
    per_second: float
    nodes: list[str]
    failures: Annotated[int, Metric("component_failures_total", "Calls of it that failed.")]
    restarts: Annotated[int, Metric("component_restarts_total", "Times that it was restarted.")]
    backlog: Annotated[int, Metric("component_backlog", "Items that wait for it.")]
    refused: Annotated[int, Metric("notices_refused_total", "Notices that its receiver refused, and were set aside.")]
    last_refusal: str | None
    failing: Annotated[bool, Metric("component_failing", "Whether its last call failed, or it is disabled.")]
    error: str | None


class AppStatus(SamplingFigures):
    """One running application."""

    name: str
    samplers: dict[str, SamplerStatus]
    last_period_end: str | None
    shares_with: list[str]
    estimates: list[dict[str, Any]]
    components: dict[str, ComponentStatus]


class RefusedTokens(TypedDict):
    """The tokens of one kind that a node has refused since it started."""

    node: str
    bearer: str  # the role and stream that they state, which anyone can forge
    reason: str  # missing, unknown, expired or revoked
    count: Annotated[int, Metric("tokens_refused_total", "Requests refused for their token.")]
    ago_s: float  # since the last


class ClusterStatus(TypedDict):
    """The whole cluster, as one node sees it."""

    node: str  # the one that answers
    time: str  # by that node's clock
    leader: str | None
    problem: str | None  # why the leader's figures are missing
    nodes: list[NodeStatus]
    streams: list[StreamStatus]
    apps: list[AppStatus]
    refused_tokens: list[RefusedTokens]
    erasing: list[str]  # what is left to do of `dense forget` and `dense stop --purge`, as sentences
