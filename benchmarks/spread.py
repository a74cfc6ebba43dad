"""How the work of many small streams spreads over the nodes.

python -m benchmarks.spread [real] [simulated]

Each stream is live, and has clustering, event tracking and a sampler. All its devices report every period, in two
batches. The senders either keep to one node for each stream, or post each batch to any node. On real nodes the
devices take requests for readings, but send none. Simulated devices take none, as in a vehicle feed, but in one case.

A simulated host is charged the processor time of its own tasks and callbacks, its databases included. That leaves out
sockets, TLS, threads and syncs. The collector is off meanwhile, since all hosts share its heap.
"""

import asyncio
import gc
import logging
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack
from pathlib import Path

import numpy as np
import psutil

from benchmarks.clustering import in_beijing
from benchmarks.measure import report
from dense.client.credentials import Client, connect
from dense.core.fixes import Fixes
from dense.core.units import SECOND_US
from dense.ingest import wire
from dense.presence.settle import Reach
from tests.node import cluster as simulation
from tests.nodes import Cluster, graph

DEVICES = 1000  # per stream, of which a fifth are in five gatherings
IDS = [f"phone-{device}" for device in range(DEVICES)]
STREAMS_PER_NODE = 3
PERIOD_S = 1
WARM_UP, MEASURED = 6, 32  # periods. An index is written every 32
SENDERS = {"each stream sent to one node": False, "each batch sent to any node": True}


def graph_of(stream: int) -> str:
    sampler = "sample: {use: k-sampling, input: events, k: 10, sensor: sound_db}"
    return graph(f"town{stream}", min_points=10, period=f"{PERIOD_S}s", clock="wall", more=sampler, top="grace: 200ms")


class Towns:
    """The devices of all streams, and the nodes that their batches go to."""

    def __init__(self, nodes: int, streams: int, anywhere: bool) -> None:
        self.random, self.chance = np.random.default_rng(0), random.Random(0)
        self.nodes, self.anywhere = nodes, anywhere
        self.metres = self.random.uniform(0, 10_000, (streams, DEVICES, 2))
        gathered = np.repeat(self.metres[:, :5], DEVICES // 25, axis=1)
        self.metres[:, : DEVICES // 5] = gathered + self.random.normal(0, 40, gathered.shape)

    def batches(self, now: float) -> Iterator[tuple[int, str, Fixes]]:
        self.metres += self.random.normal(0, 1.5, self.metres.shape)
        for stream, metres in enumerate(self.metres):
            lat, lon = in_beijing(metres)
            time_us = np.full(DEVICES, round(now * SECOND_US))
            fixes = Fixes.of(device=np.arange(DEVICES), time_us=time_us, lat=lat, lon=lon)
            for half in (0, 1):
                node = self.chance.randrange(self.nodes) if self.anywhere else stream % self.nodes
                yield node, f"town{stream}", fixes.take(np.arange(half, DEVICES, 2))


def real_cpu_s(folder: Path, nodes: int, streams: int, anywhere: bool) -> np.ndarray:
    """Return each node's processor time per second."""

    async def send(client: Client, stream: str, fixes: Fixes) -> None:
        await client.call("POST", f"/v1/fixes/{stream}", wire.pack_batch(fixes, IDS))

    async def feed() -> list[tuple[float, np.ndarray]]:
        towns, processes = Towns(nodes, streams, anywhere), [psutil.Process(node.pid) for node in cluster.nodes]
        async with AsyncExitStack() as stack:
            clients = [await stack.enter_async_context(connect(node.url, cluster.key_file)) for node in cluster.nodes]
            spent = []
            for _ in range(WARM_UP + MEASURED + 1):
                await asyncio.sleep((0.4 - time.time()) % PERIOD_S)
                spent.append((time.time(), np.array([sum(process.cpu_times()[:2]) for process in processes])))
                await asyncio.gather(*(send(clients[node], *batch) for node, *batch in towns.batches(time.time())))
        return spent

    with Cluster(folder).start(nodes) as cluster:
        for stream in range(streams):
            cluster.submit(graph_of(stream))
        (started, before), *_, (ended, after) = asyncio.run(feed())[WARM_UP:]
        assert all(each["online"] == DEVICES and not each["stalled"] for each in cluster.status()["streams"])
    if ended - started > (MEASURED + 0.5) * PERIOD_S:
        print(f"The senders fell behind on {nodes} nodes, so some periods had no new fixes.")
    return (after - before) / (ended - started)


def real(scratch: Path, nodes: int = 6) -> None:
    streams = STREAMS_PER_NODE * nodes
    (lone,) = real_cpu_s(scratch / "lone", 1, streams, anywhere=False)
    for senders, anywhere in SENDERS.items():
        used = real_cpu_s(scratch / str(anywhere), nodes, streams, anywhere)
        work, busiest, total = f"{streams} streams on {nodes} nodes, {senders}", used.max() / used.mean(), used.sum()
        report(
            work, f"the busiest uses {busiest:.2f}× the mean, of {used.round(2).tolist()} cores", "1.5×", busiest <= 1.5
        )
        report(work, f"all use {total:.2f} cores, {total / lone:.2f}× one node's {lone:.2f}", "3×", total <= 3 * lone)


def simulated_rate(folder: Path, nodes: int, anywhere: bool, reach: Reach) -> float:
    """Return the periods that are published per second of the busiest host's processor time."""
    streams = STREAMS_PER_NODE * nodes
    cluster, towns = simulation.Cluster(0, folder, nodes), Towns(nodes, streams, anywhere)
    world = cluster.world

    async def send(node: int, stream: str, fixes: Fixes) -> None:
        await cluster.insist(
            lambda process: process.node.intake.accept(stream, fixes, reach=reach), cluster.names[node]
        )

    async def play(periods: int) -> int:
        """Feed some periods, and return how many have been published in all."""
        for _ in range(periods):
            await asyncio.gather(*(send(*batch) for batch in towns.batches(world.now())))
            await asyncio.sleep((0.4 - world.now()) % PERIOD_S)
        return len(next(host.peer for host in world.hosts.values() if host.peer.leading).table.scan("p/"))

    async def scenario() -> float:
        await cluster.form()
        for stream in range(streams):
            await cluster.insist(lambda process, stream=stream: process.apps.submit(graph_of(stream), {}))
        before = await play(WARM_UP)
        gc.disable()
        world.loop.metered = True
        published = await play(MEASURED) - before
        world.loop.metered = False
        gc.enable()
        assert published == streams * MEASURED
        assert all(each.online == DEVICES for each in await cluster.insist(lambda process: process.node.progress()))
        return published / max(host.cpu_s for host in world.hosts.values())

    return world.run(scenario())


def simulated(scratch: Path) -> None:
    cases = [(senders, anywhere, Reach.NONE) for senders, anywhere in SENDERS.items()]
    cases.append(("each batch sent to any node, by devices that take requests", True, Reach.POLLED))
    for case, (senders, *feed) in enumerate(cases):
        few, many = (simulated_rate(scratch / f"{case}-{nodes}", nodes, *feed) for nodes in (4, 32))
        measured = f"{few:,.0f} on 4 nodes, {many:,.0f} on 32, {many / few:.1f}×"
        report(f"Simulated periods per second of the busiest node's CPU, {senders}", measured, "4×", many >= 4 * few)


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # so many submissions in a row make the first periods start again
    for part in (real, simulated):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))
