"""How each flow is doing, for `dense status`, the dashboard and metrics."""

from dataclasses import dataclass

from dense.core.codec import storable
from dense.ingest.tally import Tally
from dense.node.closing.orders import FlowProgress
from dense.node.flow import Flow


@storable("runtime.RegionStatus")
@dataclass(frozen=True)
class RegionStatus:
    bounds: list[float]  # west, south, east, north
    owner: str
    standby: str | None


@storable("runtime.FlowStatus")
@dataclass(frozen=True)
class FlowStatus:
    flow: str
    stream: str
    apps: list[str]
    period_us: int
    end_us: int | None  # of the last published period
    online: int
    tally: Tally  # up to now, not just to that period
    regions: list[RegionStatus]
    devices: dict[str, int]  # by node
    seconds: float  # that the last close took
    partial: bool
    error: str | None  # why periods do not close


def describe(flow: Flow, progress: FlowProgress, tally: Tally, error: str | None) -> FlowStatus:
    shards = {shard.name: shard for shard in progress.shards}
    keepers = [shards[name].keepers if name in shards else [name.partition("@")[0]] for name in progress.homes]
    tiles = zip(progress.plan.bounds.tolist(), progress.plan.owners.tolist(), strict=True) if keepers else ()
    return FlowStatus(
        flow.id,
        flow.stream,
        sorted(flow.users),
        flow.period_us,
        progress.end_us,
        sum(progress.held),
        tally,
        [RegionStatus(bounds, keepers[home][0], next(iter(keepers[home][1:]), None)) for bounds, home in tiles],
        {nodes[0]: held for nodes, held in zip(keepers, progress.held, strict=True)},
        progress.seconds,
        progress.partial,
        error,
    )
