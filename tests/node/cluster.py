"""Real node logic on simulated hosts, and a small crowd whose right answer is known."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest

from dense.core import codec
from dense.core.errors import DenseError
from dense.core.fixes import LEFT, Fixes
from dense.core.units import SECOND_US, Radius
from dense.graph.graph import Port
from dense.ingest.device_keys import DeviceKeys
from dense.ingest.receiver import Receiver
from dense.node.apps.service import AppService
from dense.node.backup.taking import serve_backups
from dense.node.closing import crew
from dense.node.device_presence import DevicePresence
from dense.node.flow import PROGRESS, results_prefix
from dense.node.flow_service import FlowService
from dense.node.join_links import JoinLinks
from dense.period import StepChain
from dense.replay.periods import ReplayState
from dense.replay.settings import DetectOptions, DetectSettings
from dense_overlay.errors import OverlayError
from dense_overlay.simulation.world import World

PERIOD_US = 2 * SECOND_US
START_US = 1_600_000_000 * SECOND_US
GRAPH = """
name: watch
period: 2s
grace: 500ms
clock: {clock}
components:
  gps:      {{use: gps-ingest, ttl: {ttl_s}s}}
  clusters: {{use: dynamic-clustering, input: gps, eps: 100m, min_points: 5}}
  events:   {{use: event-tracking, input: clusters}}
  sample:   {{use: k-sampling, input: events, k: 6, sensor: sound_db}}
