"""Clusters of real node processes: agreement with one machine, failover, locality, cost and balance.

python -m benchmarks.cluster [agreement] [kills] [failover] [locality] [balance]

Agreement also uses the cab traces, if DENSE_DATA names a folder with sf-cabs.parquet.
"""

import itertools
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import dense
from benchmarks.fleet import Fleet, cpu_seconds, post_by, publish
from benchmarks.measure import report
from dense.core.units import MINUTE_US
from dense.deploy.local_cluster import NodeProcess
from dense.simulate.city import City
from tests.nodes import Cluster, graph, wait_for

START_US = 1_700_000_040 * 10**6
CITY = {"eps": "100m", "min_points": 20, "period": "10m", "ttl": "20m"}
CABS = {"eps": "300m", "min_points": 10, "period": "10m", "ttl": "10m"}


class Replay:
    """A trace, and what `dense detect` makes of it."""

    def __init__(self, trace: Path, settings: dict, scratch: Path) -> None:
        self.trace, self.graph = trace, graph(trace.stem, **settings)
        self.expected = scratch / f"{trace.stem}-detected"
        dense.detect(trace, as_live=True, **settings).write(self.expected)

    @classmethod
    def of_city(cls, scratch: Path, city: City) -> "Replay":
        fixes = city.fixes()
        columns = {"id": fixes.device, "time": fixes.time_us.astype("M8[us]"), "lat": fixes.lat, "lon": fixes.lon}
        pl.DataFrame(columns).write_parquet(scratch / "city.parquet")
        return cls(scratch / "city.parquet", CITY, scratch)

    def borders(self, nodes: int) -> list[float]:
        """Longitudes that give each node a share of the trace's clusters, which alone would need only one node."""
        lon = pl.read_csv(self.expected / "clusters.csv")["lon"].to_numpy()
        return np.quantile(lon, np.arange(1, nodes) / nodes).tolist()

    def agrees(self, cluster: Cluster) -> bool:
        out = cluster.folder / f"{self.trace.stem}-exported"
        cluster.dense("export", self.trace.stem, "--out", out)
        names = "clusters.csv", "events.geojson"
        return all((out / name).read_bytes() == (self.expected / name).read_bytes() for name in names)


def agreement(scratch: Path) -> None:
    replays = [Replay.of_city(scratch, City())]
    if (cabs := Path(os.environ.get("DENSE_DATA", "")) / "sf-cabs.parquet").exists():
        replays.append(Replay(cabs, CABS, scratch))
    else:
        print("Skipped the cab traces: set DENSE_DATA.")
    for nodes, replay in itertools.product((1, 3, 8), replays):
        name = replay.trace.stem
        with Cluster(scratch / f"agreement-{name}-{nodes}").start_in_stripes(replay.borders(nodes)) as cluster:
            cluster.submit(replay.graph)
            with cluster.spawn("send", name, replay.trace) as sender:
                sender.communicate()
            same = sender.returncode == 0 and replay.agrees(cluster)
            report(f"{name} on {nodes} nodes", "same bytes" if same else "DIFFERS", "detect's", same)


def kills(scratch: Path, count: int = 50) -> None:
    """One node, killed at random moments while fixes are stored and periods close."""
    replay, chance = Replay.of_city(scratch, City(devices=1000)), random.Random(0)
    with Cluster(scratch / "kills").start(1) as cluster:
        cluster.submit(replay.graph)
        killed = 0
        with cluster.spawn("send", "city", replay.trace, "--speed", 5 * 86_400 / (4 * count)) as sender:
            wait_for(lambda: cluster.status()["streams"][0]["online"])
            while killed < count and sender.poll() is None:
                time.sleep(chance.uniform(0.05, 1.5))
                cluster.nodes[0].kill()
                cluster.nodes[0].start().wait_ready()
                killed += 1
            sender.communicate()
        same = sender.returncode == 0 and replay.agrees(cluster)
        report(f"After {killed} kills", "same bytes" if same else "DIFFERS", "50, unchanged", same and killed == count)


