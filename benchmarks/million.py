"""One node on the wall clock with a million live devices, a tenth of which move each period.

One device in 25 reports through a gateway's WebSocket, and is pushed its requests. The others would find theirs in
the answer to their next report, from the same moment on.

python -m benchmarks.million [DEVICES [PERIODS]]
"""

import asyncio
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

import aiohttp
import numpy as np

from benchmarks.fleet import Fleet, packed, post
from benchmarks.measure import report
from dense.client.client import Client
from dense.client.credentials import connect
from dense.ingest import wire
from tests.nodes import Cluster, graph

PERIOD_S = 2
PUSHED_EVERY = 25
TARGET_S, TARGET_BYTES = 0.25, 600e6
SAMPLER = "sample: {use: k-sampling, input: events, k: 500, sensor: sound_db}"


def peak_bytes(pid: int) -> int:
    """The most memory that a process has held, as Linux reports it."""
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])


async def watch(client: Client, since_s: float, delays_s: list[float]) -> None:
    """From each seal to the moment that a subscriber has the period's events. A feed opens with an earlier period."""
    async for name, period in client.listen("/v1/apps/city/feed"):
        if name == "period" and (end_s := datetime.fromisoformat(period["period_end"]).timestamp()) > since_s:
            delays_s.append(time.time() - end_s)


async def listen(socket: aiohttp.ClientWebSocketResponse, delays_s: dict[float, float]) -> None:
    """From each seal to the moment that the gateway has the period's requests. Only stand-ins are asked later."""
    async for frame in socket:
        message = wire.decode(frame.data, packed=True)
        assert message.get("status", 200) == 200, message
        for request in () if "seq" in message else message["requests"]:
            end_s = int(request["request"].partition("@")[2]) / 1000
            delays_s.setdefault(end_s, time.time() - end_s)


async def probe(client: Client, answers_s: list[float]) -> None:
    while True:
        asked = time.monotonic()
        await client.call("GET", "/v1/apps")
        answers_s.append(time.monotonic() - asked)
        await asyncio.sleep(0.05)


def report_delays(work: str, delays_s: list[float]) -> None:
    median_s, p99_s = np.quantile(delays_s, [0.5, 0.99])
    measured = f"median {median_s:.2f} s, p99 {p99_s:.2f} s, over {len(delays_s)} periods"
    report(work, measured, f"{TARGET_S} s", p99_s <= TARGET_S)


async def run(cluster: Cluster, token: str, devices: int, periods: int) -> None:
    fleet, url, events_s, requests_s, answers_s = Fleet(devices, 25), cluster.nodes[0].url, [], {}, []
    async with (
        connect(url, cluster.key_file, None) as client,
        aiohttp.ClientSession(headers={"Authorization": f"Bearer {token}"}) as session,
        session.ws_connect(f"{url}/v1/socket/city") as socket,
    ):

        async def move(share: float) -> None:
            fixes = fleet.report(time.time_ns() // 1000, share)
            pushed = fixes.device % PUSHED_EVERY == 0
            message = {"seq": 0, "fixes": wire.decode(packed(fixes.take(pushed)), packed=True)}
            await socket.send_bytes(wire.encode(message, packed=True))
            await asyncio.to_thread(post, cluster, "city", fixes.take(~pushed))

        watchers = [asyncio.create_task(listen(socket, requests_s))]
        await move(1)
        await asyncio.sleep(3 * PERIOD_S + (PERIOD_S / 2 - time.time()) % PERIOD_S)
        since_s = time.time()
        watchers += asyncio.create_task(watch(client, since_s, events_s)), asyncio.create_task(probe(client, answers_s))
        for _ in range(periods):
            await move(0.1)
            await asyncio.sleep((PERIOD_S / 2 - time.time()) % PERIOD_S)
        for watcher in watchers:
            if not watcher.cancel():
                watcher.result()
    report_delays(f"{devices:,} devices, from seal to subscriber", events_s)
    report_delays("From seal to requests", [delay_s for end_s, delay_s in requests_s.items() if end_s > since_s])
    peak = peak_bytes(cluster.nodes[0].pid)
    report("Peak memory", f"{peak / 1e6:.0f} MB", f"{TARGET_BYTES / 1e6:.0f} MB", peak <= TARGET_BYTES)
    report("The API meanwhile", f"slowest of {len(answers_s)} answers {max(answers_s) * 1e3:.0f} ms")


def main(devices: int = 1_000_000, periods: int = 100) -> None:
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)).start(1) as cluster:
        settings = {"eps": "50m", "min_points": 30, "period": f"{PERIOD_S}s", "ttl": "30m", "clock": "wall"}
        cluster.submit(graph("city", **settings, top="grace: 0s", more=SAMPLER))
        token = cluster.call("POST", "/v1/tokens", {"role": "gateway", "stream": "city"})["token"]
        asyncio.run(run(cluster, token, devices, periods))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
