"""How far each flow has got, as the leader gathers it from the table and the nodes."""

import asyncio
from dataclasses import dataclass

from dense.core import codec
from dense.core.fixes import Tally
from dense.node import roster
from dense.node.calls import Call
from dense.node.catalog import Catalog
from dense.node.closing.coordinators import TROUBLES, Trouble
from dense.node.closing.orders import FlowProgress, node_of, read_progress
from dense.node.flow import Flow
from dense.node.intake import batches
from dense.node.store import FlowStore
from dense_overlay.peer import Peer


@codec.storable("runtime.RegionStatus")
@dataclass(frozen=True)
class RegionStatus:
    """A tile, and the nodes that keep it."""

    bounds: list[float]  # west, south, east, north
    owner: str
    standby: str | None


@codec.storable("runtime.FlowStatus")
@dataclass(frozen=True)
class FlowStatus:
    """How far a flow has got, as the leader tells the other nodes."""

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
    failing: dict[str, str] | None = None  # by application: the component that is the cause
    inaccurate: int | None = None  # as in `FlowProgress`


def _describe(flow: Flow, progress: FlowProgress, tally: Tally, trouble: Trouble) -> FlowStatus:
    shards = {shard.name: shard for shard in progress.shards}
    keepers = [shards[name].keepers if name in shards else [node_of(name)] for name in progress.homes]
    tiles = zip(progress.plan.bounds.tolist(), progress.plan.owners.tolist(), strict=True) if keepers else ()
    error, failed = trouble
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
        {app: name for app, keys in flow.users.items() for name, key in keys.items() if key == failed} or None,
        inaccurate=progress.inaccurate,
    )


FLOW_STATUS = Call[[], list[FlowStatus]]("flows.status", patience_s=0)
TALLIES = Call[[], dict[str, dict[str, batches.OriginTally]]]("flows.accounts", 1)


class FlowStatuses:
    """Answers for the whole cluster while this node leads, and always for its own counts."""

    def __init__(self, peer: Peer, store: FlowStore, catalog: Catalog) -> None:
        self._peer, self._store, self._catalog = peer, store, catalog
        self._shown: dict[str, dict[str, batches.OriginTally]] = {}  # by flow, for when a node does not answer
        FLOW_STATUS.serve(peer, self._status)
        TALLIES.serve(peer, self._tallies)

    async def _status(self) -> list[FlowStatus]:
        peer, nodes = self._peer, roster.working(self._peer)
        by_node, troubles = await asyncio.gather(TALLIES.ask_each(peer, nodes), TROUBLES.ask_each(peer, nodes))
        statuses, shown, self._shown = [], self._shown, {}
        for flow, program in self._catalog.programs.items():
            progress = read_progress(peer, flow)
            reports = [progress.tallies, *(theirs.get(flow, {}) for theirs in (shown, *by_node.values()))]
            tallies = self._shown[flow] = batches.newest(reports)
            told = troubles.get(self._catalog.assignments.coordinator(flow) or "", {})
            trouble = told[flow] if flow in told else (roster.aside_wait(peer), None)
            statuses.append(_describe(program.flow, progress, batches.total(tallies), trouble))
        return statuses

    async def _tallies(self) -> dict[str, dict[str, batches.OriginTally]]:
        flows = list(self._catalog.programs)
        return await self._store.run(lambda database: {flow: batches.tallies(database, flow) for flow in flows})