"""


@pytest.fixture(autouse=True)
def small_crowds_spread(monkeypatch):
    """Where this is imported, a flow starts on one node, and has every node once a dozen devices are present."""
    monkeypatch.setattr(crew, "DEVICES_PER_NODE", 2)


@dataclass
class Process:
    node: FlowService
    apps: AppService
    links: JoinLinks
    presence: DevicePresence


class Cluster:
    def __init__(self, seed, folder, size):
        self.world, self.folder = World(seed), folder
        self.random = self.world.random
        self.names = [f"host{number}" for number in range(size)]
        self.processes = {}
        self.results = {}  # every period of watch that any node has ever applied
        self.side_results = {}  # the same for the applications of `submit_side`
        self.unfenced = []  # commits that a coordinator made after it was replaced
        self.changed = []  # periods that differed between nodes or over time

    def boot(self, name, info=None):
        host = self.world.host(name)
        founds = not self.processes
        peer = host.boot(join=[] if founds else self.names[:6], info=info)
        node = FlowService(peer)
        apps = AppService(peer, folder=self.folder / name)
        serve_backups(peer)
        receiver = Receiver(node.intake, DeviceKeys(b"salt"), apps.devices)
        self.processes[name] = Process(node, apps, JoinLinks(peer), DevicePresence(node, receiver))
        peer.table.watch(results_prefix("watch"), partial(self._note_result, self.results))
        peer.table.watch("p/side", partial(self._note_result, self.side_results))
        peer.table.watch(PROGRESS, partial(self._note_commit, node))

        async def start():
            await peer.start()
            await peer.joined()
            await node.start(apps.allowances)
            await apps.start()

        return host.spawn(start())

    async def stop(self, name, in_time=True):
        """As a node does on SIGTERM."""
        host, process = self.world.host(name), self.processes[name]
        await host.run(process.apps.stop())
        await host.run(process.node.stop())
        assert await host.run(host.peer.leave()) or not in_time
        host.kill()

    def _note_result(self, results, key, value):
        if value is not None and results.setdefault(key, value) != value:
            self.changed.append(key)

    def _note_commit(self, node, key, value):
        """A leader sees every change in the order of the log."""
        if value and node.peer.leading and key.endswith("/version"):
            assignment = node.catalog.assignments.by_flow.get(key.split("/")[1])
            if assignment is None or assignment.epoch != int(value.split(b".")[1], 16):
                self.unfenced.append(value)

    async def form(self, infos=None):
        await self.boot(self.names[0], infos and infos[0])
        await asyncio.gather(*(self.boot(name, infos and infos[i]) for i, name in enumerate(self.names) if i))
        await self.settled()

    async def start(self, clock="replay", ttl_s=5, infos=None, extra=""):
        await self.form(infos)
        await self.insist(lambda p: p.apps.submit(GRAPH.format(clock=clock, ttl_s=ttl_s) + extra, {}))

    async def submit_side(self, name, clock="replay", ttl_s=5):
        """Start an application like watch on a stream of its own. Its name starts with "side"."""
        await self.insist(lambda p: p.apps.submit(GRAPH.format(clock=clock, ttl_s=ttl_s).replace("watch", name), {}))

    async def settled(self):
        """Wait until every host is a working member, and the votes are handed out."""
        while True:
            await asyncio.sleep(0.25)
            peers = [self.world.host(name).peer for name in self.names]
            ids = {peer.id for peer in peers}
            alive = all({m.id for m in peer.members.values() if m.working} == ids and not peer.aside for peer in peers)
            votes = min(len(ids) - 1 + len(ids) % 2, 5)
            if alive and any(peer.leading and len(ids & set(peer.voters)) >= votes for peer in peers):
                return

    async def insist(self, request, name=None, only=False):
        """Try one host after another until one answers, as a client would, or `only` the named one."""
        while True:
            name = name or self.random.choice(self.names)
            try:
                async with asyncio.timeout(3):
                    return await self.world.host(name).run(request(self.processes[name]))
            except (DenseError, OverlayError, TimeoutError) as error:
                self.last_error, name = error, name if only else None
                await asyncio.sleep(0.1)

    async def send(self, fixes, name=None, only=False, stream="watch"):
        left = fixes.lat == LEFT
        placed, leaves = fixes.take(~left), fixes.take(left) if left.any() else None
        return await self.insist(lambda p: p.node.intake.accept(stream, placed, heartbeats=leaves), name, only)

    async def complete(self, until_us, stream="watch"):
        await self.insist(lambda p: p.node.complete(stream, until_us))

    async def published(self, until_us, stream="watch"):
        await self.insist(lambda p: p.node.published(stream, until_us))

    async def status(self, stream="watch"):
        async def ask(process):
            if statuses := [status for status in await process.node.progress() if status.stream == stream]:
                return statuses[0]
            raise DenseError("not yet known here")

        return await self.insist(ask)

    def periods(self, app="watch"):
        rows = sorted((self.results | self.side_results).items())
        return [codec.unpack(value).outputs["events"] for key, value in rows if key.startswith(results_prefix(app))]

    def present(self):
        by_flow = [h for name in self.names for h in self.processes[name].node._shard_runner.by_flow.values()]
        return Fixes.concat([loaded.state.presence.fixes for h in by_flow for loaded in h.shards.values()])

    def coordinators(self, name):
        """The hosts that one host takes to coordinate a flow."""
        assigned = {each.node for each in self.processes[name].node.catalog.assignments.by_flow.values()}
        return [name for name in self.names if self.processes[name].node.peer.id in assigned]


def huddle(cluster, devices=range(12), lat=45.0):
    count, now_us = len(devices), round(cluster.world.now() * SECOND_US)
    return Fixes.of(device=devices, time_us=[now_us] * count, lat=[lat] * count, lon=90 + np.arange(count) * 1e-5)


def crowd(rng, number, end_us):
    """One period's fixes: a gathering that comes and goes, a parade, and wanderers, where four top tiles meet."""
    metres = np.concatenate(
        [
            rng.normal(0, 40 if number % 12 < 7 else 900, (20, 2)),
            rng.normal([400, 60 * number - 500], 25, (15, 2)),
            rng.uniform(-900, 900, (25, 2)),
        ]
    )
    device = np.concatenate([np.flatnonzero(rng.random(60) < 0.8), rng.integers(35, 60, 10)])
    metres = metres[device] + rng.normal(0, 1, (len(device), 2)) * np.where(device < 35, 1, 500)[:, None]
    return Fixes.of(
        device=device * 0x123456789ABCDF,
        time_us=end_us - rng.integers(1, PERIOD_US + 1, len(device)),
        lat=45 + metres[:, 0] / 111_195,
        lon=90 + metres[:, 1] / 78_626,
    )


def with_leaves(rng, fixes):
    """Some of the rows become leaves."""
    leaving = rng.random(len(fixes)) < 0.15
    return replace(fixes, lat=np.where(leaving, LEFT, fixes.lat), lon=np.where(leaving, LEFT, fixes.lon))


def trace_of(seed, periods, start_us=START_US):
    """A crowd's fixes, by period end."""
    rng, ends = np.random.default_rng(seed), range(start_us, start_us + periods * PERIOD_US, PERIOD_US)
    return {end_us: crowd(rng, number, end_us) for number, end_us in enumerate(ends)}


def one_machine(batches, ttl_us, state=None):
    """The periods that a replay of `batches`, by period end, gives with no nodes at all. `state` gets its routine."""
    chain, replay = (
        StepChain.of(DetectSettings(DetectOptions(), Radius(100), 5, PERIOD_US, ttl_us).graph()),
        ReplayState(),
    )
    periods = [replay.close(chain, end_us, fixes).first(Port.EVENTS).period for end_us, fixes in batches.items()]
    if state is not None:
        state.update(routine=replay.learnt(chain))
    return periods
