"""Bytes per node as a cluster grows at equal load per node. The real node logic runs on simulated hosts.

python -m benchmarks.scale
"""

import asyncio
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.clustering import in_beijing
from benchmarks.measure import report
from dense.core.fixes import Fixes
from tests.node.cluster import PERIOD_US, Cluster

DEVICES = 10_000  # per node, in a town of its own; every device reports every period
TOWN_M = 20_000
PERIODS = 8
START_US = 1_600_000_000 * 10**6


def bytes_per_period(nodes: int, folder: Path) -> dict[str, float]:
    cluster, random = Cluster(0, folder, nodes), np.random.default_rng(0)
    metres = random.uniform(0, TOWN_M, (nodes, DEVICES, 2))
    metres[:, :2000] = np.repeat(metres[:, :20], 100, axis=1) + random.normal(0, 40, (nodes, 2000, 2))
    metres += TOWN_M * np.stack(np.divmod(np.arange(nodes), 8), axis=1)[:, None]
    metres = metres.reshape(-1, 2)
    keys = random.integers(-(2**63), 2**63, len(metres))

    async def period(end_us: int) -> None:
        metres[:] += random.normal(0, 10, metres.shape)
        lat, lon = in_beijing(metres)
        fixes = Fixes.of(device=keys, time_us=np.full(len(keys), end_us - 1), lat=lat, lon=lon)
        towns = (fixes.take(slice(town * DEVICES, (town + 1) * DEVICES)) for town in range(nodes))
        await asyncio.gather(*map(cluster.send, towns, cluster.names), asyncio.sleep(PERIOD_US / 1e6))
        await cluster.complete(end_us)
        await cluster.published(end_us)

    async def scenario() -> dict[str, float]:
        await cluster.start(ttl_s=60)
        peers = [cluster.world.host(name).peer for name in cluster.names]
        for number in range(PERIODS + 4):
            if number == 4:
                before = [peer.traffic.sent + peer.traffic.received for peer in peers]
            await period(START_US + number * PERIOD_US)
        used = np.array([peer.traffic.sent + peer.traffic.received for peer in peers]) - before
        roles = np.array([2 if peer.leading else peer.id in peer.voters for peer in peers])
        groups = {"all": roles >= 0, "coordinator": roles == 2, "voters": roles == 1, "others": roles == 0}
        return {role: used[members].mean() / PERIODS for role, members in groups.items()}

    return cluster.world.run(scenario())


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large = (bytes_per_period(nodes, Path(folder, str(nodes))) for nodes in (8, 64))
    for role in small:
        measured = f"{small[role] / 1e6:.2f} MB on 8 nodes, {large[role] / 1e6:.2f} MB on 64"
        met = large[role] <= 2 * small[role] if role == "all" else None
        report(f"Sent and received per node and period, {role}", measured, "2×", met)


if __name__ == "__main__":
    main()
