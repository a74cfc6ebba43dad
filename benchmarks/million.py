"""One node on the wall clock with a million live devices, a tenth of which move each period.

python -m benchmarks.million [DEVICES [PERIODS]]
"""

import asyncio
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

import numpy as np

from benchmarks.fleet import Fleet, post
from benchmarks.measure import report
from dense.client.client import Client
from dense.client.credentials import connect
from tests.nodes import Cluster, graph

PERIOD_S = 2
SAMPLER = "sample: {use: k-sampling, input: events, k: 500, sensor: sound_db}"


def peak_bytes(pid: int) -> int:
    """The most memory that a process has held, as Linux reports it."""
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])


async def watch(client: Client, delays_s: list[float]) -> None:
    """From each seal to the moment that a subscriber has the period's events."""
    async for name, period in client.listen("/v1/apps/city/feed"):
        if name == "period":
            delays_s.append(time.time() - datetime.fromisoformat(period["period_end"]).timestamp())


async def probe(client: Client, answers_s: list[float]) -> None:
    while True:
        asked = time.monotonic()
        await client.call("GET", "/v1/apps")
        answers_s.append(time.monotonic() - asked)
        await asyncio.sleep(0.05)


async def run(cluster: Cluster, devices: int, periods: int) -> None:
    fleet, delays_s, answers_s = Fleet(devices, 25), [], []
    await asyncio.to_thread(post, cluster, "city", fleet.report(time.time_ns() // 1000))
    await asyncio.sleep(3 * PERIOD_S)
    async with connect(cluster.nodes[0].url, cluster.key_file, None) as client:
        watchers = [asyncio.create_task(watch(client, delays_s)), asyncio.create_task(probe(client, answers_s))]
        for _ in range(periods):
            await asyncio.sleep((PERIOD_S / 2 - time.time()) % PERIOD_S)
            await asyncio.to_thread(post, cluster, "city", fleet.report(time.time_ns() // 1000, share=0.1))
        for watcher in watchers:
            watcher.cancel()
    median_s, p99_s = np.quantile(delays_s, [0.5, 0.99])
    peak = peak_bytes(cluster.nodes[0].pid)
    measured = f"median {median_s:.2f} s, p99 {p99_s:.2f} s, over {len(delays_s)} periods"
    report(f"{devices:,} devices, from seal to subscriber", measured, "1 s", p99_s <= 1)
    report("Peak memory", f"{peak / 1e6:.0f} MB", "1 GB", peak < 1e9)
    report("The API meanwhile", f"slowest of {len(answers_s)} answers {max(answers_s) * 1e3:.0f} ms")


def main(devices: int = 1_000_000, periods: int = 100) -> None:
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)).start(1) as cluster:
        settings = {"eps": "50m", "min_points": 30, "period": f"{PERIOD_S}s", "ttl": "30m", "clock": "wall"}
        cluster.submit(graph("city", **settings, top="grace: 0s", more=SAMPLER))
        asyncio.run(run(cluster, devices, periods))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