def failover(scratch: Path) -> None:
    replay = Replay.of_city(scratch, City(devices=1000, days=1))
    for fault in (signal.SIGKILL, signal.SIGSTOP):
        for role in ("the coordinator", "another node"):
            with Cluster(scratch / f"failover-{fault.name}-{role[0]}").start_in_stripes(replay.borders(3)) as cluster:
                cluster.submit(replay.graph)
                leader = cluster.leader()  # which coordinates a cluster's only stream
                victim, witness, _ = sorted(cluster.nodes, key=lambda node: (node is leader) != role.startswith("the"))
                with cluster.spawn("send", "city", replay.trace, "--speed", 5000) as sender:
                    wait_for(lambda: cluster.status()["streams"][0]["online"])
                    time.sleep(2)
                    victim.signal(fault)
                    gap_s = _publishing_resumes(cluster, witness)
                    sender.communicate()
                same = sender.returncode == 0 and replay.agrees(cluster)
                measured = f"publishing resumed in {gap_s:.1f} s, {'same bytes' if same else 'DIFFERS'}"
                report(f"{fault.name} to {role}", measured, "5 s, unchanged", same and gap_s <= 5)


def _publishing_resumes(cluster: Cluster, witness: NodeProcess) -> float:
    def latest() -> list[str]:
        return [stream["last_period_end"] for stream in cluster.status(witness)["streams"]]

    struck = time.monotonic()
    time.sleep(0.3)  # a commit that was under way does not count
    before = wait_for(latest)
    wait_for(lambda: latest() > before)
    return time.monotonic() - struck


def _run_fleet(cluster: Cluster, fleet: Fleet, entrance, periods: int = 24):
    """Every device reports every period. Returns the last fixes, and the CPU per fix once the plan has settled."""
    cluster.submit(graph("fleet", eps="200m", min_points=30, ttl="30m"))
    for period in range(periods):
        if period == 4:
            spent = cpu_seconds(cluster)
        fixes = fleet.report(START_US + period * MINUTE_US)
        post_by(cluster, "fleet", fixes, entrance(fixes))
        publish(cluster, "fleet", START_US + (period + 1) * MINUTE_US)
    return fixes, (cpu_seconds(cluster) - spent) / (periods - 4) / len(fixes)


def locality(scratch: Path) -> None:
    with Cluster(scratch / "lone").start(1) as cluster:
        _, lone_s = _run_fleet(cluster, Fleet(100_000, 100), lambda fixes: np.zeros(len(fixes)))
    borders = np.quantile(Fleet(100_000, 100).report(0).lon, [1 / 3, 2 / 3])
    with Cluster(scratch / "areas").start(3) as cluster:
        fixes, three_s = _run_fleet(cluster, Fleet(100_000, 100), lambda fixes: np.searchsorted(borders, fixes.lon))
        status = cluster.status()
    urls = {node["id"]: node["url"] for node in status["nodes"]}
    arrived_at, local = np.array([node.url for node in cluster.nodes])[np.searchsorted(borders, fixes.lon)], 0
    for region in status["streams"][0]["regions"]:
        west, south, east, north = region["bounds"]
        inside = (fixes.lon >= west) & (fixes.lon < east) & (fixes.lat >= south) & (fixes.lat < north)
        local += np.count_nonzero(arrived_at[inside] == urls[region["owner"]]) / len(fixes)
    report("Three nodes, each fed its own area", f"{local:.1%} clustered where they arrived", "95%", local >= 0.95)
    measured = f"{three_s * 1e6:.2f} µs, {three_s / lone_s:.2f}× one node's {lone_s * 1e6:.2f} µs"
    report("CPU per fix on three nodes", measured, "2×", three_s <= 2 * lone_s)


def balance(scratch: Path) -> None:
    for feed, entrance in {
        "all sent to one node": lambda fixes: np.zeros(len(fixes)),
        "sent to any node": lambda fixes: fixes.device % 8,
    }.items():
        fleet = Fleet(80_000, 100)
        fleet.metres[::2] *= 0.15  # half of the devices are in a fortieth of the city
        with Cluster(scratch / f"balance-{feed[0]}").start(8) as cluster:
            _run_fleet(cluster, fleet, entrance, periods=10)
            held = [node["devices"] for node in cluster.status()["nodes"]]
        busiest = max(held) / np.mean(held)
        report(
            f"Eight nodes, a skewed city, {feed}", f"the busiest holds {busiest:.2f}× the mean", "1.3×", busiest <= 1.3
        )


if __name__ == "__main__":
    for part in (agreement, kills, failover, locality, balance):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))
